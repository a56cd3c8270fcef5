"""Image files through a classifier."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.folders import image_files
from ..errors import CaffeError, printable
from ..proto.binary import describe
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


class Scorer:
    """A net's last output, as a score for each class."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, net, batch = predictor, predictor.net, predictor.batch_size
        self._name = max(net.outputs, key=net.outputs.__getitem__)
        output = net.outputs[self._name]
        maker, shape = net.producers[output], net.shapes[output]
        while maker.type in ("Flatten", "Reshape", "Split"):
            maker = net.producers[maker.bottoms[0]]
        self.is_activated = maker.type in ("Softmax", "Sigmoid")
        self.count, rest = divmod(math.prod(shape), batch)
        axes = shape[1:] if shape[:1] == (batch,) else shape
        if maker.type in ("ArgMax", "DetectionOutput") or rest or self.count not in (1, *axes):
            cause = f'the net ends in "{printable(self._name)}", of {describe(shape)}'
            raise maker.layer.error(f"{cause}, which is not a score for each class")

    def scores(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each image."""
        rows = self._predictor.outputs(pixels)[self._name].reshape(self._predictor.batch_size, -1)
        return rows[: len(pixels)].float().cpu().numpy().copy()
