"""Cascade R-CNN's ROIAlign. Fast R-CNN's ROIPooling honours this fork's `pad_ratio`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...layers.base import register_layer
from ...layers.op import Op
from ...ops.tensors import Indices, as_indices, widen
from ...proto.binary import Shape
from ...proto.definitions import LayerDefinition
from ..fast_rcnn.layers import OfRegions, padded


def neighbours(first: Tensor, last: Tensor, bins: int, size: int) -> list[tuple[Tensor, Tensor]]:
    """For the edges of each region's bins on one axis: the cell on each side, and its weight."""
    edges = first + torch.arange(bins + 1, device=first.device) * ((last - first) / bins)
    is_inside = (last > first) & (edges >= -0.5) & (edges <= size - 0.5)
    edges = edges.clamp(0, size - 1)
    before, share = edges.floor().long(), edges - edges.floor()
    after = (before + 1).clamp(max=size - 1)
    return [(before, (1 - share) * is_inside), (after, share * is_inside)]


def roi_grid(
    x: Tensor,
    regions: Tensor,
    height: int,
    width: int,
    scale: float,
    pad_ratio: float = 0,
    indices: Indices = as_indices,
) -> Tensor:
    """Bilinear samples at the corners of each region's bins, with zeros outside the map."""
    regions = padded(regions, pad_ratio)
    images = indices(regions[:, 0], x.shape[0])[:, None, None]
    left, top, right, bottom = (regions[:, 1:] * scale - 0.5).split(1, 1)
    cells = widen(x).permute(0, 2, 3, 1)
    first, *others = (
        cells[images, rows[:, :, None], columns[:, None]] * (v[:, :, None] * h[:, None])[..., None]
        for rows, v in neighbours(top, bottom, height, x.shape[2])
        for columns, h in neighbours(left, right, width, x.shape[3])
    )
    return sum(others, first).permute(0, 3, 1, 2)


@register_layer("ROIAlign")
class ROIAlign(OfRegions):
    """Samples each region at (pooled_h + 1) x (pooled_w + 1) points, for a Pooling to average."""

    honours = tuple(
        f"roi_pooling_param.{field}"
        for field in ("pooled_h", "pooled_w", "spatial_scale", "pad_ratio")
    )

    @classmethod
    def complete(cls, layer: LayerDefinition, layers: Sequence[LayerDefinition]) -> None:
        readers = {x.param.type for x in layers if set(x.param.bottom) & set(layer.param.top)}
        if readers & {"Convolution", "InnerProduct"}:
            raise layer.error(
                "forks differ on ROIAlign, and only Cascade R-CNN's is supported. That gives the "
                "corners of the bins, for a Pooling to average, which this net does not do"
            )

    def setup(self, *shapes: Shape) -> None:
        self.require_positive("roi_pooling_param", "pooled_h", "pooled_w")

    def op(self) -> Op:
        options = self.param.roi_pooling_param
        sizes = options.pooled_h, options.pooled_w
        return Op(roi_grid, *sizes, scale=options.spatial_scale, pad_ratio=options.pad_ratio)
