"""Means of a run's curves over windows of iterations, each with a 95% interval.

Successive tests are correlated and drift, so their own spread would promise too much. The interval
comes from the means of the window's four quarters, by Student's t (the method of batch means). It
covers the noise within this one run: another seed may settle somewhere else.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from .logs import Curve, Measure, Run
from .panels import LEARNING_RATE, LOSS, panel_of, shown

Points = Mapping[int, float]  # by iteration

_PARTS = 4
_STUDENT = {2: 12.706, 3: 4.303, 4: 3.182}  # two-sided 95%, by the count of means


class Window(NamedTuple):
    """The iterations after `start`, up to and including `end`."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.start:,} to {self.end:,}"

    def of(self, points: Points) -> dict[int, float]:
        return {i: value for i, value in points.items() if self.start < i <= self.end}


class Mean(NamedTuple):
    value: float
    margin: float | None  # half the interval's width; None if all values fall in one quarter
    samples: int


def window_means(run: Run, window: Window) -> dict[str, Mean]:
    """By label, such as "test accuracy", "test loss" and "train loss", whose mean is geometric."""
    means = {}
    for measure, curve, label in shown(run):
        geometric = is_geometric(measure, curve, window)
        mean = mean_over(curve.points, window, geometric)
        if mean and panel_of(measure, curve) != LEARNING_RATE:
            means[label] = mean
    return means


def is_geometric(measure: Measure, curve: Curve, window: Window) -> bool:
    """A few hard batches would decide a training loss's plain mean. Only positives have logs."""
    is_training_loss = measure.net == "train" and panel_of(measure, curve) == LOSS
    return is_training_loss and all(value > 0 for value in window.of(curve.points).values())


def mean_over(points: Points, window: Window, geometric: bool = False) -> Mean | None:
    """None if the window holds no value."""
    if not (inside := window.of(points)):
        return None
    if geometric:
        inside = {i: math.log(value) for i, value in inside.items()}
    value, margin = _mean(inside.values()), _margin(_quarters(inside, window).values())
    if geometric:  # to first order, which keeps the interval symmetric
        value = math.exp(value)
        margin = margin and margin * value
    return Mean(value, margin, len(inside))


def _quarters(inside: Points, window: Window) -> dict[int, float]:
    """The mean of each quarter that has a value."""
    parts = defaultdict(list)
    for iteration, value in inside.items():
        parts[(iteration - window.start - 1) * _PARTS // (window.end - window.start)].append(value)
    return {part: _mean(values) for part, values in parts.items()}


def _margin(means: Collection[float]) -> float | None:
    if (count := len(means)) < 2 or not math.isfinite(centre := _mean(means)):
        return None
    spread = math.hypot(*(mean - centre for mean in means))
    return _STUDENT[count] * spread / math.sqrt(count * (count - 1))


def _mean(values: Collection[float]) -> float:
    return sum(values) / len(values)  # fmean raises where inf meets -inf
