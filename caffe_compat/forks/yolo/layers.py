"""YOLO's layers."""

from collections.abc import Sequence
from importlib import import_module

from torch import nn

from ...layers.base import MANY, Layer, register_layer
from ...layers.neuron import Neuron
from ...layers.op import Op
from ...layers.window import positive
from ...proto.binary import Shape, describe
from . import ops


@register_layer("Upsample")
class Upsample(Layer):
    """Repeats each pixel `scale` times on both axes."""

    honours = ("upsample_param",)

    def setup(self, *shapes: Shape) -> None:
        if not self.param.upsample_param.HasField("scale"):  # its default differs between ports
            raise self.error("without a mask, it needs a `scale`", "upsample_param")

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(*shapes)

    def op(self) -> Op:
        return Op(nn.Upsample, scale_factor=self.param.upsample_param.scale)


@register_layer("Mish")
class Mish(Neuron):
    """x * tanh(softplus(x)), as in the ports of YOLOv4."""

    has_judge = False

    def op(self) -> Op:
        return Op(nn.Mish)


@register_layer("Reorg")
class Reorg(Layer):
    """Darknet's trade of pixels for channels. As in the fork, no gradient passes through it."""

    honours = ("reorg_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        shape, stride = shapes[0], positive(self, "reorg_param", "stride")
        sides = () if self.param.reorg_param.reverse else shape[2:]
        if len(shape) != 4 or shape[1] % stride**2 or any(side % stride for side in sides):
            raise self.error(f"stride {stride} does not divide {describe(shape)}", "reorg_param")

    def op(self) -> Op:
        return Op(ops.reorg, self.param.reorg_param.stride, reverse=self.param.reorg_param.reverse)


class Detector(Layer):
    """From a map for each scale: (1, 1, n, 7) rows of 0, class from 1, score and corners."""

    bottoms, shapes_vary = (1, MANY), True

    def setup(self, *shapes: Shape) -> None:
        self.options = getattr(self.param, self.honours[0])

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [(1, 1, 1, 7)]

    def check_bottoms(self, *shapes: Shape) -> None:
        channels = self.options.num_box * (5 + positive(self, self.honours[0], "num_classes"))
        for shape in shapes:
            if len(shape) != 4 or shape[:2] != (1, channels):  # the fork mixes a batch's boxes
                raise self.error(
                    f"it takes one image of {channels} channels, not {describe(shape)}"
                )

    def detections(self, anchors: Sequence[Sequence[float]], version: int) -> Op:
        import_module("torchvision")  # for its kernels; it is slow to import
        least, overlap = self.options.confidence_threshold, self.options.nms_threshold
        return Op(ops.YoloDetections, anchors, version, least=least, overlap=overlap)


@register_layer("YoloDetectionOutput")
class YoloDetectionOutput(Detector):
    """YOLOv2's: each box has its best class. `biases` are in cells."""

    honours = ("yolo_detection_output_param",)
    bottoms = (1, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        if len(self.options.biases) < 2 * self.options.num_box or any(x[2] != x[3] for x in shapes):
            raise self.error("it needs two biases for each box, and square maps", self.honours[0])

    def op(self) -> Op:
        anchors = self.options.biases[: 2 * self.options.num_box]
        return self.detections([anchors] * len(self.param.bottom), 2)


@register_layer("Yolov3DetectionOutput")
class Yolov3DetectionOutput(Detector):
    """Each bottom has its share of `mask`, which picks pairs of `biases`, in pixels."""

    honours = ("yolov3_detection_output_param",)

    def setup(self, *shapes: Shape) -> None:
        super().setup()
        options, count = self.options, len(shapes)
        scales, share = options.anchors_scale[:count], len(options.mask) // count
        if options.mask_group_num != count or len(scales) < count or not all(scales):
            cause = f"its {count} bottoms need that mask_group_num, and an anchors_scale each"
            raise self.error(cause, self.honours[0])
        if share < options.num_box or 2 * max(options.mask, default=0) + 2 > len(options.biases):
            cause = "each box of each bottom needs a mask, which picks a pair of biases"
            raise self.error(cause, self.honours[0])
        masks = (options.mask[i * share :][: options.num_box] for i in range(count))
        self.anchors = [
            [side / scale for box in mask for side in options.biases[2 * box : 2 * box + 2]]
            for mask, scale in zip(masks, scales, strict=True)
        ]

    def op(self) -> Op:
        return self.detections(self.anchors, 3)
