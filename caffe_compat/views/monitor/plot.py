"""Runs as a figure, with a panel each for loss, accuracy, other outputs and the rate."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from ...errors import CaffeError
from ..text import shortened
from .logs import RATE, Run
from .panels import ACCURACY, LEARNING_RATE, LOSS, OTHER, panel_of, shown

HEIGHTS = {LOSS: 2.4, ACCURACY: 2.4, OTHER: 2.0, LEARNING_RATE: 1.3}  # in inches
LEGEND_ROW, MOST_CURVES = 0.2, 300
DASHES = ("-", "--", ":", "-.")
SETTINGS: Any = {
    "text.parse_math": False,  # a name may hold $
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "agg.path.chunksize": 1000,
}


@dataclass
class Line:
    run: int
    is_training: bool
    label: str
    iterations: np.ndarray
    values: np.ndarray


def render(runs: Sequence[Run], format: str, smooth: int = 1) -> bytes:
    """A PNG, SVG or PDF. Each training value is the mean of the last `smooth`."""
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # one for each letter that the font lacks
        out = io.BytesIO()
        plot(runs, smooth).savefig(out, format=format, dpi=120, bbox_inches="tight")
    return out.getvalue()


def plot(runs: Sequence[Run], smooth: int = 1) -> Figure:
    panels: dict[str, list[Line]] = {title: [] for title in HEIGHTS}
    for title, line in _lines(runs, smooth):
        panels[title].append(line)
    panels = {title: lines for title, lines in panels.items() if lines}
    if not 0 < (count := sum(map(len, panels.values()))) <= MOST_CURVES:
        raise CaffeError(
            f"a picture shows 1 to {MOST_CURVES} curves of single values, and these logs have "
            f"{count:,}; a .csv holds any number, and outputs of several values too"
        )
    heights = [max(HEIGHTS[title], LEGEND_ROW * len(lines)) for title, lines in panels.items()]
    figure = Figure(figsize=(8, sum(heights) + 0.6))
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    figure.subplots_adjust(hspace=0.12, top=1, bottom=0)
    for axes, (title, lines) in zip(grid[:, 0], panels.items(), strict=True):
        _panel(axes, title, lines, several_runs=len(runs) > 1)
    axes.set_xlabel("iteration")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    figure.align_ylabels()
    return figure


def _lines(runs: Sequence[Run], smooth: int) -> Iterator[tuple[str, Line]]:
    for number, run in enumerate(runs):
        for measure, curve, label in shown(run):
            iterations = np.fromiter(curve.points, np.int64)
            values = np.fromiter(curve.points.values(), float)
            is_training = measure.net == "train"
            if is_training and measure != RATE:
                values = _trailing_mean(values, smooth)
            label = shortened(label, 40) + (f", {shortened(run.name, 40)}" * (len(runs) > 1))
            yield panel_of(measure, curve), Line(number, is_training, label, iterations, values)


def _trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums = np.convolve(values, np.ones(min(window, len(values))))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), min(window, len(values)))


def _panel(axes: Axes, title: str, lines: list[Line], several_runs: bool) -> None:
    """Colour tells runs apart, or else the only run's curves. Training is faint beside tests."""
    has_tests = not all(line.is_training for line in lines)
    dashes: dict[tuple[int, bool], Iterator[str]] = defaultdict(lambda: cycle(DASHES))
    # Tests start from the second colour, so that they look the same in every panel.
    for number, line in enumerate(lines, 0 if lines[0].is_training else 1):
        faint = has_tests and line.is_training
        colour = f"C{line.run if several_runs else number}"
        axes.plot(
            line.iterations,
            line.values,
            label=line.label + _note(title, line),
            color=colour,
            linestyle=next(dashes[line.run, faint]) if several_runs else "-",
            linewidth=0.9 if faint else 1.5,
            alpha=0.5 if faint else 1,
            marker="." if np.isfinite(line.values).sum() <= (1 if line.is_training else 30) else "",
            drawstyle="steps-post" if title == LEARNING_RATE else "default",
        )
        if (lost := _first_not_finite(line)) is not None:
            axes.axvline(line.iterations[lost], color=colour, linestyle=":", linewidth=1)
    if title == ACCURACY:
        _zoom_past_start(axes, lines)
    elif title != OTHER:
        _log_scale_if_wide(axes, lines)
    if title == LEARNING_RATE and axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1] or None)
    axes.set_ylabel(title)
    axes.grid(alpha=0.25)
    if title != LEARNING_RATE or several_runs:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, borderaxespad=0)


def _zoom_past_start(axes: Axes, lines: list[Line]) -> None:
    """The first twentieth of a run is near chance, and would flatten the rest."""
    later = _finite(line.values[len(line.values) // 20 :] for line in lines)
    if later.size and (top := _finite(line.values for line in lines).max()) > later.min():
        margin = 0.05 * (top - later.min())
        axes.set_ylim(later.min() - margin, top + margin)


def _log_scale_if_wide(axes: Axes, lines: list[Line]) -> None:
    values = _finite(line.values for line in lines)
    positive = values[values > 0]
    if positive.size and values.min() >= 0 and positive.max() > 30 * positive.min():
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.minorticks_off()


def _finite(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([values[np.isfinite(values)] for values in arrays])


def _note(title: str, line: Line) -> str:
    if (lost := _first_not_finite(line)) is not None:
        return f" ({line.values[lost]} at {line.iterations[lost]:,})"
    if title == ACCURACY and not line.is_training:
        # Before any training, BatchNorm's nan can pass for a perfect score in Caffe.
        best = np.where(line.iterations > 0, line.values, -np.inf).argmax()
        return f" (best {line.values[best]:.4g} at {line.iterations[best]:,})"
    return ""


def _first_not_finite(line: Line) -> int | None:
    return next(iter(np.flatnonzero(~np.isfinite(line.values))[:1].tolist()), None)
