"""Pooling where Caffe's windows are not torch's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Pair = tuple[int, int]


class Pool2d(nn.Module):
    """Caffe's windows, which may have wide pads or, at the end, lie wholly outside the input."""

    def __init__(self, kernel: Pair, stride: Pair, pad: Pair = (0, 0), ceil: bool = True) -> None:
        super().__init__()
        self.kernel, self.stride, self.pad, self.ceil = kernel, stride, pad, ceil

    def padded(self, x: Tensor, value: float) -> Tensor:
        """x with just the margins that its windows cover."""
        margins: list[int] = []
        for size, k, s, pad in zip(x.shape[2:], self.kernel, self.stride, self.pad, strict=True):
            last_start = (size + 2 * pad - k + (s - 1) * self.ceil) // s * s
            if any(self.pad) and last_start >= size + pad:
                last_start -= s
            margins = [pad, max(last_start + k - pad - size, 0), *margins]
        return F.pad(x, margins, value=value)


class MaxPool(Pool2d):
    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(self.padded(x, torch.finfo(x.dtype).min), self.kernel, self.stride)


class MaxPoolWithMask(Pool2d):
    """Gives the maxima, and the place of each as row * width + column."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        padded, (height, width) = self.padded(x, torch.finfo(x.dtype).min), x.shape[2:]
        y, chosen = F.max_pool2d(padded, self.kernel, self.stride, return_indices=True)
        places = torch.arange(height * width, device=x.device).view(1, 1, height, width)
        return y, self.padded(places, -1).flatten()[chosen].float()


class AveragePool(Pool2d):
    """A window's divisor counts the declared pad, but not what lies beyond it."""

    def forward(self, x: Tensor) -> Tensor:
        sums = F.avg_pool2d(self.padded(x, 0), self.kernel, self.stride, divisor_override=1)
        lengths = []
        for i, (k, s, pad) in enumerate(zip(self.kernel, self.stride, self.pad, strict=True), 2):
            starts = torch.arange(sums.shape[i], device=x.device) * s
            lengths.append((x.shape[i] + 2 * pad - starts).clamp(max=k))
        return sums / torch.outer(*lengths)


class StochasticPool(Pool2d):
    """In training, picks a cell with probability x / sum(x). Otherwise gives the expectation."""

    def forward(self, x: Tensor) -> Tensor:
        rows = self.padded(x, 0).unfold(2, self.kernel[0], self.stride[0])
        cells = rows.unfold(3, self.kernel[1], self.stride[1]).flatten(4)
        total = cells.sum(4, keepdim=True)
        if self.training:
            reached = cells.cumsum(4) >= total * torch.rand_like(total)
            return cells.gather(4, reached.byte().argmax(4, keepdim=True)).squeeze(4)
        return torch.where(total > 0, cells.square() / total.where(total > 0, 1), 0).sum(4)


class Binned(nn.Module):
    """Pools an input of any size into bins x bins."""

    def __init__(self, pool: type[Pool2d], bins: int = 1) -> None:
        super().__init__()
        self.pool, self.bins = pool, bins

    def forward(self, x: Tensor) -> Tensor:
        (height, width), bins = x.shape[2:], self.bins
        kernel = -(-height // bins), -(-width // bins)
        pad = (-height % bins + 1) // 2, (-width % bins + 1) // 2
        return self.pool(kernel, kernel, pad).train(self.training)(x)


class SpatialPyramid(nn.Module):
    """Pools into 1, 2 x 2, 4 x 4, ... bins, and joins the flattened results."""

    def __init__(self, pool: type[Pool2d], height: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(Binned(pool, 2**level) for level in range(height))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([level(x).flatten(1) for level in self.levels], 1)
