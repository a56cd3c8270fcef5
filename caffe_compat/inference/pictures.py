"""An evaluation's pictures: the confusion matrix, and a sheet of the worst mistakes."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from rich.cells import cell_len

from ..views.text import shortened
from .evaluate import Evaluation

_MOST_CROSSED = 30
_ACROSS, _TILE, _CAPTION = 6, 1.6, 0.62  # the sheet's columns; inches


def confusion_picture(result: Evaluation) -> bytes:
    rows, columns, counts = result.excerpt(_MOST_CROSSED)
    labels = [label for label in columns if label is not None]
    with _lettering(result.names[label] for label in labels) as lacking:
        names = {label: _name(result, label, lacking, 28) for label in labels}
        cell = max(3 / len(columns), 0.16 + 0.08 * len(str(counts.max())), 0.34)
        figure = Figure(figsize=(cell * len(columns), cell * len(rows)))
        axes = figure.add_axes((0, 0, 1, 1))
        shares = counts / counts.sum(1, keepdims=True)
        # Right is blue and wrong is red. The root lets a rare mistake show.
        signs = np.where(np.eye(*counts.shape), 1, -1)
        axes.imshow(signs * np.sqrt(shares), cmap="RdBu", vmin=-1.1, vmax=1.1)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.45 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
        across = ["other" if label is None else names[label] for label in columns]
        axes.set_xticks(range(len(across)), across, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(rows)), [names[label] for label in rows])
        axes.set(xlabel="predicted", ylabel="class")
        title = f"Accuracy {result.accuracy():.2%} on {len(result.predictions):,} images"
        if len(rows) < (present := len(result.present)):
            title += f"; the {len(rows)} most confused of {present:,} classes"
        axes.set_title(title)
        return _png(figure)


def mistakes_picture(result: Evaluation) -> bytes:
    """Each image as the net saw it."""
    shown = [mistake.prediction for mistake in result.mistakes]
    labels = {label for each in shown for label in (each.label, each.predicted)}
    files = [re.split(r"[/\\]", each.image)[-1] for each in shown]
    across = min(_ACROSS, max(len(shown), 2))
    width, height = across * _TILE, -(-len(shown) // across) * (_TILE + _CAPTION) + 0.4
    with _lettering([*files, *(result.names[label] for label in labels)]) as lacking:
        figure = Figure(figsize=(width, height))
        wrong = sum(bool(each.rank) for each in result.predictions)
        title = f"The worst {len(shown)} of " * (wrong > len(shown)) + f"{wrong:,} mistake"
        title += "s" * (wrong != 1)
        figure.text(0.5, 1 - 0.2 / height, title, ha="center", va="center", size=11)
        for index, ((each, pixels), file) in enumerate(zip(result.mistakes, files, strict=True)):
            row, column = divmod(index, across)
            left, bottom = column * _TILE + 0.05, height - 0.3 - row * (_TILE + _CAPTION) - _TILE
            side = _TILE - 0.1
            axes = figure.add_axes((left / width, bottom / height, side / width, side / height))
            axes.set_axis_off()
            axes.imshow(_displayed(pixels, result.channels))
            taken = f"{_name(result, each.predicted, lacking, 12)}, {each.probability:.0%}"
            lines = [
                (_name(result, each.label, lacking, 22), "black", 9),
                (f"said {taken}", "firebrick", 9),
                (_fitted("".join("?" if x in lacking else x for x in file), 22), "dimgrey", 7),
            ]
            for number, (text, colour, size) in enumerate(lines, 1):
                place = left / width, (bottom - 0.16 * number) / height
                figure.text(*place, text, color=colour, size=size)
        return _png(figure)


def _displayed(pixels: np.ndarray, channels: str) -> np.ndarray:
    """As RGB. Records of floats, or of other channels than an image's, are shown as they can be."""
    pixels = np.atleast_2d(pixels)
    pixels = pixels.reshape(-1, *pixels.shape[-2:])
    planes = pixels[:: -1 if channels == "BGR" else 1] if len(pixels) == 3 else pixels[[0] * 3]
    if planes.dtype != np.uint8:
        planes = (planes - planes.min()) / (np.ptp(planes) or 1)
    return planes.transpose(1, 2, 0)


def _name(result: Evaluation, label: int, lacking: set[str], width: int) -> str:
    name = result.names[label]
    return _fitted(name, width) if lacking.isdisjoint(name) else f"class {label}"


def _fitted(text: str, width: int) -> str:
    return shortened(text, width * len(text) // max(cell_len(text), len(text), 1))


@contextmanager
def _lettering(texts: Iterable[str]) -> Iterator[set[str]]:
    """Use whichever of the machine's fonts these texts need. Gives the letters that none has."""
    lacking = {letter for text in texts for letter in text if letter.isprintable()}
    families: list[str] = []
    fonts = font_manager.fontManager.ttflist
    regular = {x.name: x.fname for x in fonts if (x.style, x.weight) == ("normal", 400)}
    for family in "DejaVu Sans", *sorted(regular):
        if lacking and not family.startswith("Last Resort"):  # which draws a box for anything
            with suppress(OSError, RuntimeError):  # it is gone, or has only bitmaps
                font = font_manager.get_font(regular[family])
                if found := {letter for letter in lacking if font.get_char_index(ord(letter))}:
                    families.append(family)
                    lacking -= found
    settings: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(settings | {"font.family": ["DejaVu Sans", *families]}):
        yield lacking


def _png(figure: Figure) -> bytes:
    out = io.BytesIO()
    figure.savefig(out, format="png", dpi=120, bbox_inches="tight")
    return out.getvalue()
