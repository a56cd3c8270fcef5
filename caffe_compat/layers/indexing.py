"""Layers that pick rows: Embed, BatchReindex and Filter."""

from typing import Any

from torch import Tensor, nn

from ..ops import arithmetic, shaping
from ..proto.binary import Shape, describe
from .base import MANY, Layer, register_layer
from .labels import Indexed
from .op import Op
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

    def op(self) -> Op:
        kind = arithmetic.Embed if len(self.blob_specs) > 1 else nn.Embedding
        return Op(kind, *self.blob_specs[0].shape).after(Op(Tensor.long))

    def multiply_adds(self, *shapes: Any) -> int:
        return 0

    def forward(self, x: Tensor) -> Tensor:
        return self.bound_op()(self.indices(x, self.blob_specs[0].shape[0]))


@register_layer("BatchReindex")
class BatchReindex(Indexed):
    """The items of the first bottom that the second lists, in its order."""

    bottoms = (2, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[1]) != 1 or not shapes[0]:
            given = " and ".join(map(describe, shapes))
            raise self.error(f"it needs a batch and a list of indices, not {given}")

    def op(self) -> Op:
        return Op(shaping.reindex)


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

    def op(self) -> Op:
        return Op(shaping.filter_items)
