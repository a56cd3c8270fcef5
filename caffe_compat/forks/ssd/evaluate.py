"""DetectionEvaluate, whose rows the solver turns into a mean average precision."""

import numpy as np
import torch
from torch import Tensor

from ...layers.base import Layer, register_layer
from ...proto.binary import Shape
from ...rng.stream import RandomStream
from .boxes import f32, in_pixels, jaccard
from .checks import check_resize, check_rows
from .lists import ListedImage, read_test_images

_BLOCK = "detection_evaluate_param"


@register_layer("DetectionEvaluate")
class DetectionEvaluate(Layer):
    """From detections and labels: (1, 1, n, 5) rows of image, class, score, is right, is wrong.

    Before those comes a row for each class: -1, the class, its number of objects, -1, -1.
    """

    honours = (_BLOCK,)
    bottoms = (2, 2)
    shapes_vary, replayable = True, False

    def setup(self, *shapes: Shape) -> None:
        self.options = options = self.param.detection_evaluate_param
        if not options.num_classes or not options.overlap_threshold > 0:
            raise self.error("it needs num_classes, and an overlap_threshold above 0", _BLOCK)
        check_resize(self, options, _BLOCK)
        self.check_size([options.num_classes])
        self._images: list[ListedImage] = []
        self._next = 0  # the index in that list of the next batch's first image

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [(1, 1, self.options.num_classes - 1 + shapes[0][2], 5)]

    def check_bottoms(self, *shapes: Shape) -> None:
        check_rows(self, shapes[0], 7, "DetectionOutput's rows")
        check_rows(self, shapes[1], 8, "AnnotatedData's labels")

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        if name := self.options.name_size_file:
            origin = self.definition.origin.at(_BLOCK).at("name_size_file")
            self._images = read_test_images(origin.find(name))

    def carried(self) -> list[list[float]]:
        return [[self._next]] if self._images else []

    def resume(self, carried: list[list[float]]) -> None:
        self._next = int(carried[0][0]) if carried else 0

    def forward(self, *bottoms: Tensor) -> Tensor:
        self.check_bottoms(*[x.shape for x in bottoms])
        found, truth = (x.detach()[0, 0].float().cpu().numpy().copy() for x in bottoms)
        options = self.options
        if self._images:
            self._to_pixels(found, truth)
        found, truth = found[(found[:, :2] >= 0).all(1)], truth[truth[:, 0] >= 0]
        found = found[np.lexsort((-found[:, 2], found[:, 1], found[:, 0]))]
        classes = np.setdiff1d(np.arange(options.num_classes), options.background_label_id)
        if len(strays := np.setdiff1d(truth[:, 1], classes)):
            cause = f"an object has label {strays[0]:g}, which is the background or no class"
            raise self.error(cause, _BLOCK, "num_classes")
        counts = (truth[:, 7] == 0) | options.evaluate_difficult_gt
        totals = np.full((len(classes), 5), -1, f32)
        totals[:, 1] = classes
        totals[:, 2] = np.bincount(truth[counts, 1].astype(int), None, options.num_classes)[classes]
        rows = np.column_stack([found[:, :3], *self._verdicts(found, truth, counts)])
        return torch.from_numpy(np.vstack([totals, rows]))[None, None].to(bottoms[0].device)

    def _verdicts(
        self, found: np.ndarray, truth: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which detections are right, and which wrong. One of an uncounted object is neither."""
        right = np.zeros(len(found), bool)
        if not len(truth):
            return right, ~right
        overlaps = jaccard(found[:, None, 3:], truth[:, 3:7], border=bool(self._images))
        overlaps[(found[:, None, :2] != truth[:, :2]).any(2)] = -1
        nearest, hits = overlaps.argmax(1), overlaps.max(1) >= self.options.overlap_threshold
        excused = hits & ~counts[nearest]
        claims = np.flatnonzero(hits & ~excused)
        right[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
        return right, ~right & ~excused

    def _to_pixels(self, *tables: np.ndarray) -> None:
        for i in range(int(max(rows[:, 0].max() for rows in tables)) + 1):
            _, height, width = self._images[self._next % len(self._images)]
            self._next = (self._next + 1) % len(self._images)
            for rows in tables:
                own = rows[:, 0] == i
                rows[own, 3:7] = in_pixels(rows[own, 3:7], height, width, self.options.resize_param)
