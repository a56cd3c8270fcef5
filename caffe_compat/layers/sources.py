"""Layers with no bottoms: Input, DummyData and Parameter. Those that read data are in data.py."""

from collections.abc import Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor

from ..ops.arithmetic import Filled, Stored
from ..proto.binary import Shape
from ..proto.schema import FillerParameter
from ..rng.stream import RandomStream
from .base import MANY, Layer, register_layer
from .fillers import fill
from .op import Op

_T = TypeVar("_T")


class Source(Layer):
    bottoms = (0, 0)
    tops = (1, MANY)
    shapes: list[Shape]

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        return self.shapes

    def per_top(self, values: Sequence[_T], options: str, field: str) -> list[_T]:
        count = len(self.param.top)
        if len(values) not in (1, count):
            raise self.error(f"give {field} once, or once for each top", options, field)
        return (list(values) * count)[:count]


class BufferedSource(Source):
    """A source whose tops wait in buffers, which start as zeros."""

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        for i, shape in enumerate(self.shapes):
            self.register_buffer(f"top{i}", torch.zeros(shape), persistent=False)

    def top(self, index: int) -> Tensor:
        return cast(Tensor, self._buffers[f"top{index}"])  # far quicker than get_buffer

    def assign(self, index: int, values: Tensor) -> None:
        top = self.top(index)
        if values.shape != top.shape:
            setattr(self, f"top{index}", top := top.new_empty(values.shape))
            self.shapes[index] = tuple(values.shape)
            self.moves += 1
        top.copy_(values, non_blocking=True)

    def forward(self) -> tuple[Tensor, ...]:
        return tuple(self.top(i).clone() for i in range(len(self.shapes)))


@register_layer("Input")
class Input(BufferedSource):
    """Tops that the caller supplies. Until then they hold zeros."""

    def setup(self, *shapes: Shape) -> None:
        given = self.per_top(self.param.input_param.shape, "input_param", "shape")
        self.shapes = [tuple(shape.dim) for shape in given]


@register_layer("DummyData")
class DummyData(BufferedSource):
    """Tops from fillers. Constant ones are made once, and the others for every pass."""

    def setup(self, *shapes: Shape) -> None:
        options, name = self.param.dummy_data_param, "dummy_data_param"
        old_axes = ("num", "channels", "height", "width")
        if any(getattr(options, axis) for axis in old_axes):
            if options.shape:
                raise self.error("give shape or num, channels, height and width, not both", name)
            sizes = (self.per_top(getattr(options, axis), name, axis) for axis in old_axes)
            self.shapes = list(zip(*sizes, strict=True))
        else:
            self.shapes = [tuple(shape.dim) for shape in self.per_top(options.shape, name, "shape")]
        self.fillers = self.per_top(options.data_filler or [FillerParameter()], name, "data_filler")
        for filler, shape in zip(self.fillers, self.shapes, strict=True):
            self.check_filler(filler, shape)
        self.replayable = all(filler.type == "constant" for filler in self.fillers)

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream)
        for i, filler in enumerate(self.fillers):
            self.top(i).fill_(filler.value if filler.type == "constant" else 0)

    def op(self) -> Op | None:
        values = [filler.value for filler in self.fillers]
        return Op(Filled, self.shapes, values) if self.replayable else None

    def forward(self) -> tuple[Tensor, ...]:
        stream = self.context.noise.stream
        return tuple(
            top
            if filler.type == "constant"
            else torch.from_numpy(fill(filler, top.shape, stream)).to(top)
            for top, filler in zip(super().forward(), self.fillers, strict=True)
        )


@register_layer("Parameter")
class Parameter(Layer):
    """A learned blob, at first zero, as a top."""

    bottoms = (0, 0)

    def setup(self, *shapes: Shape) -> None:
        self.add_blob("weight", self.param.parameter_param.shape.dim)

    def op(self) -> Op:
        return Op(Stored, *self.blob_specs[0].shape)
