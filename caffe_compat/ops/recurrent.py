"""Caffe's recurrent layers, which unlike torch's can start a sequence at any step."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import widen


class Recurrent(nn.Module):
    """Takes x (T, N, ...), `cont` (T, N), which is 0 where a sequence begins, and any static input.

    The state carries over between calls or, with `expose_hidden`, is given last and returned too.
    No gradient passes through it.
    """

    gates = states = 1
    state: Tensor

    def __init__(
        self,
        inputs: int,
        width: int,
        streams: int,
        static_inputs: int = 0,
        expose_hidden: bool = False,
    ) -> None:
        super().__init__()
        rows, self.expose_hidden = self.gates * width, expose_hidden
        self.weight = nn.Parameter(torch.zeros(rows, inputs))
        self.bias = nn.Parameter(torch.zeros(rows))
        static = torch.zeros(rows, static_inputs)
        self.static_weight = nn.Parameter(static) if static_inputs else None
        self.hidden_weight = nn.Parameter(torch.zeros(rows, width))
        self.register_buffer("state", torch.zeros(self.states, streams, width), persistent=False)

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The next state, h first."""
        raise NotImplementedError

    def output(self, hidden: Tensor) -> Tensor:
        return hidden

    def forward(self, x: Tensor, cont: Tensor, *more: Tensor) -> Any:
        steps, streams = x.shape[:2]
        driven = F.linear(x.reshape(steps, streams, -1), self.weight, self.bias)
        if self.static_weight is not None:
            driven = driven + F.linear(more[0].reshape(streams, -1), self.static_weight)
        if self.state.shape[1] != streams:
            self.state = self.state.new_zeros(self.states, streams, self.state.shape[2])
        first = torch.cat(more[-self.states :]) if self.expose_hidden else self.state
        state, hidden = list(first.detach().clone()), []
        for gates, on in zip(driven, cont.detach()[..., None], strict=True):
            before = (state[0] * on).to(self.hidden_weight.dtype)
            state = self.step(widen(gates + F.linear(before, self.hidden_weight)), on, state)
            hidden.append(state[0])
        y, last = self.output(torch.stack(hidden)), torch.stack(state).detach()
        if self.expose_hidden:
            return y, *last.split(1)
        self.state.copy_(last)
        return y


def lstm_cell(cell: Tensor, gates: Tensor, cont: Tensor) -> tuple[Tensor, Tensor]:
    """The new c and h. Caffe's gates are i, f, o, g, where torch's are i, f, g, o."""
    i, f, o, g = gates.chunk(4, -1)
    cell = cont * f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return cell, o.sigmoid() * cell.tanh()


def lstm_unit(cell: Tensor, gates: Tensor, cont: Tensor) -> tuple[Tensor, Tensor]:
    return lstm_cell(cell, widen(gates), cont.detach()[..., None])


class LSTM(Recurrent):
    gates, states = 4, 2

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        cell, hidden = lstm_cell(state[1], gates, cont)
        return [hidden, cell]


class RNN(Recurrent):
    """h = tanh(W x + b + U h); the output is tanh(V h + c)."""

    def __init__(
        self,
        inputs: int,
        width: int,
        streams: int,
        static_inputs: int = 0,
        expose_hidden: bool = False,
    ) -> None:
        super().__init__(inputs, width, streams, static_inputs, expose_hidden)
        self.output_weight = nn.Parameter(torch.zeros(width, width))
        self.output_bias = nn.Parameter(torch.zeros(width))

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [gates.tanh()]

    def output(self, hidden: Tensor) -> Tensor:
        hidden = hidden.to(self.output_weight.dtype)
        return F.linear(hidden, self.output_weight, self.output_bias).tanh()
