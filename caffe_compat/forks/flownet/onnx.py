"""FlowNet's layers in ONNX."""

from ...convert.onnx.sizes import NEED_FIXED_IMAGE
from .centring import DataAugmentation
from .layers import Accum, Correlation, Downsample, Resample

NEED_FIXED_IMAGE.extend([Accum, Correlation, DataAugmentation, Downsample, Resample])
