"""Bounding a run's snapshots.

Each solverstate lists the snapshots that its run has written, so a resumed run knows its own, in
whatever folder they now are. A file is deleted only if it still holds what the run wrote.
"""

import math
from collections.abc import Iterable
from pathlib import Path

from ..files import StrPath
from ..proto.schema import ResumeState
from .names import SnapshotNames
from .state import checksum


class Keeper:
    """Spares the newest `count`, and the one whose latest test was the best."""

    def __init__(self, names: SnapshotNames, count: int) -> None:
        self._names, self._count = names, count
        self.written: list[ResumeState.Written] = []  # oldest first
        self._score = -math.inf

    def resume(
        self, written: Iterable[ResumeState.Written], spared: Iterable[StrPath] = ()
    ) -> None:
        models = {Path(path).resolve() for path in spared}
        present = (each for each in written if self._model(each).exists())
        self.written = [each for each in present if self._model(each).resolve() not in models]
        self._score = self.written[-1].score if self.written else -math.inf

    def add(self, iteration: int, model_checksum: int) -> None:
        self.written = [each for each in self.written if each.iter != iteration]
        entry = ResumeState.Written(iter=iteration, checksum=model_checksum, score=self._score)
        self.written.append(entry)

    def tested(self, iteration: int, score: float) -> None:
        """Score this iteration's snapshot, if any, which was written before its test."""
        self._score = -math.inf if math.isnan(score) else score
        if self.written and self.written[-1].iter == iteration:
            self.written[-1].score = self._score
            self.prune()

    def prune(self) -> None:
        present = [each for each in self.written if self._model(each).exists()]
        scored = (each for each in present if each.score > -math.inf)
        best = max(scored, key=lambda each: each.score, default=None)
        older, newest = present[: -self._count], present[-self._count :]
        for each in older:
            if each is not best and checksum(self._model(each)) == each.checksum:
                for path in reversed(self._names.pair(each.iter)):  # no state without its model
                    Path(path).unlink(missing_ok=True)
        self.written = [each for each in older if each is best] + newest

    def _model(self, entry: ResumeState.Written) -> Path:
        return Path(self._names.pair(entry.iter)[0])
