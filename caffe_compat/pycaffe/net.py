"""pycaffe's Net."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import CaffeError
from ..files import StrPath
from ..graph.weights import write_model
from ..layers.base import Layer
from ..layers.data import MemoryData
from ..layers.python import Python
from ..load import load_net, load_weights
from ..proto.forks import choosing
from ..proto.weights.files import read_weights
from . import session
from .blobs import Param
from .mirror import Mirror
from .passes import Passes

Arrays = dict[str, np.ndarray]


class LayerView:
    """A layer's type and blobs and, of a Python layer, its own attributes."""

    def __init__(self, layer: Layer) -> None:
        self.type: str = layer.param.type
        self.blobs = [Param(layer, index) for index in range(len(layer.blob_specs))]
        self._code = layer.code if isinstance(layer, Python) else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._code, name)


class Net:
    """Also takes the older order, `Net(prototxt, weights, phase)`."""

    def __init__(
        self,
        network_file: StrPath,
        phase: Any,
        level: int = 0,
        stages: Sequence[str] | None = None,
        weights: StrPath | None = None,
        *,
        fork: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(phase, int):
            weights, phase, level = phase, level, 0
        session.ensure_log()
        files = [weights] if weights else []
        state = phase, level, stages or ()
        with choosing(fork):
            net = load_net(network_file, files, *state, session.stream, keeps_tops=True)
        self._show(Passes(net))

    @classmethod
    def _over(cls, passes: Passes) -> "Net":
        net = cls.__new__(cls)
        net._show(passes)
        return net

    def _show(self, passes: Passes) -> None:
        self._passes, self._net = passes, (net := passes.net)
        self.name, self.blobs = net.name, OrderedDict(passes.blobs)
        self.inputs, self.outputs = list(net.inputs), list(net.outputs)
        self.layers = list(map(LayerView, net.sequence))
        self._layer_names, self._blob_names = [each.name for each in net.sequence], list(self.blobs)
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict((name, x.blobs) for name, x in self.layer_dict.items() if x.blobs)
        self.blob_loss_weights = OrderedDict(
            (n, float(b.loss_weight)) for n, b in self.blobs.items()
        )
        self.bottom_names, self.top_names = (
            OrderedDict((x.layer.name, [net.names[v] for v in getattr(x, side)]) for x in net.nodes)
            for side in ("bottoms", "tops")
        )

    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Any,
    ) -> Arrays:
        """Run from layer `start` to `end`, inclusive. The results are live views, like `.data`."""
        self._assign(inputs, self.inputs, "data")
        self._forward(self._index(start, 0), self._index(end, len(self.layers) - 1))
        names = self.outputs if end is None else self.top_names[end]
        return {name: self.blobs[name].data for name in [*names, *(blobs or ())]}

    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **given: Any,
    ) -> Arrays:
        """Run back from layer `start` to `end`, inclusive, adding to the parameters' diffs."""
        self._assign(given, self.outputs, "diff")
        self._backward(self._index(start, len(self.layers) - 1), self._index(end, 0))
        names = self.inputs if end is None else self.bottom_names[end]
        return {name: self.blobs[name].diff for name in [*names, *(diffs or ())]}

    def _forward(self, start: int, end: int) -> None:
        with Mirror.computing():
            self._passes.forward(start, end)

    def _backward(self, start: int, end: int) -> None:
        with Mirror.computing():
            self._passes.backward(start, end)

    def _index(self, name: str | None, default: int) -> int:
        if name is not None and name not in self._layer_names:
            raise CaffeError(f'{self._net.origin}: there is no layer "{name}"')
        return default if name is None else self._layer_names.index(name)

    def _assign(self, arrays: Arrays, names: list[str], part: str) -> None:
        if arrays and arrays.keys() != set(names):
            raise CaffeError(f"give all of {', '.join(names)} or none, not {', '.join(arrays)}")
        for name, array in arrays.items():
            if np.shape(array)[:1] != (size := self.blobs[name].size[:1]):
                raise CaffeError(
                    f'"{name}" takes batches of {size[0]}; reshape it for {len(array)}'
                )
            self.blobs[name].mirrors()[part == "diff"].array()[...] = array

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Any) -> Arrays:
        """Forward any number of items, a batch at a time."""
        return _gathered(inputs, (self.forward(blobs, **batch) for batch in self._batches(inputs)))

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: Any
    ) -> tuple[Arrays, Arrays]:
        """The same, with a backward pass from any diffs of outputs that are given too."""
        results, gradients = [], []
        for batch in self._batches(arrays):
            inputs, tops = (
                {k: batch[k] for k in names if k in batch} for names in (self.inputs, self.outputs)
            )
            results.append(_copied(self.forward(blobs, **inputs)))
            gradients.append(_copied(self.backward(diffs, **tops)))
        return _gathered(arrays, iter(results)), _gathered(arrays, iter(gradients))

    def _batches(self, arrays: Arrays) -> Iterator[dict[str, Any]]:
        """The last is padded with zeros."""
        size = next(iter(self.blobs.values())).num
        for start in range(0, len(next(iter(arrays.values()))), size):
            parts = {
                name: np.asarray(array[start : start + size]) for name, array in arrays.items()
            }
            yield {
                n: np.pad(a, [(0, size - len(a))] + [(0, 0)] * (a.ndim - 1))
                for n, a in parts.items()
            }

    def reshape(self) -> None:
        self._passes.reshape_pending = True

    def copy_from(self, path: StrPath) -> None:
        with Mirror.computing():
            load_weights([self._net], [read_weights(path)])

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        with Mirror.computing():
            self._passes.share_with(other._passes)

    def save(self, path: StrPath, hdf5: bool = False) -> None:
        with Mirror.computing():
            write_model(path, self._net, _to_numpy, hdf5=hdf5)

    save_hdf5 = partialmethod(save, hdf5=True)

    def clear_param_diffs(self) -> None:
        with Mirror.computing():
            self._net.zero_grad(set_to_none=False)

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        if not isinstance(first := self._net.sequence[0], MemoryData):
            raise first.error("set_input_arrays needs the first layer to be MemoryData")
        first.set_arrays(data, labels)

    def _add_callback(self, event: str, callback: Callable[[int], object]) -> None:
        self._passes.callbacks.setdefault(event, []).append(callback)

    before_forward = partialmethod(_add_callback, "before_forward")
    after_forward = partialmethod(_add_callback, "after_forward")
    before_backward = partialmethod(_add_callback, "before_backward")
    after_backward = partialmethod(_add_callback, "after_backward")


def _to_numpy(blob: Tensor) -> np.ndarray:
    return blob.detach().to("cpu", torch.float32).numpy()


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def _gathered(given: Arrays, batches: Iterator[Arrays]) -> Arrays:
    count, results = len(next(iter(given.values()))), list(map(_copied, batches))
    return {name: np.concatenate([each[name] for each in results])[:count] for name in results[0]}
