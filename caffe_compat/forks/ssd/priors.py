"""PriorBox. SSD's heirs give a cell other boxes under the same options."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops import detection as ops
from ...proto.binary import Shape
from ...proto.definitions import NetDefinition
from ...proto.schema import LayerParameter, PriorBoxParameter

# The layers that read priors, with their blocks of options.
_ENDS = {"DetectionOutput": "detection_output_param", "MultiBoxLoss": "multibox_loss_param"}
_REARRANGING = ("Concat", "Flatten", "Permute", "Reshape", "Split")


class CellBox(NamedTuple):
    width: float
    height: float
    shift: tuple[float, float] = (0, 0)  # right and down, from the cell's centre


@register_layer("PriorBox")
class PriorBox(Layer):
    """The default boxes of each cell of a map, in shares of the image, and then their variances."""

    honours = ("prior_box_param",)
    bottoms = (2, 2)
    shifts_in_cells = False  # or else in pixels

    @classmethod
    def cell_boxes(cls, options: PriorBoxParameter) -> list[CellBox]:
        return [box for sides in whole_sizes(options) for box in boxes_of_size(options, *sides)]

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        """Whether the net's convolutions predict four offsets for each of these boxes."""
        layers = [layer.param for layer in net.whole]
        for end in (x for x in layers if x.type in _ENDS):
            offsets, priors = (list(_makers(layers, end.bottom[i : i + 1])) for i in (0, 2))
            options = [x.prior_box_param for x in priors]
            if options and not any(map(_fault, options)):
                own = getattr(end, _ENDS[end.type])
                sets = 1 if own.share_location else own.num_classes
                wanted = 4 * sets * sum(len(cls.cell_boxes(x)) for x in options)
                return wanted == sum(x.convolution_param.num_output for x in offsets)
        return False

    def setup(self, *shapes: Shape) -> None:
        if cause := _fault(self.param.prior_box_param):
            raise self.error(cause, "prior_box_param")
        self.check_images(*shapes)
        self.hold_op_buffers()

    def op(self) -> Op:
        options = self.param.prior_box_param
        boxes = self.cell_boxes(options)
        return Op(
            ops.PriorBox,
            sizes=[tuple(np.array(box[:2], np.float32).tolist()) for box in boxes],
            variances=((list(options.variance) or [0.1]) * 4)[:4],
            image_size=(options.img_w or options.img_size, options.img_h or options.img_size),
            step=(options.step_w or options.step, options.step_h or options.step),
            offset=options.offset,
            clip=options.clip,
            shifts=[box.shift for box in boxes] if any(any(x.shift) for x in boxes) else (),
            shifts_in_cells=self.shifts_in_cells,
        )


def whole_sizes(options: PriorBoxParameter) -> list[tuple[int, int]]:
    """Each min_size with its max_size or 0. The fork drops their fractions."""
    maxima = options.max_size or [0] * len(options.min_size)
    return [(int(a), int(b)) for a, b in zip(options.min_size, maxima, strict=True)]


def boxes_of_size(options: PriorBoxParameter, side: float, larger: float) -> list[CellBox]:
    """A square, a larger one if there is a max_size, and one box for each other aspect ratio."""
    ratios = [1.0]
    for ratio in options.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, float(np.float32(1 / ratio))][: 1 + options.flip]
    square, *shaped = (CellBox(side * math.sqrt(r), side / math.sqrt(r)) for r in ratios)
    between = math.sqrt(side * larger)
    return [square, *[CellBox(between, between)] * bool(larger), *shaped]


def _fault(options: PriorBoxParameter) -> str:
    sizes, ratios = [*options.min_size, *options.max_size], options.aspect_ratio
    if not options.min_size or not all(0 < x < math.inf for x in (*sizes, *ratios)):
        return "it needs a min_size, and sizes and ratios above 0"
    if min(sizes) < 1:
        return "its sizes are in pixels, so none may be below 1"
    has_maxima = len(options.max_size) in (0, len(options.min_size))
    if not has_maxima or len(options.variance) not in (0, 1, 4):
        return "give no max_size or one for each min_size, and one variance or four"
    return ""


def _makers(layers: list[LayerParameter], blobs: list[str]) -> Iterator[LayerParameter]:
    """The layers that compute these blobs' values, before any rearranging."""
    wanted = set(blobs)
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.top) and layer.top[:] != layer.bottom[:]:
            wanted -= set(layer.top)
            if layer.type in _REARRANGING:
                wanted |= set(layer.bottom)
            else:
                yield layer
