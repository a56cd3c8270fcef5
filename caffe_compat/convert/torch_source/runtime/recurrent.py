"""Caffe's recurrent layers, which unlike torch's can start a sequence at any step."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Recurrent(nn.Module):
    """Takes x (T, N, ...), `cont` (T, N), which is 0 where a sequence begins, and any static input.

    The state carries over between calls or, with `expose_hidden`, is given last and returned too.
    No gradient passes through it.
    """

    gates = states = 1

    def __init__(
        self, inputs: int, width: int, static_inputs: int = 0, expose_hidden: bool = False
    ) -> None:
        super().__init__()
        rows, self.expose_hidden = self.gates * width, expose_hidden
        self.weight = nn.Parameter(torch.zeros(rows, inputs))
        self.bias = nn.Parameter(torch.zeros(rows))
        self.hidden_weight = nn.Parameter(torch.zeros(rows, width))
        self.static_weight = (
            nn.Parameter(torch.zeros(rows, static_inputs)) if static_inputs else None
        )
        self.state = torch.zeros(self.states, 0, width)

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def output(self, hidden: Tensor) -> Tensor:
        return hidden

    def forward(self, x: Tensor, cont: Tensor, *more: Tensor) -> Tensor | tuple[Tensor, ...]:
        steps, streams = cont.shape
        drive = F.linear(x.reshape(steps, streams, -1), self.weight, self.bias)
        if self.static_weight is not None:
            drive = drive + F.linear(more[0].reshape(streams, -1), self.static_weight)
        if self.expose_hidden:
            self.state = torch.cat(more[-self.states :]).detach()
        elif self.state.shape[1] != streams:
            self.state = x.new_zeros(self.states, streams, self.state.shape[2])
        state, history = list(self.state.to(drive)), []
        for gates, on in zip(drive, cont.detach().unsqueeze(-1), strict=True):
            state = self.step(gates + F.linear(on * state[0], self.hidden_weight), on, state)
            history.append(state[0])
        self.state, y = torch.stack(state).detach(), self.output(torch.stack(history))
        return (y, *self.state.split(1)) if self.expose_hidden else y


def lstm_unit(cell: Tensor, gates: Tensor, cont: Tensor) -> tuple[Tensor, Tensor]:
    """The new c and h. The gates are input, forget, output and candidate: not torch's order."""
    admit, keep, emit, candidate = gates.chunk(4, -1)
    cell = cont * keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return cell, emit.sigmoid() * cell.tanh()


class LSTM(Recurrent):
    gates, states = 4, 2

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        return list(reversed(lstm_unit(state[1], gates, cont)))


class RNN(Recurrent):
    """h = tanh(W x + b + U h); the output is tanh(V h + c)."""

    def __init__(
        self, inputs: int, width: int, static_inputs: int = 0, expose_hidden: bool = False
    ) -> None:
        super().__init__(inputs, width, static_inputs, expose_hidden)
        self.output_weight = nn.Parameter(torch.zeros(width, width))
        self.output_bias = nn.Parameter(torch.zeros(width))

    def step(self, gates: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [gates.tanh()]

    def output(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.output_weight, self.output_bias).tanh()
