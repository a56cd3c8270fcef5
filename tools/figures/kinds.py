"""The kinds of result: an experiment's run, a row of the benchmark, a probe, and the GPU tests."""

import hashlib
import re
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from caffe_compat.papers.experiments import experiments
from caffe_compat.papers.record import Record
from caffe_compat.papers.reproduce import Options, Run

from . import ROOT

CPU = "the CPU"  # as a run's record names it


@cache
def code_digest() -> str:
    """Of all that decides a speed or a test's outcome. Unlike a commit, it needs no git."""
    patterns = "caffe_compat/**/*.py", "tests/engine/**/*.py", "tools/timed/*.py", "tools/bench"
    patterns += ("tools/probes/*.py",)
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:12]


@dataclass(kw_only=True)
class Result:
    device: str
    # These two are given when it is filed.
    commit: str = field(default="", compare=False)
    note: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        """Of its file. A later result of one name replaces the earlier."""
        raise NotImplementedError

    def as_data(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Result":
        kinds = {kind.__name__: kind for kind in Result.__subclasses__()}
        return kinds[data["kind"]](**{key: data[key] for key in data.keys() - {"kind"}})


@dataclass(kw_only=True)
class Training(Result):
    experiment: str
    precision: str
    seed: int
    fingerprint: str  # of the files and settings that it ran
    settings: list[str] = field(default_factory=list)  # its `--set` flags
    pretrained: str | None = None
    iterations: int
    seconds: float
    best: float
    last_ten: float
    # By a window's end and then by figure: the mean, and half of its 95% interval.
    windows: dict[str, dict[str, list[float | None]]] = field(default_factory=dict)
    tests: dict[str, float] = field(default_factory=dict)  # accuracy, by iteration

    @classmethod
    def of(cls, run: Run, record: Record) -> "Training":
        return cls(
            device=record.device,
            experiment=run.subject.name,
            precision=record.precision,
            seed=run.definition.param.random_seed,
            fingerprint=record.fingerprint,
            settings=list(run.options.settings),
            pretrained=run.options.pretrained,
            iterations=record.iterations,
            seconds=round(record.seconds),
            best=record.best,
            last_ten=round(record.last_ten, 3),
            windows={
                str(end): {figure: [mean.value, mean.margin] for figure, mean in means.items()}
                for end, means in run.window_means().items()
            },
            tests={str(iteration): score for iteration, score in sorted(record.tests.items())},
        )

    @property
    def name(self) -> str:
        where = "cpu" if self.device == CPU else "gpu"
        return _slug(self.experiment, where, self.precision, self.seed, *self.settings)

    def is_current(self) -> bool:
        """Whether today's files are those that it ran."""
        if self.experiment not in experiments():
            return False
        options = Options(
            Path(), None, self.pretrained, [*self.settings, f"random_seed={self.seed}"]
        )
        run = Run(experiments()[self.experiment], 0, options)
        return run.fingerprint(self.precision) == self.fingerprint


@dataclass(kw_only=True)
class Speed(Result):
    row: str
    software: str
    code: str
    timings: dict[str, dict[str, float]]  # ours and then the peers', as tools/bench writes them

    @property
    def name(self) -> str:
        return _slug("speed", self.row)


@dataclass(kw_only=True)
class Finding(Result):
    probe: str  # with its subject and precision
    software: str
    code: str
    figures: dict[str, float]

    @property
    def name(self) -> str:
        return _slug("probe", self.probe)

    @property
    def summary(self) -> str:
        chief = list(self.figures.items())[:3]
        return "; ".join(f"{name}: {value:.4g}" for name, value in chief)


@dataclass(kw_only=True)
class Suite(Result):
    software: str
    code: str
    passed: int
    skipped: int
    failed: list[str]

    @property
    def name(self) -> str:
        return "tests"


def _slug(*parts: object) -> str:
    return re.sub(r"[^\w.-]+", "_", " ".join(map(str, parts)))
