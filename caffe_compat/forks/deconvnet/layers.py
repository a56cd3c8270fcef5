"""DeconvNet's layers."""

from typing import Any

import numpy as np

from ...data.datum import resize_image
from ...data.pairs import Line, check_alike
from ...layers.base import Layer, register_layer
from ...layers.labels import Classifying, Indexed
from ...layers.op import Op
from ...layers.window import per_axis
from ...ops.shaping import unpool
from ...proto.binary import Shape, describe
from ...proto.schema import enum_name
from ..deeplab import data as deeplab
from .ops import pixel_accuracy, spread_over_windows, tile_over_windows

_OPTIONS = "unpooling_param"
_MOST_WINDOW_PIXELS = 1 << 28


@register_layer("Unpooling")
class Unpooling(Indexed):
    """MAX puts each value where a pooling's mask says, or else at the start of its window.

    AVE shares it out over the window, and TILE repeats it there.
    """

    bottoms = (1, 2)
    honours = (_OPTIONS,)

    def setup(self, *shapes: Shape) -> None:
        self.method = enum_name(self.param.unpooling_param, "unpool")
        fields = {"kernel_size": None, "stride": 1, "pad": 0, "unpool_size": None}
        self.kernel, self.stride, pad, self.size = (
            per_axis(self, _OPTIONS, field, 2, default) for field, default in fields.items()
        )
        if any(pad):
            raise self.error("as in its fork, it takes no pad", _OPTIONS)
        self.has_mask = self.method == "MAX" and len(shapes) > 1
        if len(shapes) > 1 and not self.has_mask:
            raise self.error(f"{self.method} takes no mask", ("bottom", 1))

    def check_bottoms(self, *shapes: Shape) -> None:
        x, given = shapes[0], " and ".join(map(describe, shapes))
        if len(x) != 4 or shapes[-1] != x:
            raise self.error(f"it needs a bottom of four axes and any mask alike, not {given}")
        sides = zip(x[2:], self.stride, self.size, strict=True)
        if not self.has_mask and any((n - 1) * stride >= size for n, stride, size in sides):
            raise self.error(f"the windows of {given} start beyond {describe(self.size)}", _OPTIONS)

    def op(self) -> Op:
        if self.has_mask:
            return Op(unpool, size=self.size)
        if self.method == "TILE":
            return Op(tile_over_windows, self.size, self.kernel, self.stride)
        kernel = (1, 1) if self.method == "MAX" else self.kernel
        return Op(spread_over_windows, self.size, kernel, self.stride, shared_out=True)

    def forward(self, *bottoms: Any, **more: Any) -> Any:
        return (Indexed if self.has_mask else Layer).forward(self, *bottoms)


@register_layer("EltwiseAccuracy")
class EltwiseAccuracy(Classifying):
    """Accuracy over pixels, with four axes."""

    tops = (1, 1)
    honours = ("eltwise_accuracy_param",)

    def setup(self, *shapes: Shape) -> None:
        self.set_classes(1, shapes[0], self.param.eltwise_accuracy_param)

    def op(self) -> Op:
        k = self.param.eltwise_accuracy_param.top_k
        return Op(pixel_accuracy, k=k, ignore_label=self.ignored)


@register_layer("ImageSegData")
class ImageSegData(deeplab.ImageSegData):
    """As DeepLab's, but labels are resized without blending."""

    has_judge = False

    def at_new_size(self, line: Line, image: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        return [resize_image(image, *self.size), resize_image(labels, *self.size, nearest=True)]


@register_layer("WindowSegData")
class WindowSegData(ImageSegData):
    """Each line ends with a box, which is cut out first. It may reach beyond the image."""

    @property
    def columns(self) -> list[str]:
        return [*super().columns, "x1", "y1", "x2", "y2"]

    def at_new_size(self, line: Line, image: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        check_alike(image, labels)
        x1, y1, x2, y2 = map(int, line.words[: len(self.columns)][-4:])
        if x2 < x1 or y2 < y1 or (x2 - x1 + 1) * (y2 - y1 + 1) > _MOST_WINDOW_PIXELS:
            raise ValueError("its box is empty, or too large")
        rows, columns = np.ogrid[y1 : y2 + 1, x1 : x2 + 1]
        nearest = rows.clip(0, image.shape[1] - 1), columns.clip(0, image.shape[2] - 1)
        inside = (rows == nearest[0]) & (columns == nearest[1])
        ignored = np.uint8(np.clip(self.options.ignore_label, 0, 255))
        image, labels = image[:, *nearest] * inside, np.where(inside, labels[:, *nearest], ignored)
        return super().at_new_size(line, image, labels)
