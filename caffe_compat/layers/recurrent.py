"""LSTM, RNN and LSTMUnit."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_exporting

from ..proto.binary import Shape, describe
from ..rng.stream import RandomStream
from .base import Layer, register_layer, widen
from .fillers import fill
from .window import positive


class Recurrent(Layer):
    """Bottoms are x (T, N, ...), `cont` (T, N), and optionally a static input (N, ...).

    `cont` is 0 where a sequence begins. The state carries over from one forward pass to the next
    or, with `expose_hidden`, comes and goes as further bottoms and tops of (1, N, num_output).
    Either way no gradient passes through it.
    """

    gates: ClassVar[int]
    states: ClassVar[int]
    caffe_backward_reads = "both"
    state: Tensor

    def setup(self, *shapes: Shape) -> None:
        options = self.param.recurrent_param
        self.width = positive(self, "recurrent_param")
        self.exposed = self.states * options.expose_hidden
        inputs = shapes[: len(shapes) - self.exposed]
        if len(inputs) not in (2, 3) or len(self.param.top) != 1 + self.exposed:
            counts = (
                f"{2 + self.exposed} or {3 + self.exposed} bottoms and {1 + self.exposed} top(s)"
            )
            raise self.error(f"it takes {counts}")
        self.steps, self.streams, *_ = *shapes[0], 0, 0
        rows, filler = self.gates * self.width, options.weight_filler
        self.add_blob("weight", (rows, math.prod(shapes[0][2:])), filler)
        self.add_blob("bias", (rows,), options.bias_filler)
        if len(inputs) == 3:
            self.add_blob("static_weight", (rows, math.prod(shapes[2][1:])), filler)
        self.first_stepwise = len(self.blob_specs)
        self.add_blob("hidden_weight", (rows, self.width), filler)

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self._check(shapes)
        steps, streams = shapes[1]
        return [(steps, streams, self.width), *[(1, streams, self.width)] * self.exposed]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream, filled)
        # Caffe's unrolled net fills these again for each further step, and keeps the first.
        for spec in self.blob_specs[self.first_stepwise :] * (self.steps - 1) * filled:
            fill(spec.filler, spec.shape, stream)
        state = torch.zeros(self.states, self.streams, self.width)
        self.register_buffer("state", state, persistent=False)

    def carried(self) -> list[list[float]]:
        return [self.state.flatten().tolist()]

    def resume(self, carried: list[list[float]]) -> None:
        if len(carried[0]) == self.state.numel():
            self.state.copy_(torch.tensor(carried[0]).view(self.state.shape))

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The next state, h first."""
        raise NotImplementedError

    def output(self, hidden: Tensor) -> Tensor:
        return hidden

    def forward(self, x: Tensor, cont: Tensor, *more: Tensor) -> tuple[Tensor, ...]:
        self._check([each.shape for each in (x, cont, *more)])
        (weight, bias, *others), streams = self.blobs, x.shape[1]
        driven = F.linear(x.reshape(len(x), streams, -1), weight, bias)
        if len(more) > self.exposed:
            driven = driven + F.linear(more[0].reshape(streams, -1), others.pop(0))
        given = torch.cat(more[-self.exposed :]) if self.exposed else self._kept_state(streams)
        state, hidden = list(given.detach().clone()), []
        for gates, continues in zip(driven, cont.detach()[..., None], strict=True):
            state = self.step(
                widen(gates + F.linear(state[0] * continues, others[0])), continues, state
            )
            hidden.append(state[0])
        last = torch.stack(state).detach()
        if not self.exposed and not is_exporting():
            self.state.copy_(last)
        return self.output(torch.stack(hidden)), *last.split(1)[: self.exposed]

    def _kept_state(self, streams: int) -> Tensor:
        shape = self.states, streams, self.width
        if is_exporting():  # a graph keeps nothing between runs
            return self.state.new_zeros(shape)
        if self.state.shape != shape:
            self.state = self.state.new_zeros(shape)
        return self.state

    def _check(self, shapes: list[Shape] | tuple[Shape, ...]) -> None:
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


def _lstm_cell(cell: Tensor, gates: Tensor, cont: Tensor) -> tuple[Tensor, Tensor]:
    """The new c and h. Caffe's gates are i, f, o, g, where torch's are i, f, g, o."""
    i, f, o, g = gates.chunk(4, -1)
    cell = cont * f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return cell, o.sigmoid() * cell.tanh()


@register_layer("LSTM")
class LSTM(Recurrent):
    bottoms, tops = (2, 5), (1, 3)
    gates, states = 4, 2

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        cell, hidden = _lstm_cell(state[1], gates, cont)
        return [hidden, cell]


@register_layer("RNN")
class RNN(Recurrent):
    """h = tanh(W x + b + U h); the output is tanh(V h + c)."""

    bottoms, tops = (2, 4), (1, 2)
    gates = states = 1

    def setup(self, *shapes: Shape) -> None:
        super().setup(*shapes)
        options = self.param.recurrent_param
        self.add_blob("output_weight", (self.width, self.width), options.weight_filler)
        self.add_blob("output_bias", (self.width,), options.bias_filler)

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [gates.tanh()]

    def output(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, *self.blobs[-2:]).tanh()


@register_layer("LSTMUnit")
class LSTMUnit(Layer):
    """One step: c (1, N, D), gates (1, N, 4D) and `cont` (1, N) give the new c and h."""

    bottoms, tops = (3, 3), (2, 2)

    def forward(self, cell: Tensor, gates: Tensor, cont: Tensor) -> tuple[Tensor, Tensor]:
        fits = cell.ndim == 3 and cont.shape == cell.shape[:2]
        if not fits or gates.shape != (*cont.shape, 4 * cell.shape[2]):
            shapes = ", ".join(describe(each.shape) for each in (cell, gates, cont))
            raise self.error(f"its bottoms are {shapes}, not 1 x N x D, 1 x N x 4D and 1 x N")
        return _lstm_cell(cell, widen(gates), cont.detach()[..., None])
