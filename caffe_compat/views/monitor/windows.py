"""Means of a run's curves over windows of iterations, each with a 95% interval.

Successive tests are correlated and drift, so their own spread would promise too much. The interval
comes from the means of the window's four quarters, by Student's t (the method of batch means). It
covers the noise within this one run: another seed may settle somewhere else.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import count, pairwise
from statistics import median_low
from typing import NamedTuple

from .logs import Curve, Measure, Run
from .panels import LEARNING_RATE, LOSS, panel_of, shown

Points = Mapping[int, float]  # by iteration

_PARTS, _MOST_WINDOWS = 4, 6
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
    margin = _margin(_quarters(inside, window, geometric).values())
    return Mean(_mean(inside.values(), geometric), margin, len(inside))


def difference(
    points: Points, base: Points, window: Window, geometric: bool = False
) -> Mean | None:
    """The mean of `points` less that of `base`. None unless they cover the same quarters.

    They are compared quarter by quarter, so a drift that they share does not widen the interval;
    and at the iterations that both logged, where those are enough, so it adds no bias.
    """
    pair = [window.of(points), window.of(base)]
    covered = [_quarters(each, window).keys() for each in pair]
    if not covered[0] or covered[0] != covered[1]:
        return None
    shared = [{i: each[i] for i in sorted(pair[0].keys() & pair[1].keys())} for each in pair]
    if _quarters(shared[0], window).keys() == covered[0]:
        pair = shared
    ours, theirs = (_quarters(each, window, geometric) for each in pair)
    value = _mean(pair[0].values(), geometric) - _mean(pair[1].values(), geometric)
    return Mean(value, _margin([ours[part] - theirs[part] for part in ours]), min(map(len, pair)))


def default_windows(runs: Sequence[Run]) -> list[Window]:
    """A few of a round length, over the iterations that at least two of the runs have, if any."""
    starts, ends = (sorted(each) for each in zip(*map(span, runs), strict=True))
    start, end = starts[:2][-1], ends[-2:][0]
    if start >= end:
        start, end = starts[0], ends[-1]
    # Long enough for a value of the sparsest curve in each quarter.
    curves = (list(curve.points) for run in runs for curve in run.curves.values())
    gaps = [median_low(b - a for a, b in pairwise(each)) for each in curves if len(each) > 1]
    least = max((end - start) / _MOST_WINDOWS, _PARTS * max(gaps, default=1))
    length = next(n for power in count() for k in (1, 2, 4, 5) if (n := k * 10**power) >= least)
    inner = range(start - start % length, end, length)
    edges = [start, *(x for x in inner if 2 * min(x - start, end - x) >= length), end]
    return [Window(*each) for each in pairwise(edges) if start < end]


def span(run: Run) -> Window:
    """From its first logged iteration to its last."""
    curves = [curve.points for curve in run.curves.values()]
    return Window(min(map(min, curves)), max(map(max, curves)))


def _quarters(inside: Points, window: Window, geometric: bool = False) -> dict[int, float]:
    """The mean of each quarter that has a value."""
    parts = defaultdict(list)
    for iteration, value in inside.items():
        parts[(iteration - window.start - 1) * _PARTS // (window.end - window.start)].append(value)
    return {part: _mean(values, geometric) for part, values in parts.items()}


def _margin(means: Collection[float]) -> float | None:
    if (size := len(means)) < 2 or not math.isfinite(centre := _mean(means)):
        return None
    spread = math.hypot(*(mean - centre for mean in means))
    return _STUDENT[size] * spread / math.sqrt(size * (size - 1))


def _mean(values: Collection[float], geometric: bool = False) -> float:
    if geometric:
        return math.exp(_mean(list(map(math.log, values))))
    return sum(values) / len(values)  # fmean raises where inf meets -inf
