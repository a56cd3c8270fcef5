"""Users' own layers, and the manual's table of layers."""

import importlib
import json
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import CaffeError, register_layer, to_torch
from caffe_compat.layers.base import LAYER_TYPES
from caffe_compat.layers.replay import can_replay
from caffe_compat.proto.schema import CAFFE_LAYER_TYPES

from ..compare import assert_same_log
from ..engine.rehearsal import rehearse
from ..nets import (
    AUGMENTED,
    REPOSITORY,
    conv,
    data,
    inputs,
    layer,
    linear,
    refusal,
    run,
    stored,
    write_solver,
)

MANUAL = (REPOSITORY / "docs/adding-a-layer.md").read_text() + (
    REPOSITORY / "docs/nets.md"
).read_text()


def test_the_manuals_example_trains_from_the_command_line():
    code, text = re.search(
        r"```python\n(# my_layers.py.*?)```.*?```\w*\n(.*?)```", MANUAL, re.DOTALL
    ).groups()
    Path("my_layers.py").write_text(code)
    write_solver(
        "snapshot: 5",
        data(AUGMENTED)
        + conv("data -> conv1", 4)
        + text
        + linear("gated -> score", 4)
        + layer("SoftmaxWithLoss", "score label -> loss"),
    )
    command = [
        sys.executable,
        "-m",
        "caffe_compat",
        "train",
        "-solver",
        "solver.prototxt",
        "--layers",
        "my_layers.py",
    ]
    subprocess.run(command, check=True, capture_output=True)
    midway, end = stored("run_iter_5"), stored("run_iter_10")
    assert end["2 gate 0"].shape == (2, 4)
    assert (end["2 gate 0"] != midway["2 gate 0"]).any()
    assert "no such file or module" in refusal("train -solver solver.prototxt --layers missing.py")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it rehearses a GPU")
def test_the_manuals_one_file_is_captured_counted_and_exported(monkeypatch, capsys):
    code, text = re.search(r"(# my_layers.py.*?)```.*?```\w*\n(.*?)```", MANUAL, re.DOTALL).groups()
    Path("gate_layer.py").write_text(code)
    monkeypatch.syspath_prepend(Path.cwd())
    gate = importlib.import_module("gate_layer")
    body = conv("data -> conv1", 4) + text + linear("gated -> score", 4)
    write_solver("", data(AUGMENTED) + body + layer("SoftmaxWithLoss", "score label -> loss"))
    with monkeypatch.context() as patch:
        card, command = rehearse(patch, kernels=False), "train -solver solver.prototxt"
        assert_same_log(run(command), run(f"{command} --plain"), 1e-3)
    assert card.replays == 8

    Path("deploy.prototxt").write_text(inputs(data=(2, 3, 6, 6)) + body)
    capsys.readouterr()
    run("summary deploy.prototxt --json")
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)["layers"]}
    assert rows["gate"]["multiply_adds"] == 2 * (4 * 2 + 2 * 4)

    net, x = to_torch("deploy.prototxt", "run_iter_10.caffemodel"), torch.randn(3, 3, 6, 6)
    assert type(net.layers["gate"]) is gate.ChannelGate
    assert net.layers["gate"].bounds == gate.Bounds(low=0.25)
    for name in "model.py", "model.onnx":
        run(f"convert deploy.prototxt {name} -weights run_iter_10.caffemodel")
    source = Path("model.py").read_text()
    assert "bounds=Bounds(low=0.25)" in source and "caffe_compat" not in source
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
    for other in (
        runpy.run_path("model.py")["load"](),
        lambda x: torch.tensor(session.run(None, {"data": x.numpy()})[0]),
        torch.fx.symbolic_trace(net),
        torch.compile(net, fullgraph=True, backend="eager"),
    ):
        torch.testing.assert_close(other(x), net(x), rtol=1e-4, atol=1e-4)
    run("convert solver.prototxt script.py")


class Acting(torch.nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act, self.calls, self.draws = act, [], random.Random(0)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        return self.act(self, x)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return -dy * len(SEEN)


SEEN, GAIN = [], 2


@pytest.mark.parametrize(
    ("act", "is_safe"),
    [
        (lambda m, x: x * GAIN + torch.rand_like(x) + m.total.add_(1), True),
        (lambda m, x: torch.nn.functional.gelu(x).view(len(x), -1), True),
        (lambda m, x: x * x.sum().item(), False),
        (lambda m, x: x[x > 0], False),
        (lambda m, x: x + torch.rand(3).to(x.device), False),
        (lambda m, x: x * (random.random() < 0.999), False),
        (lambda m, x: x * np.random.rand(), False),
        (lambda m, x: x * m.draws.random(), False),
        (lambda m, x: m.calls.append(1) or x, False),
        (lambda m, x: SEEN.append(1) or x, False),
        (lambda m, x: Reversed.apply(x), False),
    ],
)
def test_only_a_layer_that_leaves_the_host_alone_is_captured(act, is_safe):
    assert can_replay(Acting(act), [(2, 3)]) == is_safe


def test_a_layer_whose_source_cannot_be_copied_is_named():
    @register_layer("Inner")
    class Inner(torch.nn.Tanh):
        def __init__(self):
            super().__init__()

    Path("net.prototxt").write_text(inputs(x=(2,)) + layer("Inner", "x -> y"))
    assert re.search(
        "net.prototxt:2: .*not defined at the top", refusal("convert net.prototxt m.py")
    )


@register_layer("CountingShift")
class CountingShift(torch.nn.Module):
    def __init__(self, by: list[float], twice: bool = False):
        super().__init__()
        self.by, self.twice = by, twice
        self.register_buffer("passes", torch.zeros(1))

    def forward(self, x):
        self.passes += self.training
        return x + torch.tensor(self.by) * (1 + self.twice), -x


def test_options_buffers_and_several_tops():
    shift = layer(
        "CountingShift",
        "x -> y z",
        "counting_shift_param { by: [1, 2] twice: true } # counting_shift_param {\n",
        "counting_shift_param",
    )
    Path("net.prototxt").write_text(inputs(x=(2,)) + shift)
    assert {k: v.tolist() for k, v in to_torch("net.prototxt")(torch.ones(2)).items()} == {
        "y": [3, 5],
        "z": [-1, -1],
    }
    run(f"train -solver {write_solver('weight_decay: 1', inputs(x=(2,)) + shift)}")
    assert stored("run_iter_10")["1 counting_shift_param 0"].tolist() == [10]


@pytest.mark.parametrize(
    ("wiring", "options", "cause"),
    [
        ("x -> y z", "", "counting_shift_param needs by"),
        ("x -> y", "counting_shift_param { by: 1 }", "gives 2 top"),
        ("x -> y z", "counting_shift_param { bi: 1 }", '"bi"'),
    ],
)
def test_refusal(wiring, options, cause):
    Path("net.prototxt").write_text(inputs(x=(2,)) + layer("CountingShift", wiring, options))
    with pytest.raises(CaffeError, match=f"net.prototxt:2: .*{cause}"):
        to_torch("net.prototxt")


def test_a_name_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="already registered"):
        register_layer("ReLU")(torch.nn.Identity)


def test_a_python_layer_is_found_beside_its_net_or_named_as_missing():
    Path("project").mkdir()
    Path("project/doubling.py").write_text(
        "import caffe\nclass Double(caffe.Layer):\n    def forward(self, bottom, top):\n        top[0].data *= 2\n"
    )
    for name, module in ("net", "doubling"), ("bad", "absent"):
        Path(f"project/{name}.prototxt").write_text(
            inputs(x=(2,))
            + layer("Python", "x -> x", f'python_param {{ module: "{module}" layer: "Double" }}')
        )
    assert to_torch("project/net.prototxt")(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(CaffeError, match='bad.prototxt:2: .*cannot import "absent"'):  # noqa: RUF043
        to_torch("project/bad.prototxt")


def test_all_of_caffes_layers_are_there_and_the_manuals_table_is_current():
    assert len(CAFFE_LAYER_TYPES) == 61
    assert set(CAFFE_LAYER_TYPES) <= LAYER_TYPES.keys()
    table = subprocess.run(
        [sys.executable, REPOSITORY / "tools/layer-table"],
        check=True,
        capture_output=True,
        text=True,
    ).stdout
    assert table in MANUAL, "put the output of tools/layer-table in docs/nets.md"
