"""Layers that pick rows: Embed, BatchReindex and Filter."""

import torch.nn.functional as F
from torch import Tensor

from ..proto.binary import Shape, describe
from .base import MANY, Layer, register_layer
from .labels import Indexed
from .window import positive


@register_layer("Embed")
class Embed(Indexed):
    """Each index becomes that row of the (input_dim, num_output) weights, plus a bias."""

    def setup(self, *shapes: Shape) -> None:
        options = self.param.embed_param
        shape = positive(self, "embed_param", "input_dim"), positive(self, "embed_param")
        self.add_blob("weight", shape, options.weight_filler)
        if options.bias_term:
            self.add_blob("bias", (options.num_output,), options.bias_filler)

    def forward(self, x: Tensor) -> Tensor:
        weight, *bias = self.blobs
        rows = F.embedding(self.indices(x, len(weight)), weight)
        return rows + bias[0] if bias else rows


@register_layer("BatchReindex")
class BatchReindex(Indexed):
    """The items of the first bottom that the second lists, in its order."""

    bottoms = (2, 2)

    def forward(self, x: Tensor, order: Tensor) -> Tensor:
        if order.ndim != 1 or not x.ndim:
            shapes = f"{describe(x.shape)} and {describe(order.shape)}"
            raise self.error(f"it needs a batch and a list of indices, not {shapes}")
        return x.index_select(0, self.indices(order, x.shape[0]))


@register_layer("Filter")
class Filter(Layer):
    """The items of each bottom for which the last bottom is not zero."""

    bottoms, tops = (2, MANY), (1, MANY)
    shapes_vary = True

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        *batches, selector = shapes
        if len(batches) != len(self.param.top):
            raise self.error("it needs a top for each bottom but the last")
        if set(selector[1:]) - {1} or not selector or any(s[:1] != selector[:1] for s in batches):
            raise self.error(
                f"its last bottom, {describe(selector)}, is not one value for each item"
            )
        return batches

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        chosen = bottoms[-1].reshape(-1).nonzero()[:, 0]
        return tuple(x.index_select(0, chosen) for x in bottoms[:-1])
