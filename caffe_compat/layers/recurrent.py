"""LSTM, RNN and LSTMUnit."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_exporting

from ..ops import recurrent as ops
from ..proto.binary import Shape, describe
from ..rng.stream import RandomStream
from .base import Layer, register_layer
from .fillers import fill
from .op import Op
from .window import positive


class Recurrent(Layer):
    """Bottoms are x (T, N, ...), `cont` (T, N), and optionally a static input (N, ...).

    `cont` is 0 where a sequence begins. The state carries over from one forward pass to the next
    or, with `expose_hidden`, comes and goes as further bottoms and tops of (1, N, num_output).
    Either way no gradient passes through it.
    """

    maths: ClassVar[type[ops.Recurrent]]
    caffe_backward_reads = "both"
    state: Tensor

    def setup(self, *shapes: Shape) -> None:
        options = self.param.recurrent_param
        self.width = positive(self, "recurrent_param")
        self.exposed = self.maths.states * options.expose_hidden
        inputs = shapes[: len(shapes) - self.exposed]
        if len(inputs) not in (2, 3) or len(self.param.top) != 1 + self.exposed:
            counts = (
                f"{2 + self.exposed} or {3 + self.exposed} bottoms and {1 + self.exposed} top(s)"
            )
            raise self.error(f"it takes {counts}")
        self.steps, self.streams, *_ = *shapes[0], 0, 0
        rows, filler = self.maths.gates * self.width, options.weight_filler
        self.add_blob("weight", (rows, math.prod(shapes[0][2:])), filler)
        self.add_blob("bias", (rows,), options.bias_filler)
        if len(inputs) == 3:
            self.add_blob("static_weight", (rows, math.prod(shapes[2][1:])), filler)
        self.first_stepwise = len(self.blob_specs)
        self.add_blob("hidden_weight", (rows, self.width), filler)

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        steps, streams = shapes[1]
        return [(steps, streams, self.width), *[(1, streams, self.width)] * self.exposed]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream, filled)
        # Caffe's unrolled net fills these again for each further step, and keeps the first.
        for spec in self.blob_specs[self.first_stepwise :] * (self.steps - 1) * filled:
            fill(spec.filler, spec.shape, stream)
        state = torch.zeros(self.maths.states, self.streams, self.width)
        self.register_buffer("state", state, persistent=False)

    def carried(self) -> list[list[float]]:
        return [self.state.flatten().tolist()]

    def resume(self, carried: list[list[float]]) -> None:
        if len(carried[0]) == self.state.numel():
            self.state.copy_(torch.tensor(carried[0]).view(self.state.shape))

    def op(self) -> Op:
        inputs = {spec.name: spec.shape[-1] for spec in self.blob_specs}
        sizes, static = (inputs["weight"], self.width, self.streams), inputs.get("static_weight", 0)
        return Op(self.maths, *sizes, static_inputs=static, expose_hidden=bool(self.exposed))

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        steps, streams = bottoms[1]
        return sum(
            math.prod(spec.shape) * streams * (1 if spec.name == "static_weight" else steps)
            for spec in self.blob_specs
            if spec.name.endswith("weight")
        )

    def forward(self, *bottoms: Tensor) -> Any:
        """The state is kept here rather than in the op, so that snapshots find it."""
        self.check_bottoms(*[x.shape for x in bottoms])
        shape = self.maths.states, bottoms[0].shape[1], self.width
        if is_exporting():  # ONNX keeps nothing between runs
            return self.bound_op(state=self.state.new_zeros(shape))(*bottoms)
        if self.state.shape != shape:
            self.state = self.state.new_zeros(shape)
        return self.bound_op()(*bottoms)

    def check_bottoms(self, *shapes: Shape) -> None:
        x, cont, *more = shapes
        static, hidden = more[: len(more) - self.exposed], more[len(more) - self.exposed :]
        fits = len(x) >= 2 and cont == x[:2] and all(shape[:1] == x[1:2] for shape in static)
        if not fits or any(shape != (1, x[1], self.width) for shape in hidden):
            expected = "T x N x ..., T x N, any static N x ..., and any states 1 x N x num_output"
            raise self.error(f"its bottoms are {', '.join(map(describe, shapes))}, not {expected}")
        weights = self.blob_specs[0], self.blob_specs[2]
        for shape, first, spec in zip((x, *static), (2, 1), weights, strict=False):
            if math.prod(shape[first:]) != spec.shape[1]:
                expected = f"{spec.shape[1]} values from axis {first} on"
                raise self.error(
                    f"its bottom is {describe(shape)}, but its weights take {expected}"
                )


@register_layer("LSTM")
class LSTM(Recurrent):
    bottoms, tops = (2, 5), (1, 3)
    maths = ops.LSTM


@register_layer("RNN")
class RNN(Recurrent):
    """h = tanh(W x + b + U h); the output is tanh(V h + c)."""

    bottoms, tops = (2, 4), (1, 2)
    maths = ops.RNN

    def setup(self, *shapes: Shape) -> None:
        super().setup(*shapes)
        options = self.param.recurrent_param
        self.add_blob("output_weight", (self.width, self.width), options.weight_filler)
        self.add_blob("output_bias", (self.width,), options.bias_filler)


@register_layer("LSTMUnit")
class LSTMUnit(Layer):
    """One step: c (1, N, D), gates (1, N, 4D) and `cont` (1, N) give the new c and h."""

    bottoms, tops = (3, 3), (2, 2)

    def check_bottoms(self, *shapes: Shape) -> None:
        cell, gates, cont = shapes
        if len(cell) != 3 or cont != cell[:2] or gates != (*cont, 4 * cell[2]):
            given = ", ".join(map(describe, shapes))
            raise self.error(f"its bottoms are {given}, not 1 x N x D, 1 x N x 4D and 1 x N")

    def op(self) -> Op:
        return Op(ops.lstm_unit)
