"""The randomness that a net's layers draw on while it runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .counter import drop_threshold, random_words
from .stream import RandomStream


class Noise(nn.Module):
    """Caffe's stream on the CPU; elsewhere, a counter-based generator from the same seed.

    A `salt` tells layers apart, and the tick tells forward passes apart.
    """

    counter: Tensor

    def __init__(self, stream: RandomStream, index: int = 0) -> None:
        """`index` tells apart the nets that share a stream."""
        super().__init__()
        self.stream = stream
        seed_and_tick = torch.tensor([stream.seed ^ (index << 24), 0]).to(torch.int32)
        self.register_buffer("counter", seed_and_tick, persistent=False)

    @property
    def counted(self) -> bool:
        """Whether dropout draws from the counter rather than from Caffe's stream."""
        return not self.counter.is_cpu

    def tick(self) -> None:
        self.counter[1:].add_(1)

    def dropout_mask(self, like: Tensor, ratio: float, salt: int) -> Tensor:
        """True where an element is kept."""
        if self.counted:
            return self.words(like, salt) >= drop_threshold(ratio)
        return self.on_host(self._drawn_mask, like.numel(), ratio).view(like.shape)

    def on_host(self, work: Callable[..., Any], *args: Any) -> Any:
        """Do work on the stream. An engine that replays passes puts its own function here."""
        return work(*args)

    def _drawn_mask(self, count: int, ratio: float) -> Tensor:
        return torch.from_numpy(self.stream.dropout_mask(count, ratio))

    def uniform(self, like: Tensor, salt: int) -> Tensor:
        """Values in (0, 1), for layers that Caffe runs only on a GPU and so has no stream for."""
        return ((self.words(like, salt) >> 9) + 0.5) / 2**23 + 0.5

    def words(self, like: Tensor, salt: int) -> Tensor:
        """Uniform int32 words, numbered as a channels-last blob lies in memory."""
        shape = like.movedim(1, -1).shape if like.ndim > 1 else (like.numel(), 1)
        rows, columns = (
            torch.arange(size, dtype=torch.int32, device=like.device)
            for size in (like.numel() // max(shape[-1], 1), shape[-1])
        )
        seed, tick = self.counter
        words = random_words(seed, tick, torch.full_like(seed, salt), rows[:, None], columns)
        return words.view(shape).movedim(-1, 1) if like.ndim > 1 else words.view(like.shape)


class SeededDropout(nn.Dropout):
    """nn.Dropout that draws as Caffe would from a seed. Compiled code draws from torch instead."""

    def __init__(self, p: float, scale_train: bool, noise: Noise, salt: int) -> None:
        super().__init__(p)
        self.scale_train, self.noise, self.salt = scale_train, noise, salt

    def forward(self, x: Tensor) -> Tensor:
        if is_compiling() or not self.training:
            y = super().forward(x)
            return y if self.scale_train else y * (1 - self.p)
        self.noise.tick()
        kept = x * self.noise.dropout_mask(x, self.p, self.salt)
        return kept * (1 / (1 - self.p)) if self.scale_train else kept
