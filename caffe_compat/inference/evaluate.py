"""How well a classifier does on images whose classes are known."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..errors import CaffeError, printable
from .classify import Scorer
from .examples import Examples
from .predictor import Predictor

MISTAKES_KEPT = 24


class Prediction(NamedTuple):
    image: str
    label: int
    predicted: int
    probability: float  # of the predicted class
    label_probability: float
    rank: int  # of the label among the scores, from 0


class Mistake(NamedTuple):
    prediction: Prediction
    pixels: np.ndarray


class ClassScore(NamedTuple):
    label: int
    images: int
    precision: float | None  # None if it was never predicted
    recall: float | None  # None if it has no images


class Excerpt(NamedTuple):
    """Part of the confusion matrix. A last column, of None, may sum the classes left out."""

    rows: list[int]
    columns: list[int | None]
    counts: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    source: str
    names: Sequence[str]
    predictions: list[Prediction]
    skipped: int
    mistakes: list[Mistake]  # the worst, worst first
    channels: str  # of their pixels

    def accuracy(self, top: int = 1) -> float:
        return sum(each.rank < top for each in self.predictions) / len(self.predictions)

    @cached_property
    def confusions(self) -> Counter[tuple[int, int]]:
        """By label and prediction. A whole matrix would be large, and nearly empty."""
        return Counter((each.label, each.predicted) for each in self.predictions)

    @cached_property
    def classes(self) -> list[ClassScore]:
        """Those that have images, or were predicted."""
        images = Counter(each.label for each in self.predictions)
        predicted = Counter(each.predicted for each in self.predictions)

        def share(label: int, among: Counter[int]) -> float | None:
            return self.confusions[label, label] / among[label] if among[label] else None

        labels = sorted(images | predicted)
        return [ClassScore(x, images[x], share(x, predicted), share(x, images)) for x in labels]

    @cached_property
    def present(self) -> list[ClassScore]:
        return [each for each in self.classes if each.images]

    def excerpt(self, most: int) -> Excerpt:
        """Of at most so many classes: those of the commonest confusions, and then others."""
        present = dict.fromkeys(each.label for each in self.present)
        pairs = [pair for pair, _ in self.confusions.most_common() if pair[0] != pair[1]]
        confused = [label for pair in pairs for label in pair]
        order = [*present, *confused] if len(present) <= most else [*confused, *present]
        shown = sorted(list(dict.fromkeys(order))[:most])
        rows = [label for label in shown if label in present]
        columns = [*rows, *(label for label in shown if label not in present)]
        counts = np.zeros((len(rows), len(columns) + 1), int)
        for (label, predicted), count in self.confusions.items():
            if label in rows:
                column = columns.index(predicted) if predicted in columns else -1
                counts[rows.index(label), column] += count
        if counts[:, -1].any():
            return Excerpt(rows, [*columns, None], counts)
        return Excerpt(rows, [*columns], counts[:, :-1])


def evaluate(predictor: Predictor, examples: Examples) -> Evaluation:
    scorer = Scorer(predictor)
    count = max(scorer.count, 2)  # a lone score is the second class's
    names = predictor.labels(count) or examples.names(count)
    predictions, mistakes = list[Prediction](), list[Mistake]()
    for batch in examples.batches(predictor, names):
        rows = _probabilities(scorer.scores([x.pixels for x in batch]), scorer.is_activated)
        for (name, label, pixels), row in zip(batch, rows, strict=True):
            if not 0 <= label < count:
                cause = f"has the label {label}, but the net has {count} classes"
                raise CaffeError(f'{examples.source}: "{printable(name)}" {cause}')
            if not np.isfinite(row).all():
                cause = "the net's scores for it are not finite; did training diverge?"
                raise CaffeError(f"{printable(name)}: {cause}")
            best, own = int(row.argmax()), float(row[label])
            rank = int((row > own).sum() + (row[:label] == own).sum())  # the first of equals wins
            predictions.append(Prediction(name, label, best, float(row[best]), own, rank))
            if rank:
                mistakes.append(Mistake(predictions[-1], pixels))
        mistakes = heapq.nsmallest(MISTAKES_KEPT, mistakes, lambda x: x[0].label_probability)
    if not predictions:
        raise CaffeError(f"{examples.source}: none of its images could be read")
    skipped, channels = examples.count - len(predictions), predictor.record.channels
    return Evaluation(examples.source, names, predictions, skipped, mistakes, channels)


def _probabilities(scores: np.ndarray, is_activated: bool) -> np.ndarray:
    values = torch.from_numpy(scores).double()
    if scores.shape[1] == 1:
        second = values if is_activated else values.sigmoid()
        return torch.cat([1 - second, second], 1).numpy()
    # Such as the average of several Softmaxes.
    sum_to_one = (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3)
    return (values if is_activated or sum_to_one else values.softmax(1)).numpy()
