"""Shapes and users' names, as text that is safe to show."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from ..errors import printable


def dimensions(sizes: Sequence[int], by: str = "\N{MULTIPLICATION SIGN}") -> str:
    return by.join(map(str, sizes)) or "scalar"


def shortened(text: str, limit: int) -> str:
    """Printable, and cut in the middle, since long names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"


def aligned(headings: Sequence[str], rows: Iterable[Sequence[str]], texts: int) -> list[str]:
    """A table's lines, without its empty columns. Those after the first `texts` are set right.

    A table of rich's takes seconds for a deep net.
    """
    padded = []
    for index, column in enumerate(zip(headings, *rows, strict=True)):
        if any(column[1:]):
            width = max(map(cell_len, column))
            align = str.ljust if index < texts else str.rjust
            cells = [column[0], "-" * width, *column[1:]]
            padded.append([align(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return out.getvalue()


def _cell(value: object) -> object:
    """An apostrophe stops a spreadsheet from taking a name for a formula."""
    if not isinstance(value, str):
        return value
    text = "".join(x if unicodedata.category(x) == "Zs" else printable(x) for x in value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
