"""ROIPooling as ONNX's own operator."""

from functools import partial

from torch import Tensor

from ...convert.onnx.operators import OPERATIONS, operator
from .layers import ROIPooling


def _roi_pool(layer: ROIPooling, x: Tensor, regions: Tensor) -> Tensor:
    (shape,) = layer.top_shapes(x.shape, regions.shape)
    rows, scale = regions.reshape(-1, 5), layer.param.roi_pooling_param.spatial_scale
    return operator("MaxRoiPool", x, rows, shape=shape, pooled_shape=shape[2:], spatial_scale=scale)


OPERATIONS[ROIPooling] = lambda layer, *_: partial(_roi_pool, layer)
