"""SSD's layers in ONNX."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...convert.onnx.operators import OPERATIONS, operator
from ...convert.onnx.sizes import NEED_FIXED_IMAGE, SAME_AT_ANY_SIZE, SIZED_OPERATIONS
from ...layers.base import Layer
from .layers import Permute
from .output import DetectionOutput
from .priors import PriorBox


def non_max_suppression(
    boxes: Tensor, scores: Tensor, least: float, overlap: float, eta: float
) -> Tensor:
    scores, count = scores[:, None], scores.shape[1]
    high = scores > least
    # A box with no area overlaps nothing in Caffe, which runtimes differ on.
    solid = ((boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1]))[:, None]
    # Ranks stand in for the scores, since OpenCV takes none below 0 and ties have no set order.
    ranks = torch.arange(count, 0, -1, dtype=scores.dtype) * (high & solid)
    inputs = boxes, ranks, *(torch.tensor([limit]) for limit in (count, overlap, 0.5))
    # Nothing reads the number of places, so 1 stands in for it.
    places = torch.onnx.ops.symbolic("NonMaxSuppression", inputs, dtype=torch.int64, shape=(1, 3))
    kept = operator("GatherND", scores, places, shape=(1,))
    return operator("ScatterND", scores.where(high & ~solid, -math.inf), places, kept)[:, 0]


def _detection_output(layer: Layer, *_: object) -> Callable[..., Tensor]:
    nms = layer.param.detection_output_param.nms_param
    if nms.eta < 1 and nms.nms_threshold > 0.5:
        raise layer.error("ONNX has no suppression with an eta", "detection_output_param")
    return partial(layer, suppress=non_max_suppression)


OPERATIONS[DetectionOutput] = _detection_output
SIZED_OPERATIONS.append(DetectionOutput)
SAME_AT_ANY_SIZE.append(Permute)
NEED_FIXED_IMAGE.append(PriorBox)  # its boxes are best left a constant
