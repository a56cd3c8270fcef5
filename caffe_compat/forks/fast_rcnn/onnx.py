"""ROIPooling as ONNX's own operator."""

from functools import partial

from torch import Tensor

from ...convert.onnx.operators import OPERATIONS, operator
from .layers import ROIPooling, padded


def _roi_pool(layer: ROIPooling, x: Tensor, regions: Tensor) -> Tensor:
    (shape,) = layer.top_shapes(x.shape, regions.shape)
    options = layer.param.roi_pooling_param
    rows, scale = padded(regions, options.pad_ratio), options.spatial_scale
    return operator("MaxRoiPool", x, rows, shape=shape, pooled_shape=shape[2:], spatial_scale=scale)


OPERATIONS[ROIPooling] = lambda layer, *_: partial(_roi_pool, layer)
