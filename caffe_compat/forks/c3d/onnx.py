"""The layers for clips in ONNX."""

from ...convert.onnx.sizes import NEED_FIXED_IMAGE
from .layers import ClipPooling

NEED_FIXED_IMAGE.append(ClipPooling)  # its margins depend on the size
