"""A net's blobs: those that flow between its layers, and those that they learn."""

import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ..engine.edits import edits_of
from ..graph.parameters import Learnable
from ..layers.blob import Blob
from ..layers.python import Python
from ..proto.binary import Shape
from .mirror import Mirror, Resident


class Activation(Blob):
    """A top. In-place layers replace its data, and in backward its diff."""

    def __init__(self, shape: Shape, loss_weight: float, before_use: Callable[[], None]) -> None:
        self.values, self.gradient = Mirror(), Mirror(fill=loss_weight)
        self._before_use = weakref.WeakMethod(before_use)  # a blob does not keep its net alive
        super().reshape(*shape)

    def _memories(self) -> tuple[Mirror, Mirror]:
        return self.values, self.gradient

    @property
    def shape(self) -> Shape:
        if before_use := self._before_use():
            before_use()
        return self._shape

    def reshape(self, *shape: int) -> None:
        if shape != self.shape:
            self.values.resolve()
            self.resize(shape)

    def resize(self, shape: Shape) -> None:
        """As `reshape`, but values that are yet to be worked out stay so."""
        if shape != self._shape:
            self.values.settle()
            super().reshape(*shape)
            self.values.maker = None

    def fit(self, shape: Shape) -> None:
        """Take the shape of a pass's result."""
        if shape != self._shape:
            super().reshape(*shape)

    def assign(self, part: str, array: np.ndarray) -> None:
        """As writing all of `data` or `diff`, without first reading it."""
        values = np.empty(self.shape, np.float32)
        values[...] = array
        (self.values if part == "data" else self.gradient).set(torch.from_numpy(values))

    def data_on(self, device: torch.device) -> Tensor:
        return self.values.get(self._shape, device)

    def diff_on(self, device: torch.device) -> Tensor:
        return self.gradient.get(self._shape, device)


class Weight:
    """A learned blob of one net. Nets that share it have one `values`, and each its own `gradient`.

    `values` has the tensor of whichever of them changed it last. Before it computes, a net calls
    `fetch`, which makes its own tensor a view of that one or, within a solver's arena, a copy.
    """

    def __init__(self, learnable: Learnable, in_arena: Tensor | None) -> None:
        """`in_arena` is its gradient, if a solver updates it."""
        self.learnable, self.tensor = learnable, learnable.blob.data
        self.values = Resident(self.tensor)
        self.gradient = Mirror() if in_arena is None else Resident(in_arena)
        self.gradient.reserve(self.tensor.numel())
        self._in_arena, self._version = in_arena, self.values.version
        # Whether a forward pass may change it, as it does statistics that are being gathered.
        is_statistic = not isinstance(learnable.blob, nn.Parameter)
        self.is_volatile = any(
            isinstance(x, Python) or (is_statistic and not getattr(x, "use_global_stats", False))
            for x, _ in learnable.users
        )

    @property
    def is_current(self) -> bool:
        """Whether `fetch` has nothing to do."""
        values = self.values
        return not (values.lent or self.gradient.lent) and self._version is values.version

    def fetch(self) -> bool:
        """Returns whether its values have changed."""
        self.values.settle()
        self.gradient.settle()
        if self._version is self.values.version:
            return False
        own, latest, self._version = self.tensor, self.values.tensor, self.values.version
        if self._in_arena is None and (own.shape, own.device) == (latest.shape, latest.device):
            self.tensor = self.learnable.blob.data = latest
        elif own.data_ptr() != latest.data_ptr():
            own.copy_(latest.reshape(own.shape))
        edits_of(self.learnable.blob).count += 1
        return True

    def publish(self) -> None:
        """Call after the net or its solver has changed the tensors."""
        self.values.set(self.tensor)
        self._version = self.values.version
        if self._in_arena is not None:
            self.gradient.set(self._in_arena)

    def moved(self) -> None:
        """Call after the net has been placed on a device."""
        self.tensor = self.learnable.blob.data
        self.publish()

    def share(self, other: "Weight") -> None:
        if self.values is other.values:
            return
        if self._in_arena is not None:  # nets that shared the old values must not see the new
            self.values.settle()
            self.values.set(self.values.tensor.clone())
        self.values = other.values

    def change_diff(self, change: Callable[[Tensor], Tensor]) -> None:
        """`change` works in place."""
        self.gradient.set(change(self.gradient.get(self.tensor.shape, self.tensor.device)))


class Param(Blob):
    """A Weight as one layer has it. Reshaping it changes what is saved, not what the layer does."""

    def __init__(self, weight: Weight, shape: Shape, touched: set[Weight]) -> None:
        """`touched` gains the weight whenever the program may write to it."""
        self.weight, self._shape, self._touched = weight, shape, touched

    def _memories(self) -> tuple[Mirror, Mirror]:
        self._touched.add(self.weight)
        return self.weight.values, self.weight.gradient


def read_only(blob: Blob) -> np.ndarray:
    """Its data, if possible without a copy that would then have to be watched."""
    if isinstance(blob, Param) and blob.shape == blob.weight.tensor.shape:
        weight = blob.weight
        if weight.is_current:
            return weight.tensor.cpu().numpy()
    return np.asarray(blob.data)
