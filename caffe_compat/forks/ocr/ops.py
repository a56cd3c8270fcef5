"""The maths of DenseBlock."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.tensors import widen


class DenseSteps(nn.Module):
    """Each step appends `growth` channels: batch norm, ReLU and a true 3 x 3 convolution of all."""

    def __init__(self, channels: int, steps: int, growth: int, momentum: float = 0.1) -> None:
        super().__init__()
        self.steps, self.momentum = steps, momentum
        for i in range(steps):
            shape = (1, channels + i * growth, 1, 1)
            kernel = nn.init.kaiming_normal_(torch.empty(growth, shape[1], 3, 3))
            self.register_parameter(f"kernel{i}", nn.Parameter(kernel))
            self.register_parameter(f"scale{i}", nn.Parameter(torch.ones(shape)))
            self.register_parameter(f"shift{i}", nn.Parameter(torch.zeros(shape)))
            self.register_buffer(f"mean{i}", torch.zeros(shape))
            self.register_buffer(f"variance{i}", torch.ones(shape))
        self.register_buffer("factor", torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        for i in range(self.steps):
            names = "mean", "variance", "scale", "shift"
            mean, variance, scale, shift = (widen(getattr(self, f"{n}{i}")).view(-1) for n in names)
            y = F.batch_norm(widen(x), mean, variance, scale, shift, self.training, self.momentum)
            y = F.conv2d(y.relu(), getattr(self, f"kernel{i}").flip(2, 3), padding=1)
            x = torch.cat([x, y], 1)
        return x
