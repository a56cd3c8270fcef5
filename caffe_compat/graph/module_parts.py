"""The submodules of the module that `to_torch` gives, and what they keep of Caffe's layers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules.module import _has_any_global_hook

from ..layers.base import Layer
from ..layers.neuron import Dropout
from ..layers.normalization import BatchNorm
from ..layers.op import Op
from ..ops import normalization
from ..ops.arithmetic import scaled
from ..proto.weights.keyed import JOINED
from ..rng.noise import Noise, SeededDropout
from .graph import Graph, Node
from .torch_form import held_by, is_stock_norm


class Blobs(Sequence[Tensor]):
    """A module's tensors in Caffe's order. It follows them when the module is moved or loaded."""

    def __init__(self, module: nn.Module, paths: Sequence[str]) -> None:
        # The module's own tables of tensors. Holding the module would keep it alive in a cycle.
        self._places: list[tuple[Any, str]] = []
        for owner, _, name in (path.rpartition(".") for path in paths):
            holder = module.get_submodule(owner)
            table = holder._parameters if name in holder._parameters else holder._buffers
            self._places.append((table, name))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return [table[name] for table, name in self._places][index]

    def __repr__(self) -> str:
        return repr(list(self))


class Averages(Blobs):
    """A BatchNorm's blobs. torch keeps finished averages, so the third, which divides them, is 1.

    A user who indexes it may write to that blob. So it then adds itself to `lent`, the list of
    those that the net calls `settle` on before each use.
    """

    def __init__(self, module: nn.Module, place: int, lent: list["Averages"]) -> None:
        super().__init__(module, ["running_mean", "running_var"])
        self.factor, self._place, self._lent = torch.ones(1), place, lent
        self._buffers: dict[str, Any] = module._buffers
        self._places.append(({"factor": self.factor}, "factor"))

    def __getitem__(self, index: Any) -> Any:
        if not any(each is self for each in self._lent):
            self._lent.append(self)
        return super().__getitem__(index)

    def settle(self, net: Graph) -> None:
        """Take in what was written to the third blob: a divisor, and so a number of batches."""
        if is_compiling():
            torch._assert_async(self.factor == 1, "call train() or eval() after writing to blobs")
        elif self.factor != 1:
            layer = net.sequence[self._place]
            assert isinstance(layer, BatchNorm)
            for name, value in layer.finished_averages(*self).items():
                self._buffers[name].copy_(value)
            self.factor.fill_(1)


class JoinedScale(nn.Module):
    """Stands for a Scale whose `weight` and `bias` the batch norm before it holds and applies."""

    host: Any
    weight: Tensor
    bias: Tensor

    def __init__(self, host: nn.Module, host_key: str) -> None:
        super().__init__()
        vars(self).update(host=host, blobs=Blobs(host, ["weight", "bias"]))
        # Empty: its key in a state dict says where this layer's weights are.
        self.register_buffer(JOINED + host_key, torch.empty(0))

    def __getattr__(self, name: str) -> Any:
        host = vars(self).get("host")
        return getattr(host, name) if host and name in _AFFINE else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _AFFINE and self.host:
            setattr(self.host, name, value)
        else:
            super().__setattr__(name, value)

    def separate(self) -> None:
        """Take the weights back from the batch norm, and apply them here."""
        host, self.host = self.host, None
        if host:
            self.weight, self.bias = host.weight, host.bias
            for name, value in ("weight", None), ("bias", None), ("affine", False):
                setattr(host, name, value)
            self._buffers.clear()
            self.blobs = Blobs(self, _AFFINE)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.host is not None else scaled(x, self.weight, self.bias)


_AFFINE = "weight", "bias"


class Layers(nn.ModuleDict):
    """When a joined Scale is replaced, its batch norm stops doing its work."""

    def add_module(self, name: str, module: nn.Module | None) -> None:
        self._displace(name, module)
        super().add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        self._displace(name, value)
        super().__setattr__(name, value)

    def _displace(self, name: str, new: object) -> None:
        old = vars(self).get("_modules", {}).get(name)
        if isinstance(old, JoinedScale) and new is not old:
            old.separate()


def is_ours(module: nn.Module) -> bool:
    """False for one that a user has put in a layer's place."""
    return isinstance(module, Layer) or hasattr(module, "blobs")


def is_watched(module: nn.Module) -> bool:
    """Whether a user's code sees what goes into a layer, or comes out of it."""
    forward = module._forward_hooks or module._forward_pre_hooks
    backward = module._backward_hooks or module._backward_pre_hooks
    return bool(forward or backward or _has_any_global_hook()) or not is_ours(module)


def is_idle(scale: nn.Module) -> bool:
    """Whether what stands in a joined Scale's place need not be called."""
    return isinstance(scale, JoinedScale) and scale.host is not None and not is_watched(scale)


def submodules(
    node: Node, keys: Sequence[str], lent: list[Averages]
) -> Iterator[tuple[str, nn.Module]]:
    """A node's submodule, and then any Scale that it has taken in, each with its key."""
    layer, op = node.layer, node.operation
    held = held_by(node) if isinstance(op, Op) else []
    # A module cannot hold a view, so a layer that shares a blob of another shape runs as it is.
    if not isinstance(op, Op) or any(x.is_parameter and x.value is not x.blob for x in held):
        yield keys[0], layer
        return
    if isinstance(layer, Dropout) and layer.context.noise.stream.chosen:
        noise = Noise(layer.context.noise.stream)
        index = layer.context.index
        module: nn.Module = SeededDropout(layer.ratio, layer.scale_train, noise, index)
    else:
        module = op.module({each.attribute: each.value for each in held})
    blobs = [each.attribute for each in held[: sum(len(x.blob_specs) for x in node.layers)]]
    for each in (each for each in held if not each.is_parameter):
        owner, _, name = each.attribute.rpartition(".")  # a state dict has the blobs, and no more
        holder = module.get_submodule(owner)
        holder.register_buffer(name, holder.get_buffer(name), persistent=each.attribute in blobs)
    module.train(layer.op_training)
    if layer.has_modes and layer.mode_is_fixed:
        vars(module)["train"] = partial(_stay, module)
    if is_stock_norm(node):
        choose_averaging(module)
        vars(module)["blobs"] = Averages(module, layer.context.index, lent)
    elif not is_ours(module):
        vars(module)["blobs"] = Blobs(module, blobs)
    yield keys[0], module
    if is_stock_norm(node) and len(keys) > 1:
        yield keys[1], JoinedScale(module, keys[0])


def _stay(module: nn.Module, mode: bool = True) -> nn.Module:
    """The `train` of a module whose mode the prototxt states."""
    return module


def choose_averaging(norm: Any) -> None:
    """Give a batch norm torch's own class, unless its statistics would then lag behind Caffe's."""
    is_frozen = "train" in vars(norm) and not norm.training
    is_settled = (1 - norm.momentum) ** int(norm.num_batches_tracked) < 1e-3
    norm.__class__ = getattr(nn if is_frozen or is_settled else normalization, type(norm).__name__)
