"""Runs as a table of their means over windows, and of how each differs from the first."""

import math
from collections.abc import Iterator, Sequence

from ...errors import CaffeError
from ..text import aligned, shortened
from .logs import Curve, Measure, Run
from .panels import LEARNING_RATE, panel_of, shown
from .windows import Mean, Window, default_windows, difference, is_geometric, mean_over, span

_COLUMNS = 4  # of means, after which another table begins
_ROUNDING = 1e-5  # a log has six digits
_KEY = "Means with 95% intervals; those of training losses are geometric."
_STAR = "\n* marks a difference from the first run that its interval does not explain."

Column = list[tuple[Measure, Curve] | None]  # a curve for each run that has it


def means_table(runs: Sequence[Run], windows: Sequence[Window] = ()) -> str:
    """Ends in a blank line, or is empty if the runs are too short to have a window."""
    columns = _columns(runs)
    for window in windows:
        if not any(window.of(each[1].points) for x in columns.values() for each in x if each):
            spans = ", ".join(f"{shortened(run.name, 40)} has {span(run)}" for run in runs)
            raise CaffeError(f"nothing was logged in the window {window}; {spans}")
    windows, labels, lines = windows or default_windows(runs), list(columns), []
    for first in range(0, len(labels), _COLUMNS):
        chunk = labels[first : first + _COLUMNS]
        rows = (row for w in windows for row in _rows(runs, [columns[x] for x in chunk], w))
        if filled := [row for row in rows if any(row[2:])]:
            headings = ["iterations", "run", *(shortened(label, 40) for label in chunk)]
            lines += [*aligned(headings, filled, texts=len(headings)), ""]
    return "\n".join([*lines, _KEY + _STAR * (len(runs) > 1), "", ""]) if lines else ""


def _columns(runs: Sequence[Run]) -> dict[str, Column]:
    """By label, with tests first."""
    columns: dict[str, Column] = {}
    for number, run in enumerate(runs):
        for measure, curve, label in shown(run):
            if panel_of(measure, curve) != LEARNING_RATE:
                columns.setdefault(label, [None] * len(runs))[number] = measure, curve
    return dict(sorted(columns.items(), key=lambda each: each[0].startswith("train")))


def _rows(runs: Sequence[Run], columns: list[Column], window: Window) -> Iterator[list[str]]:
    """A run that ends inside the window says so in its row."""
    geometric = [all(is_geometric(*each, window) for each in x if each) for x in columns]
    points = [[each[1].points if each else {} for each in column] for column in columns]
    end = window.end
    for number, run in enumerate(runs):
        own = window._replace(end=min(window.end, span(run).end))
        means = [mean_over(x[number], own, log) for x, log in zip(points, geometric, strict=True)]
        yield [str(own), shortened(run.name, 40) * (len(runs) > 1), *map(_cell, means)]
        if not number:
            end = own.end
            continue
        both = own._replace(end=min(own.end, end))
        changes = [
            _change(difference(x[number], x[0], both, log), mean)
            for x, log, mean in zip(points, geometric, means, strict=True)
        ]
        yield [str(both), "  difference", *changes]


def _change(change: Mean | None, mean: Mean | None) -> str:
    if not change or not mean:
        return ""
    noise = math.inf if change.margin is None else max(change.margin, _ROUNDING * abs(mean.value))
    return _cell(change, "+") + " *" * (abs(change.value) > noise)


def _cell(mean: Mean | None, sign: str = "") -> str:
    """The mean and its margin, both rounded to the margin's second digit."""
    if not mean:
        return ""
    if mean.margin is None:
        return f"{mean.value:{sign}.4g}"
    step = max(mean.margin, _ROUNDING * abs(mean.value))
    if not mean.margin or not 1e-7 < step < 1e7:
        return f"{mean.value:{sign}.4g} ± {mean.margin:.2g}"
    places = max(1 - math.floor(math.log10(step)), 0)
    return f"{mean.value:{sign}.{places}f} ± {mean.margin:.{places}f}"
