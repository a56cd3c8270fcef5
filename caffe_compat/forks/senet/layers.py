"""SENet's layer."""

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops import arithmetic
from ...proto.binary import Shape, describe


@register_layer("Axpy")
class Axpy(Layer):
    """a x + y, with one a for each item and channel."""

    bottoms = (3, 3)

    def check_bottoms(self, *shapes: Shape) -> None:
        a, x, y = shapes
        if len(x) < 2 or x != y or a[:2] != x[:2] or any(size != 1 for size in a[2:]):
            given = ", ".join(map(describe, shapes))
            raise self.error(f"its bottoms are {given}, not N x C and two of one shape")

    def op(self) -> Op:
        return Op(arithmetic.axpy)
