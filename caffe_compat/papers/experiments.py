"""The list of experiments."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from ..errors import CaffeError
from ..proto.origin import suggestion


@dataclass(frozen=True)
class Point:
    """A published accuracy at a stated iteration."""

    label: str
    iteration: int
    published: float


@dataclass(frozen=True)
class LoggedWindow:
    """Means in the authors' own log, over the iterations after `start` and up to `end`."""

    start: int
    end: int
    accuracy: float
    test_loss: float
    train_loss: float  # a geometric mean

    def __str__(self) -> str:
        return f"{self.start:,} to {self.end:,}"


@dataclass(frozen=True)
class Experiment:
    name: str
    about: str
    solver: str
    data: str
    pad: int = 0
    stage: str | None = None  # of the train net
    published: float | None = None  # the best test accuracy of a run, in percent
    points: tuple[Point, ...] = ()
    windows: tuple[LoggedWindow, ...] = ()
    after: str | None = None  # the experiment whose snapshot, of iteration `at`, this resumes
    at: int = 0
    widen: dict[str, int] = field(default_factory=dict)  # a leap-out on resuming
    pretrained: str | None = None  # the torchvision model whose weights this starts from


@cache
def experiments() -> dict[str, Experiment]:
    table = tomllib.loads(files(__package__).joinpath("experiments.toml").read_text("utf-8"))
    for keys in table.values():
        keys["points"] = tuple(Point(**point) for point in keys.get("points", ()))
        keys["windows"] = tuple(LoggedWindow(**window) for window in keys.get("windows", ()))
    return {name: Experiment(name, **keys) for name, keys in table.items()}


def experiment(name: str) -> Experiment:
    if name not in experiments():
        hint = suggestion(name, experiments()) or "; --list shows them"
        raise CaffeError(f'there is no experiment "{name}"{hint}')
    return experiments()[name]
