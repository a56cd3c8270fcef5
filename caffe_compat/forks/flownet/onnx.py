"""FlowNet's layers in ONNX."""

from ...convert.onnx.sizes import NEED_FIXED_IMAGE
from .layers import Correlation, Downsample, Resample

NEED_FIXED_IMAGE.extend([Correlation, Downsample, Resample])
