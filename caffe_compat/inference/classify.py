"""Image files through a classifier."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.folders import image_files
from ..errors import CaffeError
from .predictor import Predictor


class ImageFile(NamedTuple):
    path: Path
    is_named: bool  # by the user, and not found in a folder


def gather_images(paths: Iterable[Path]) -> list[ImageFile]:
    return [
        ImageFile(each, is_named=each == path)
        for path in paths
        for each in (image_files(path) if path.is_dir() else [path])
    ]


def image_batches(
    predictor: Predictor, images: Sequence[ImageFile]
) -> Iterator[tuple[list[ImageFile], list[np.ndarray]]]:
    """A broken image in a folder is passed over."""
    predictor.expect_files()
    batches = predictor.batches(
        images, lambda x: predictor.pixels(x.path), lambda x: not x.is_named
    )
    if not (first := next(batches, None)):
        raise CaffeError("none of the images could be read")
    yield first
    yield from batches


def classify(
    predictor: Predictor, images: Sequence[ImageFile]
) -> Iterator[tuple[Path, np.ndarray]]:
    """Each image, and its scores."""
    for batch, pixels in image_batches(predictor, images):
        yield from zip((image.path for image in batch), predictor.scores(pixels), strict=True)
