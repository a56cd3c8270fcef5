"""Runs as a table of their curves."""

from collections.abc import Iterator, Sequence

from ..text import as_csv
from .logs import Run


def curves_csv(runs: Sequence[Run]) -> str:
    return as_csv(_rows(runs))


def _rows(runs: Sequence[Run]) -> Iterator[list[object]]:
    """A heading, then a row for each run and iteration, with None where nothing was logged."""
    labelled = [{run.label(m): curve.points for m, curve in run.curves.items()} for run in runs]
    labels = list(dict.fromkeys(label for curves in labelled for label in curves))
    yield ["run", "iteration", *labels]
    for run, curves in zip(runs, labelled, strict=True):
        columns = [curves.get(label, {}) for label in labels]
        for iteration in sorted(set().union(*columns)):
            yield [run.name, iteration, *(points.get(iteration) for points in columns)]
