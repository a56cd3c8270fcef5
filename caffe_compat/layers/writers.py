"""What the layers that write files share."""

from ..proto.binary import Shape
from .base import Layer


class Writer(Layer):
    """It has no tops. Snapshots store how far it has got, so a resumed run writes on from there."""

    tops = (0, 0)
    replayable = False
    written = 0  # passes, or whatever else the layer counts

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return []

    def carried(self) -> list[list[float]]:
        return [[self.written]]

    def resume(self, carried: list[list[float]]) -> None:
        self.written = int(carried[0][0])
