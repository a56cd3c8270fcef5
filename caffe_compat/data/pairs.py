"""Lists of images, each with a map of labels, as the data layers for segmentation read them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import CaffeError, line_error
from ..files import read_lines
from ..proto.binary import describe
from .image_list import read_image


class Line(NamedTuple):
    number: int
    words: list[str]


class PairList:
    """Each line has a word for each of `columns`. `root` is prefixed to paths as it stands."""

    def __init__(self, path: Path, root: str, columns: list[str]) -> None:
        self.path, self.root = path, root
        self.lines = [Line(number, text.split()) for number, text in read_lines(path)]
        for line in self.lines:
            if len(line.words) < len(columns):
                raise self.error(line, f"expected {', '.join(columns)}, with spaces between them")
        if not self.lines:
            raise CaffeError(f"{path}: it lists no images")

    def image(self, line: Line, column: int, colour: bool) -> np.ndarray:
        """Channels x height x width. Raises ValueError."""
        return read_image(self.root + line.words[column], self.path, colour)

    def error(self, line: Line, cause: str) -> CaffeError:
        return line_error(self.path, line.number, " ".join(line.words), cause)


def check_alike(image: np.ndarray, labels: np.ndarray) -> None:
    if image.shape[1:] != labels.shape[1:]:
        sizes = f"{describe(image.shape[1:])}, but its labels {describe(labels.shape[1:])}"
        raise ValueError(f"its image is {sizes}")


def cut(
    arrays: list[np.ndarray], size: tuple[int, int], words: list[int] | None, mirrored: int
) -> list[np.ndarray]:
    """The same window of each array. Two random words place it; without them it is central."""
    sides = arrays[0].shape[1:]
    height, width = size if all(size) else sides
    slack = sides[0] - height, sides[1] - width
    if min(slack) < 0:
        raise ValueError(f"it is {sides[0]} x {sides[1]}, too small to crop to {height} x {width}")
    y, x = (words[i] % (n + 1) if words else n // 2 for i, n in enumerate(slack))
    windows = (array[:, y : y + height, x : x + width] for array in arrays)
    return [window[..., ::-1] if mirrored else window for window in windows]
