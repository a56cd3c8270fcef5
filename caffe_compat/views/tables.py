"""A summary as a table, JSON or CSV."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from rich.filesize import decimal

from ..errors import printable
from .summary import COUNTS, Row, Summary
from .text import aligned, as_csv, dimensions, shortened

HEADINGS = ("layer", "type", "top", "parameters", "statistics", "multiply-adds", "memory")
TEXT_COLUMNS = 3


def summary_json(summary: Summary) -> str:
    notes = list(map(str, summary.assumptions))
    return json.dumps(asdict(summary) | {"assumptions": notes}, indent=2) + "\n"


def summary_csv(summary: Summary) -> str:
    rows = (
        [row.name, row.type, " ".join(_top_shapes(row))] + [getattr(row, count) for count in COUNTS]
        for row in summary.layers
    )
    return as_csv([["name", "type", "top_shapes", *COUNTS], *rows])


def summary_table(summary: Summary) -> str:
    rows = [cells for row in summary.layers for cells in _cells(row)]
    return "\n".join([*aligned(HEADINGS, rows, TEXT_COLUMNS), "", *_totals(summary), ""])


def _top_shapes(row: Row) -> list[str]:
    if row.top_shapes is None:
        return ["?"] * len(row.tops)
    return [dimensions(shape, "x") for shape in row.top_shapes]


def _cells(row: Row) -> Iterator[list[str]]:
    """A line for each top."""
    first, *others = [
        shape + f" ({shortened(name, 30)})" * (len(row.tops) > 1)
        for name, shape in zip(row.tops, _top_shapes(row), strict=True)
    ] or [""]
    parameters, statistics, multiply_adds = (
        f"{count:,}" if count else ""
        for count in (row.parameters, row.statistics, row.multiply_adds)
    )
    if row.shared:
        parameters = f"shared + {parameters}" if parameters else "shared"
    memory = decimal(row.top_bytes) if row.top_bytes else ""
    names = shortened(row.name, 60), shortened(row.type, 60)
    yield [*names, first, parameters, statistics, multiply_adds, memory]
    yield from (["", "", top, "", "", "", ""] for top in others)


def _totals(summary: Summary) -> Iterator[str]:
    totals, batch = summary.totals, summary.batch_size
    frozen = f", of which {totals['frozen']:,} are frozen" if totals["frozen"] else ""
    each = f", or {totals['multiply_adds'] // batch:,} for each of {batch}" if batch > 1 else ""
    weights, tops = decimal(totals["weight_bytes"]), decimal(totals["top_bytes"])
    yield f"{printable(summary.name or 'The net')}, {summary.phase}: {len(summary.layers):,} layers"
    if unknown := sum(row.top_shapes is None for row in summary.layers):
        yield f"Not counted:   {unknown:,} of them, whose shapes are unknown"
    yield f"Parameters:    {totals['parameters']:,}{frozen}"
    if totals["statistics"]:
        yield f"Statistics:    {totals['statistics']:,}"
    yield f"Multiply-adds: {totals['multiply_adds']:,} a batch{each}"
    yield f"Memory:        {weights} of weights, {tops} of tops"
