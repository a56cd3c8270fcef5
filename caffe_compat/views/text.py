"""Shapes and users' names, as text that is safe to show."""

import csv
import io
from collections.abc import Iterable, Sequence

from ..errors import printable


def dimensions(sizes: Sequence[int], by: str = "\N{MULTIPLICATION SIGN}") -> str:
    return by.join(map(str, sizes)) or "scalar"


def shortened(text: str, limit: int) -> str:
    """Printable, and cut in the middle, since long names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return out.getvalue()


def _cell(value: object) -> object:
    """An apostrophe stops a spreadsheet from taking a name for a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
