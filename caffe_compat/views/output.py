"""The file that a view is written to."""

from collections.abc import Collection
from pathlib import Path

from ..errors import CaffeError


def output_format(path: Path, formats: Collection[str]) -> str:
    format = path.suffix.lower().removeprefix(".")
    if format not in formats:
        *most, last = (f".{each}" for each in formats)
        raise CaffeError(f"{path}: the output's name must end in {', '.join(most)} or {last}")
    return format
