"""The curves in a training log, whether ours or real Caffe's."""

import bz2
import gzip
import lzma
import math
import os
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...errors import CaffeError
from ...files import StrPath, diagnose, read_bytes

# Windows spells a value that is not finite as -nan(ind), 1.#QNAN, -1.#IND or 1.#INF. Something must
# follow a value, since the last line of a log may stop in the middle of one.
_VALUE = r"(-?(?:\d[\d.]*(?:e[-+]\d+)?|inf|nan[a-z()]*|1\.#[A-Z]+))(?=[\s,])"
_SPEED = r"(?: \([^)\n]*\))?(?:, [\d./]+ep)?"  # since Caffe 1.0; epochs in NVIDIA's fork
_EVENT = re.compile(
    rf"Iteration (\d{{1,18}}){_SPEED}, (?:(loss|lr) = {_VALUE}|Testing net(?: \(#(\d+)\))?)"
    rf"|T(rain|est) net output #\d+: (.{{0,500}}?) = {_VALUE}( \(\*)?"
    rf"|Test (loss|score #\d+): {_VALUE}"
    r"|Resuming from |Restoring previous solver status|Solver: restoring history"
)
_SAVED = re.compile(rb"Snapshotting solver state to (?:binary proto|HDF5) file ([^\r\n]+)")
_RESUMED = re.compile(rb"Resuming from ([^\r\n]+)")
_UNPACK: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}


class Measure(NamedTuple):
    net: str  # "train", "test", or "test #1" and so on
    name: str
    element: int = 0  # of an output that has several
    is_output: bool = True  # False for the solver's total loss and rate


TRAIN_LOSS = Measure("train", "total loss", is_output=False)
RATE = Measure("train", "lr", is_output=False)


@dataclass
class Curve:
    points: dict[int, float]  # by rising iteration
    is_loss: bool


Curves = dict[Measure, Curve]


@dataclass
class Run:
    name: str
    curves: Curves

    def label(self, measure: Measure) -> str:
        """Such as `test accuracy`, or `test per_class[3]`."""
        if measure == RATE:
            return measure.name
        index = f"[{measure.element}]" if self.is_element(measure) else ""
        return f"{measure.net} {measure.name}{index}"

    def is_element(self, measure: Measure) -> bool:
        return measure._replace(element=1) in self.curves


def read_log(path: StrPath) -> bytes:
    try:
        return _UNPACK.get(Path(path).suffix.lower(), bytes)(read_bytes(path))
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise CaffeError(f"{path}: cannot unpack it: {error}") from None


def read_runs(paths: Sequence[StrPath], start: int = 0) -> list[Run]:
    """The runs in these logs from iteration `start` on, named after their files."""
    runs = []
    for path, name, content in _joined(paths):
        found = _Reader(start).read(content.decode(errors="replace"))
        if not found:
            raise CaffeError(f"{path}: {diagnose(content) or _why_empty(start)}")
        for number, curves in enumerate(found, 1):
            runs.append(Run(name if len(found) == 1 else f"{name} ({number})", curves))
    return runs


def _joined(paths: Sequence[StrPath]) -> list[tuple[StrPath, str, bytes]]:
    """Each log's path, name and content. One that resumes where the last left off is part of it."""
    logs: list[tuple[StrPath, str, bytes]] = []
    left_off: list[bytes] = []
    for path, name in zip(paths, _names(paths), strict=True):
        content = read_log(path)
        if left_off and _RESUMED.findall(content)[:1] == left_off:
            path, name, before = logs.pop()
            # Not a newline, which would make a number that a kill cut short look complete.
            logs.append((path, name, before + b"\0" + content))
        else:
            logs.append((path, name, content))
        left_off = _SAVED.findall(content)[-1:]
    return logs


class _Reader:
    """Where the iteration falls, a new run begins, unless the log has said that it resumes."""

    def __init__(self, start: int) -> None:
        self.start = max(start, 0)
        self.runs: list[Curves] = [{}]
        self.iteration = -1
        self.resuming = False
        self.test_net = "test"
        self.last_output: tuple[str, str] | None = None
        self.element = 0

    def read(self, text: str) -> list[Curves]:
        for event in _EVENT.finditer(text):
            count, figure, value, index, phase, name, output, weight, kind, score = event.groups()
            if count:
                self._move_to(int(count))
                if figure:
                    self._add(TRAIN_LOSS if figure == "loss" else RATE, value, figure == "loss")
                else:
                    self.test_net = "test" if index in (None, "0") else f"test #{index}"
            elif phase:
                self._output(self.test_net if phase == "est" else "train", name, output, weight)
            elif kind == "loss":
                self._add(TRAIN_LOSS._replace(net=self.test_net), score, True)
            elif kind:  # before Caffe's outputs had names
                self._output(self.test_net, kind, score, None)
            else:
                self.resuming = True
        return list(filter(None, self.runs))

    def _move_to(self, iteration: int) -> None:
        if iteration < self.iteration:
            if self.resuming and iteration:
                self._forget_after(iteration)
            else:
                self.runs.append({})
        self.iteration, self.resuming, self.last_output = iteration, False, None

    def _forget_after(self, iteration: int) -> None:
        """Drop what was done after the snapshot, which the resumed run does again."""
        for measure, curve in list(self.runs[-1].items()):
            while curve.points and next(reversed(curve.points)) > iteration:
                curve.points.popitem()
            if not curve.points:
                del self.runs[-1][measure]

    def _output(self, net: str, name: str, value: str, weight: str | None) -> None:
        self.element = self.element + 1 if (net, name) == self.last_output else 0
        self.last_output = net, name
        self._add(Measure(net, name, self.element), value, bool(weight))

    def _add(self, measure: Measure, value: str, is_loss: bool) -> None:
        if self.iteration >= self.start:
            curves = self.runs[-1]
            if measure not in curves:
                curves[measure] = Curve({}, is_loss)
            curves[measure].points[self.iteration] = _number(value)


def _why_empty(start: int) -> str:
    if start > 0:
        return f"it has nothing from iteration {start} on"
    return (
        'it has no line like "Iteration 100, loss = 0.5". '
        "Training logs to stderr, so save it with `2> train.log`, or with -log_dir"
    )


def _number(text: str) -> float:
    try:
        return float(text.replace("1.#INF", "inf"))
    except ValueError:
        return math.nan


def _names(paths: Sequence[StrPath]) -> list[str]:
    """Each path without the folders that all share, or the suffix of a log."""
    whole = [Path(path).absolute() for path in paths]
    shared = os.path.commonpath([path.parent for path in whole])
    names = [str(path.relative_to(shared)) for path in whole]
    short = [re.sub(r"(\.(log|txt|out))?(\.(gz|bz2|xz))?$", "", name) for name in names]
    return short if len(set(short)) == len(short) else names
