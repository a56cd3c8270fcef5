"""The file that a view is written to."""

from collections.abc import Collection, Iterable
from pathlib import Path

from ..errors import CaffeError


def output_format(path: Path, formats: Collection[str], inputs: Iterable[Path]) -> str:
    """Its extension, once it is sure that writing there replaces no input."""
    format = path.suffix.lower().removeprefix(".")
    if format not in formats:
        *most, last = (f".{each}" for each in formats)
        raise CaffeError(f"{path}: the output's name must end in {', '.join(most)} or {last}")
    if path.exists() and any(each.exists() and each.samefile(path) for each in inputs):
        raise CaffeError(f"{path}: this is an input too; give the output another name")
    return format
