"""WindowData's samples: labelled boxes of images, warped to a square."""

import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import CaffeError, line_error
from ..files import read_lines
from ..proto.schema import WindowDataParameter
from .datum import resize_image
from .feed import Position
from .image_list import read_image
from .records import ahead
from .transform import Transform

f32 = np.float32


class Window(NamedTuple):
    image: str
    label: int
    box: tuple[int, ...]  # x1, y1, x2, y2, inclusive


class Windows:
    """Each batch is background windows, then a share `fg_fraction` of foreground ones."""

    def __init__(self, path: Path, options: WindowDataParameter, transform: Transform) -> None:
        self.path, self.options, self.transform = path, options, transform
        self.background: list[Window] = []
        self.foreground: list[Window] = []
        for window, overlap in self._parse():
            if overlap >= options.fg_threshold:
                self.foreground.append(window)
            elif overlap < options.bg_threshold:
                self.background.append(window._replace(label=0))
        if not self.background or not self.foreground or min(w.label for w in self.foreground) < 1:
            cause = "it needs background windows, and foreground ones labelled from 1"
            raise CaffeError(f"{path}: {cause}")

    def _parse(self) -> Iterator[tuple[Window, np.float32]]:
        """For each image: `# index`, its path, channels, height, width, a count, its windows."""
        words = ((number, word) for number, line in read_lines(self.path) for word in _words(line))
        number, word = 0, ""

        def take() -> str:
            nonlocal number, word
            number, word = next(words, (number, ""))
            return word

        try:
            while mark := take():
                if mark != "#":
                    raise ValueError
                _, image = int(take()), take()
                *_, count = (int(take()) for _ in range(4))
                for _ in range(count):
                    label, overlap = int(take()), f32(take())
                    box = tuple(int(take()) for _ in "xyxy")
                    yield Window(self.options.root_folder + image, label, box), overlap
        except ValueError:
            cause = "not in the format of a window file" if word else "the file is cut short"
            line = dict(read_lines(self.path)).get(number, "")
            raise line_error(self.path, number, line, cause) from None

    def batches(self, start: Position) -> Iterator[list[np.ndarray]]:
        size, mirror = self.options.batch_size, self.transform.mirror
        stream = start.stream(1 + mirror)
        wanted, pool = int(f32(size) * f32(self.options.fg_fraction)), ThreadPoolExecutor()
        kinds = [self.background] * (size - wanted) + [self.foreground] * wanted

        def read() -> list[np.ndarray]:
            words = stream.words(size * (1 + mirror)).reshape(size, -1)
            picks = zip(kinds, words[:, 0].tolist(), strict=True)
            windows = [kind[word % len(kind)] for kind, word in picks]
            images = list(pool.map(self._warp, windows, words[:, -1] % 2 * mirror))
            return [np.stack(images), np.array([window.label for window in windows], f32)]

        return ahead(read, depth=4)

    def _warp(self, window: Window, flip: bool) -> np.ndarray:
        try:
            image = read_image(window.image, self.path, colour=True)
        except ValueError as cause:
            raise CaffeError(f"{self.path}: {window.image}: {cause}") from None
        side, (x1, y1, x2, y2) = self.transform.crop, window.box
        spans, longest = [(y1, y2, False), (x1, x2, flip)], max(x2 - x1, y2 - y1) + 1
        (rows, top, height), (columns, left, width) = (
            self._axis(*span, size, longest)
            for span, size in zip(spans, image.shape[1:], strict=True)
        )
        patch = image[:, rows, columns]
        if not patch.size or min(height, width) < 1:
            raise CaffeError(f"{self.path}: window {window.box} is outside {window.image}")
        patch = resize_image(patch, height, width)[..., :: -1 if flip else 1]
        mean, scale = self.transform.mean, f32(self.options.scale)
        if self.transform.has_mean_file:
            margin = (mean.shape[2] - side) // 2
            mean = mean[:, margin + top :, margin + left :][:, :height, :width]
        result = np.zeros((3, side, side), f32)
        result[:, top : top + height, left : left + width] = (patch - mean) * scale
        return result

    def _axis(
        self, low: int, high: int, flip: bool, size: int, longest: int
    ) -> tuple[slice, int, int]:
        """What to take of one axis of the image, and where and how long it is in the square."""
        side, pad = self.transform.crop, self.options.context_pad
        if not pad and self.options.crop_mode != "square":
            return slice(low, high + 1), 0, side
        half = f32(high - low + 1) / 2
        reach = f32(longest) / 2 if self.options.crop_mode == "square" else half
        reach *= f32(side) / f32(side - 2 * pad)
        low, high = _round(low + half - reach), _round(low + half + reach)
        before, after = max(0, -low), max(0, high - size + 1)
        scale = f32(side) / f32(high - low + 1)
        offset = _round((after if flip else before) * scale)
        length = min(_round((high - after - low - before + 1) * scale), side - offset)
        return slice(low + before, high - after + 1), offset, length


def _words(line: str) -> list[str]:
    """Caffe splits at any white space, but a line that is one image's path may hold spaces."""
    return [line] if re.fullmatch(r"[^#].*\.[A-Za-z]\w*", line) else line.split()


def _round(x: float | np.floating) -> int:
    """As C rounds: halves go away from zero."""
    return int(math.copysign(math.floor(abs(float(x)) + 0.5), x))
