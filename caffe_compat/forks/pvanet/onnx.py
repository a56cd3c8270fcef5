"""Proposal in ONNX."""

from functools import partial

from ...convert.onnx.operators import OPERATIONS
from ...convert.onnx.sizes import SIZED_OPERATIONS
from ..ssd.onnx import non_max_suppression
from .layers import Proposal

OPERATIONS[Proposal] = lambda layer, *_: partial(layer, suppress=non_max_suppression)
SIZED_OPERATIONS.append(Proposal)
