"""All of a net's blobs in one flat buffer, so that an update or a norm is a single operation."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..graph.net import Net
from .edits import Edits
from .engine import Engine

BLOCK = 1024


class Arena:
    """Weights, gradients and history, each as rows of BLOCK values. A row belongs to one blob.

    The net's blobs become views of `weights`, and their `.grad` views of `gradients`.
    """

    def __init__(self, net: Net, engine: Engine, history_slots: int = 0) -> None:
        self._channels_last, device = engine.tuned, engine.device
        self._starts: dict[int, int] = {}
        self._shared = {id(each.blob) for each in net.learnables if len(each.users) > 1}
        multipliers: list[tuple[float, float]] = []
        for learnable in net.learnables:
            self._starts[id(learnable.blob)] = len(multipliers) * BLOCK
            rows = math.ceil(learnable.blob.numel() / BLOCK)
            multipliers += [(learnable.lr_mult, learnable.decay_mult)] * rows
        self.multipliers = torch.tensor(multipliers, dtype=torch.float32, device=device).view(-1, 2)
        self.weights = torch.zeros(len(multipliers), BLOCK, device=device)
        self.gradients = torch.zeros_like(self.weights)
        self.history = [torch.zeros_like(self.weights) for _ in range(history_slots)]
        self.edits = Edits()
        for learnable in net.learnables:
            self.edits.attach(blob := learnable.blob)
            blob.data = self.view(self.weights, blob).copy_(blob.detach())
            if blob.requires_grad:
                blob.grad = self.view(self.gradients, blob)
        # The update writes a 16-bit copy too, which saves casting every weight in every step.
        halved = engine.kernels and engine.dtype != torch.float32
        self.shadow = self.weights.to(engine.dtype) if halved else None
        # If set, a fused layer passes this the whole gradient of a blob, instead of adding it.
        self.consumer: Callable[[Tensor, Tensor], None] | None = None

    def is_shared(self, blob: Tensor) -> bool:
        return id(blob) in self._shared

    def rows(self, blob: Tensor) -> slice:
        first = self._starts[id(blob)] // BLOCK
        return slice(first, first + math.ceil(blob.numel() / BLOCK))

    def view(self, flat: Tensor, blob: Tensor) -> Tensor:
        """The part of a buffer laid out like `weights` that belongs to a blob.

        It reads only the blob's shape, since the thread that writes snapshots calls it. Two threads
        that apply operators to one parameter can deadlock, on autograd's lock and the GIL.
        """
        start = self._starts[id(blob)]
        values = flat.view(-1)[start : start + blob.numel()]
        if blob.ndim == 4 and self._channels_last:
            count, channels, height, width = blob.shape
            return values.view(count, height, width, channels).movedim(-1, 1)
        return values.view(blob.shape)

    def shadow_of(self, blob: Tensor) -> Tensor | None:
        if self.shadow is None or id(blob) not in self._starts:
            return None
        return self.view(self.shadow, blob)

    def refresh(self) -> None:
        """Call after changing the weights other than by an update."""
        self.edits.count += 1
        if self.shadow is not None:
            self.shadow.copy_(self.weights)

    def frozen(self, flat: Tensor) -> Callable[[Tensor], np.ndarray]:
        """Copy a buffer to the host now, for another thread to read blob by blob."""
        copy = torch.empty(flat.shape, pin_memory=flat.is_cuda).copy_(flat)
        return lambda blob: self.view(copy, blob).numpy()
