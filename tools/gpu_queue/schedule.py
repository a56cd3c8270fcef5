"""The jobs, in order of worth."""

import runpy

from ..figures import ROOT
from .jobs import Bench, Job, Paper, Probe, Tests

# Guesses of an iteration's milliseconds on an H100, tests included. They only plan the minutes.
_SIMPLENET, _SIMPLENET_TF32, _WIDER, _SLIM = 1.55, 2.9, 1.65, 0.9
_ALEXNET, _RESNET, _SMALL = 1.4, 1.8, 0.3

_TABLE_3 = (
    "cifar10-msra",
    "bn-after-relu",
    *(f"decay-{decay}" for decay in ("0.0005", "0.001", "0.007", "0.01")),
    *(f"dropout-{ratio}" for ratio in ("0.2", "0.75")),
)


def jobs() -> list[Job]:
    def simplenets(*names: str, ms: float = _SIMPLENET) -> list[Paper]:
        return [Paper(f"simplenet-{name}", ms) for name in names]

    # The tiers of the papers. In each, the cheapest goes first.
    tiers = [
        [Paper("simplenet-slim-cifar10", _SLIM, "tf32")],
        # Does precision cost accuracy?
        [
            Paper("simplenet-released", _SIMPLENET, until=110_000, pinned=True),
            Paper("simplenet-released", _SIMPLENET_TF32, "tf32", until=110_000, pinned=True),
        ],
        simplenets("cifar10") + simplenets("cifar10-leap-out", ms=_WIDER),
        [
            Paper(f"{net}-{how}", ms * (2 if how == "pretrained" else 1), "tf32")
            for net, ms in (("alexnet", _ALEXNET), ("resnet18", _RESNET))
            for how in ("sgd", "adam", "pretrained")
        ],
        simplenets("cifar100") + simplenets("cifar100-leap-out", ms=_WIDER),
        simplenets(*_TABLE_3) + simplenets("lrn", ms=2 * _SIMPLENET),
        simplenets("long"),
        # Which dropout, if any, does the paper's text leave out?
        [Paper(f"held-out{n}", _SIMPLENET) for n in ("", *(f"-no-drop{i}" for i in range(1, 6)))],
        [
            *(
                Paper(f"{n}-{r}", _SMALL, "tf32")
                for n in ("baseline", "ournet")
                for r in ("sgd", "adam")
            ),
            *simplenets("slim-mnist", "slim", ms=_SLIM),
            *simplenets("mnist", "fast", "released", "released-padded"),
            *simplenets("momentum", "momentum-resumed"),
            *simplenets("cifar10-literal", "cifar100-wide", ms=_WIDER),
        ],
    ]
    first, *later = tiers
    speeds = _speeds()
    return [
        # Does the fast path train as Caffe does? Its run is the start of two later jobs'.
        Paper("simplenet-released", _SIMPLENET, until=60_000, pinned=True),
        Tests(),
        speeds.pop("SimpleNet train 100 bf16"),
        speeds.pop("SimpleNet train 100 tf32"),
        # Where does the time go?
        Probe("first-step", "simplenet-released", 30),
        Probe("profile", "SimpleNet", 40),
        Probe("whole-run", "simplenet-fast", 75),
        *first,
        speeds.pop("ResNet-50 train 128 bf16"),
        speeds.pop("GoogLeNet train 128 bf16"),
        # Which change would pay?
        Probe("matrix-products", "SimpleNet", 40),
        Probe("epilogues", "SimpleNet", 40),
        Probe("cudnn-plans", "SimpleNet", 120),
        Probe("tiles", "SimpleNet", 120),
        *(job for tier in later for job in sorted(tier, key=Paper.whole_cost)),
        Probe("profile", "SimpleNet", 40, "tf32"),
        *(
            Probe(probe, net, 90)
            for probe in ("profile", "matrix-products", "epilogues")
            for net in ("ResNet-50", "GoogLeNet")
        ),
        *sorted(speeds.values(), key=lambda job: job.cost),
    ]


def _speeds() -> dict[str, Bench]:
    """A job for each row of `tools/bench gpu`."""
    rows = runpy.run_path(str(ROOT / "tools/bench"))["rows"]("gpu")
    deep = "ResNet-50", "GoogLeNet", "MobileNet-v2", "DenseNet-121"
    return {str(row): Bench(str(row), 300 if row.net in deep else 120) for row in rows}
