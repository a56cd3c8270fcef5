"""DetectionOutput."""

import math
from importlib import import_module
from typing import Any

from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops import detection as ops
from ...proto.binary import Shape
from ...proto.schema import enum_name
from ...rng.stream import RandomStream
from .checks import check_predictions, check_resize
from .results import FORMATS, Results, results_of

_BLOCK = "detection_output_param"
_SAVING = _BLOCK, "save_output_param"


@register_layer("DetectionOutput")
class DetectionOutput(Layer):
    """From offsets, scores and priors: (1, 1, n, 7) rows of image, class, score and corners.

    Rows are by image, then class, then falling score. With none, each image gets a row of -1.
    """

    honours = (_BLOCK,)
    bottoms = (3, 3)
    shapes_vary = True

    def setup(self, *shapes: Shape) -> None:
        options = self.param.detection_output_param
        saving, nms = options.save_output_param, options.nms_param
        if not 0 < nms.eta <= 1 or nms.nms_threshold < 0:
            raise self.error("it needs 0 < eta <= 1, and nms_threshold >= 0", _BLOCK, "nms_param")
        if options.visualize:
            cause = "visualize is not supported; `caffe-compat detect` draws boxes on images"
            raise self.error(cause, _BLOCK, "visualize")
        if saving.output_format not in ("", *FORMATS):
            raise self.error(f"output_format must be one of {', '.join(FORMATS)}", *_SAVING)
        check_resize(self, saving, *_SAVING)
        self.results: Results | None = None

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [(1, 1, 1, 7)]

    def check_bottoms(self, *shapes: Shape) -> None:
        check_predictions(self, self.param.detection_output_param, *shapes)

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        options = self.param.detection_output_param
        classes = [x for x in range(options.num_classes) if x != options.background_label_id]
        origin = self.definition.origin.at(_BLOCK).at("save_output_param")
        self.results = results_of(options.save_output_param, origin, classes)

    def forward(self, *bottoms: Tensor, **exporting: Any) -> Tensor:
        rows: Tensor = super().forward(*bottoms, **exporting)
        if self.results and not exporting:
            self.results.add(rows[0, 0].cpu().numpy(), len(bottoms[0]))
        return rows

    def carried(self) -> list[list[float]]:
        return self.results.state() if self.results else []

    def resume(self, carried: list[list[float]]) -> None:
        if self.results and carried:
            self.results.restore(*carried)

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
            eta=nms.eta,
        )
