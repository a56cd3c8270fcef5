"""The layers that a deployed SSD needs."""

import math
from importlib import import_module

import numpy as np

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops import detection as ops
from ...ops import shaping
from ...ops.normalization import L2Normalize
from ...proto.binary import Shape, describe
from ...proto.schema import FillerParameter, enum_name


@register_layer("Normalize")
class Normalize(Layer):
    """x / |x| times a learned scale. The norm is of each item if `across_spatial`, else pixel."""

    honours = ("norm_param",)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.norm_param
        if not self.param.HasField("norm_param") or len(shapes[0]) < 2:
            raise self.error(
                "forks differ on Normalize; only SSD's, with a norm_param, is supported"
            )
        filler = (
            options.scale_filler if options.HasField("scale_filler") else FillerParameter(value=1)
        )
        self.add_blob("weight", () if options.channel_shared else shapes[0][1:2], filler)

    def op(self) -> Op:
        options, shape = self.param.norm_param, self.blob_specs[0].shape
        return Op(L2Normalize, *shape, across_spatial=options.across_spatial, eps=options.eps)


@register_layer("Permute")
class Permute(Layer):
    """Axes that `order` leaves out follow it, in their own order."""

    honours = ("permute_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        order, x = list(self.param.permute_param.order), shapes[0]
        if len(set(order)) < len(order) or max(order, default=0) >= len(x):
            raise self.error(f"order {order} does not fit {describe(x)}", "permute_param")

    def op(self) -> Op:
        return Op(shaping.permute, tuple(self.param.permute_param.order))


@register_layer("PriorBox")
class PriorBox(Layer):
    """The default boxes of each cell of a map, in shares of the image, and then their variances."""

    honours = ("prior_box_param",)
    bottoms = (2, 2)

    def setup(self, *shapes: Shape) -> None:
        options, ratios = self.param.prior_box_param, [1.0]
        numbers = *options.min_size, *options.max_size, *options.aspect_ratio
        if not options.min_size or not all(0 < number < math.inf for number in numbers):
            raise self.error("it needs a min_size, and sizes and ratios above 0", "prior_box_param")
        has_maxima = len(options.max_size) in (0, len(options.min_size))
        if not has_maxima or len(options.variance) not in (0, 1, 4):
            cause = "give no max_size or one for each min_size, and one variance or four"
            raise self.error(cause, "prior_box_param")
        if {len(shape) for shape in shapes} != {4}:
            raise self.error("its bottoms, a map and the image, must have four axes")
        for ratio in options.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio][: 1 + options.flip]
        self.sizes = []
        for i, side in enumerate(options.min_size):
            larger = [(math.sqrt(side * options.max_size[i]),) * 2] if options.max_size else []
            shaped = [(side * math.sqrt(r), side / math.sqrt(r)) for r in ratios]
            self.sizes += shaped[:1] + larger + shaped[1:]
        for name, constant in self.op().module().named_buffers():  # to move with the net
            self.register_buffer(name, constant, persistent=False)

    def op(self) -> Op:
        options = self.param.prior_box_param
        return Op(
            ops.PriorBox,
            sizes=[tuple(np.array(size, np.float32).tolist()) for size in self.sizes],
            variances=((list(options.variance) or [0.1]) * 4)[:4],
            image_size=(options.img_w or options.img_size, options.img_h or options.img_size),
            step=(options.step_w or options.step, options.step_h or options.step),
            offset=options.offset,
            clip=options.clip,
        )


@register_layer("DetectionOutput")
class DetectionOutput(Layer):
    """From offsets, scores and priors: (1, 1, n, 7) rows of image, class, score and corners.

    Rows are by image, then class, then falling score. With none, each image gets a row of -1.
    """

    honours = ("detection_output_param",)
    bottoms = (3, 3)
    shapes_vary = True

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [(1, 1, 1, 7)]

    def check_bottoms(self, *shapes: Shape) -> None:
        options, (offsets, scores, priors) = self.param.detection_output_param, shapes
        if options.nms_param.eta != 1:
            raise self.error(
                "adaptive suppression is not supported", "detection_output_param", "nms_param"
            )
        if (
            len(priors) < 3
            or priors[1] != 2
            or math.prod(priors[2:]) % 4
            or not (offsets and scores)
        ):
            given = f"{describe(offsets)}, {describe(scores)} and {describe(priors)}"
            raise self.error(f"its bottoms are {given}, not offsets, scores and 1 x 2 x 4n priors")
        count = math.prod(priors[2:]) // 4
        sets = 1 if options.share_location else options.num_classes
        sizes = math.prod(offsets[1:]), math.prod(scores[1:])
        if sizes != (count * sets * 4, count * options.num_classes) or offsets[0] != scores[0]:
            given = f"offsets {describe(offsets)} and scores {describe(scores)}"
            raise self.error(f"{given} do not fit {count} priors and {options.num_classes} classes")

    def op(self) -> Op:
        import_module("torchvision")  # for its kernels; it is slow to import
        options = self.param.detection_output_param
        nms, has_threshold = options.nms_param, options.HasField("confidence_threshold")
        return Op(
            ops.DetectionOutput,
            classes=options.num_classes,
            code_type=enum_name(options, "code_type"),
            nms_threshold=nms.nms_threshold,
            confidence_threshold=options.confidence_threshold if has_threshold else -math.inf,
            top_k=nms.top_k if nms.HasField("top_k") else -1,
            keep_top_k=options.keep_top_k,
            background=options.background_label_id,
            share_location=options.share_location,
            variance_in_offsets=options.variance_encoded_in_target,
        )
