"""Fast R-CNN's layers."""

import math
from importlib import import_module
from typing import ClassVar

import torch
from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.labels import Indexed
from ...layers.loss import PairLoss
from ...layers.op import Op
from ...ops.detection import roi_pool
from ...ops.loss import smooth_l1_loss
from ...ops.tensors import widen
from ...proto.binary import Shape, describe
from ...proto.definitions import NetDefinition


def padded(regions: Tensor, ratio: float) -> Tensor:
    """As rows of five, each grown on every side by this share of its size."""
    rows = widen(regions.detach()).reshape(-1, 5)
    if not ratio:
        return rows
    pads = (rows[:, 3:] - rows[:, 1:3] + 1) * ratio
    return torch.cat([rows[:, :1], rows[:, 1:3] - pads, rows[:, 3:] + pads], 1)


def padded_roi_pool(
    x: Tensor, regions: Tensor, height: int, width: int, scale: float, pad_ratio: float
) -> Tensor:
    return roi_pool(x, padded(regions, pad_ratio), height, width, scale)


def _check_regions(layer: Layer, cells: Shape, regions: Shape) -> None:
    if len(cells) != 4 or math.prod(regions[1:]) != 5:
        given = f"{describe(cells)} and {describe(regions)}"
        raise layer.error(f"it needs a map and rows of five, not {given}")


class OfRegions(Indexed):
    """A layer whose bottoms are a map, and rows of image index and corners."""

    bottoms = (2, 2)
    second_bottom = "regions"
    fault = "it was given a region of image {:g}, but its map has {} images"

    def check_bottoms(self, *shapes: Shape) -> None:
        _check_regions(self, *shapes)

    def require_positive(self, block: str, *fields: str) -> None:
        for field in fields:
            if not getattr(getattr(self.param, block), field) > 0:
                raise self.error(f"{field} must be given, and be positive", block, field)


@register_layer("ROIPooling")
class ROIPooling(Layer):
    """Max-pools each region, a row of image index and corners, to pooled_h x pooled_w."""

    honours = ("roi_pooling_param", "roi_pooling_param.pad_ratio")
    bottoms = (2, 2)
    second_bottom = "regions"
    shapes_vary = True  # checking the regions waits for the device

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        options, (cells, regions) = self.param.roi_pooling_param, shapes
        return [(regions[0], cells[1], options.pooled_h, options.pooled_w)]

    def check_bottoms(self, *shapes: Shape) -> None:
        _check_regions(self, *shapes)

    def op(self) -> Op:
        import_module("torchvision")  # for its kernels; it is slow to import
        options = self.param.roi_pooling_param
        sizes, scale = (options.pooled_h, options.pooled_w), options.spatial_scale
        if options.pad_ratio:
            return Op(padded_roi_pool, *sizes, scale=scale, pad_ratio=options.pad_ratio)
        return Op(roi_pool, *sizes, scale=scale)

    def forward(self, *bottoms: Tensor) -> Tensor:
        try:
            return super().forward(*bottoms)
        except IndexError as error:
            raise self.error(str(error)) from None


@register_layer("SmoothL1Loss")
class SmoothL1Loss(PairLoss):
    """Σ outer f(inner (a - b)) / N, f being quadratic within 1 / sigma². Weights are optional."""

    honours: ClassVar[tuple[str, ...]] = ("smooth_l1_loss_param",)
    bottoms = (2, 4)

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        """A softmax loss with weights marks a net for MATLAB's Faster R-CNN."""
        params = (layer.param for layer in net.whole)
        return not any(x.type == "SoftmaxWithLoss" and len(x.bottom) == 3 for x in params)

    def setup(self, *shapes: Shape) -> None:
        if not self.param.smooth_l1_loss_param.sigma > 0:
            raise self.error("sigma must be positive", "smooth_l1_loss_param", "sigma")

    def op(self) -> Op:
        return Op(smooth_l1_loss, sigma=self.param.smooth_l1_loss_param.sigma)
