"""CTPN's LSTM."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.recurrent import lstm_cell
from ...ops.tensors import widen


class WholeSequenceLSTM(nn.Module):
    """Takes (T, N, ...) and starts from zeros. `clip` bounds the gradient of each gate."""

    def __init__(self, inputs: int, width: int, clip: float = 0) -> None:
        super().__init__()
        self.clip = clip
        self.weight = nn.Parameter(torch.zeros(4 * width, inputs))
        self.hidden_weight = nn.Parameter(torch.zeros(4 * width, width))
        self.bias = nn.Parameter(torch.zeros(4 * width))

    def forward(self, x: Tensor) -> Tensor:
        driven = widen(F.linear(x.flatten(2), self.weight, self.bias))
        cell = hidden = driven.new_zeros(x.shape[1], self.hidden_weight.shape[1])
        steps, going_on = [], driven.new_ones(())
        for inputs in driven:
            gates = inputs + F.linear(hidden, self.hidden_weight)
            if self.clip > 0 and gates.requires_grad:
                gates.register_hook(lambda gradient: gradient.clamp(-self.clip, self.clip))
            cell, hidden = lstm_cell(cell, gates, going_on)
            steps.append(hidden)
        return torch.stack(steps)
