"""YOLO's layers in ONNX."""

from functools import partial

from ...convert.onnx.operators import OPERATIONS
from ...convert.onnx.sizes import NEED_FIXED_IMAGE, SIZED_OPERATIONS
from ..ssd.onnx import non_max_suppression
from .layers import Detector, Reorg

OPERATIONS[Detector] = lambda layer, *_: partial(layer, suppress=non_max_suppression)
SIZED_OPERATIONS.append(Detector)
NEED_FIXED_IMAGE.append(Reorg)
