"""pycaffe's Net."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partialmethod
from numbers import Integral
from os import fsdecode
from typing import Any, Self

import numpy as np

from ..errors import CaffeError
from ..files import StrPath
from ..graph.weights import write_model
from ..layers.data import MemoryData
from ..load import load_net, load_weights
from ..proto.binary import StoredBlob
from ..proto.forks import choosing
from ..proto.schema import NetParameter
from ..proto.weights import caffemodel
from ..proto.weights.files import read_weights
from ..proto.weights.stored import Weights
from . import notebook, session
from .blobs import read_only
from .layer import LayerView
from .nccl import NCCL
from .passes import Passes
from .vectors import BlobVec, DtypeVec, IntVec, LayerVec, StringVec

Arrays = dict[str, np.ndarray]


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
        if not isinstance(phase, Integral):
            weights, phase, level = phase, level, 0
        session.ensure_log()
        files = [fsdecode(weights)] if weights else []
        state = int(phase), level, stages or ()
        with choosing(fork):
            net = load_net(fsdecode(network_file), files, *state, session.stream(), keeps_tops=True)
        self._show(Passes(net))

    @classmethod
    def _over(cls, passes: Passes) -> "Net":
        net = cls.__new__(cls)
        net._show(passes)
        return net

    def _show(self, passes: Passes) -> None:
        self._passes, self._store, self._net = passes, passes.store, (net := passes.net)
        names = dict(zip(passes.store.blobs, net.names, strict=True))
        self._blobs, self._blob_names = BlobVec(names), StringVec(names.values())
        self._ids = {blob: index for index, blob in enumerate(names)}
        self._inputs, self._outputs = (self._ids_of(x.values()) for x in (net.inputs, net.outputs))
        self._blob_loss_weights = DtypeVec([0.0] * len(names))
        for value, weight in net.loss_weights.items():
            self._blob_loss_weights[self._ids[passes.store.blobs[value]]] = weight
        self._layer_names = StringVec(layer.name for layer in net.sequence)

        self.name, self.inputs, self.outputs = net.name, list(net.inputs), list(net.outputs)
        self.blobs, self.blob_loss_weights = (
            OrderedDict[str, Any](zip(self._blob_names, each, strict=True))
            for each in (self._blobs, self._blob_loss_weights)
        )
        self.layers = LayerVec(LayerView(x, BlobVec(passes.store.params[x])) for x in net.sequence)
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict((name, x.blobs) for name, x in self.layer_dict.items() if x.blobs)
        self.bottom_names, self.top_names = (
            OrderedDict((x.layer.name, [net.names[v] for v in getattr(x, side)]) for x in net.nodes)
            for side in ("bottoms", "tops")
        )

    def _ids_of(self, values: Iterable[int]) -> IntVec:
        return IntVec(self._ids[self._store.blobs[value]] for value in values)

    def _bottom_ids(self, index: int) -> IntVec:
        return self._ids_of(self._net.nodes[index].bottoms)

    def _top_ids(self, index: int) -> IntVec:
        return self._ids_of(self._net.nodes[index].tops)

    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Any,
    ) -> Arrays:
        """Run from layer `start` to `end`, inclusive. The results are live views, like `.data`."""
        self._assign(inputs, self.inputs, "data")
        self._passes.forward(self._index(start, 0), self._index(end, len(self.layers) - 1))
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

    def _forward(self, start: int, end: int) -> float:
        self._passes.forward(start, end)
        return self._passes.loss(start, end).item()

    def _backward(self, start: int, end: int) -> None:
        self._passes.backward(start, end)

    def _index(self, name: str | None, default: int) -> int:
        if name is not None and name not in self._layer_names:
            raise CaffeError(f'{self._net.origin}: there is no layer "{name}"')
        return default if name is None else self._layer_names.index(name)

    def _assign(self, arrays: Arrays, names: list[str], part: str) -> None:
        if arrays and arrays.keys() != set(names):
            raise CaffeError(f"give all of {', '.join(names)} or none, not {', '.join(arrays)}")
        for name, array in arrays.items():
            if np.shape(array)[:1] != (size := self.blobs[name].shape[:1]):
                raise CaffeError(
                    f'"{name}" takes batches of {size[0]}; reshape it for {len(array)}'
                )
            self.blobs[name].assign(part, array)

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Any) -> Arrays:
        """Forward any number of items, a batch at a time."""
        results = [_copied(self.forward(blobs, **batch)) for batch in self._batches(inputs)]
        return _gathered(inputs, results)

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: Any
    ) -> tuple[Arrays, Arrays]:
        """The same, with a backward pass from any diffs of outputs that are given too."""
        results, gradients = [], []
        for batch in self._batches(arrays):
            inputs = {name: batch[name] for name in self.inputs if name in batch}
            tops = {name: batch[name] for name in self.outputs if name in batch}
            results.append(_copied(self.forward(blobs, **inputs)))
            gradients.append(_copied(self.backward(diffs, **tops)))
        return _gathered(arrays, results), _gathered(arrays, gradients)

    def _batches(self, arrays: Arrays) -> Iterator[dict[str, Any]]:
        """The last is padded with zeros."""
        size = next(iter(self.blobs.values())).num
        for start in range(0, len(next(iter(arrays.values()))), size):
            yield {name: _padded(x[start : start + size], size) for name, x in arrays.items()}

    def reshape(self) -> None:
        self._store.reshape_pending = True
        if any(layer.type == "Python" for layer in self.layers):  # whose code expects the call now
            self._store.reshape()

    def copy_from(self, path: StrPath) -> None:
        with self._store.changing_weights():
            load_weights([self._net], [read_weights(fsdecode(path))])

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """From now on, layers have the data of their namesakes in `other`, but not the diffs."""
        for net in self, other:
            net._passes.engine()  # which lays their weights out alike
        self._store.share_with(other._store)

    def save(self, path: StrPath) -> None:
        """With its blobs as they now are, even if they have been reshaped or added to."""
        stored = ([StoredBlob.of(read_only(blob)) for blob in layer.blobs] for layer in self.layers)
        layers = zip((layer.param for layer in self._net.sequence), stored, strict=True)
        path = fsdecode(path)
        caffemodel.write(path, Weights.of(NetParameter(name=self._net.name), layers, path))

    def save_hdf5(self, path: StrPath) -> None:
        owners = {id(x.blob): x.users[0] for x in self._net.learnables}
        params = {key: self._store.params[layer][i] for key, (layer, i) in owners.items()}
        write_model(fsdecode(path), self._net, lambda blob: read_only(params[id(blob)]), hdf5=True)

    def clear_param_diffs(self) -> None:
        for weight in self._store.weights:
            weight.change_diff(lambda diff: diff.zero_())

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        if not isinstance(first := self._net.sequence[0], MemoryData):
            raise first.error("set_input_arrays needs the first layer to be MemoryData")
        first.set_arrays(data, labels)

    _set_input_arrays = set_input_arrays

    def _add_callback(self, event: str, callback: Callable[[int], object] | NCCL) -> None:
        if not isinstance(callback, NCCL):  # which sums all the gradients after the last layer
            self._passes.callbacks.setdefault(event, []).append(callback)

    before_forward = partialmethod(_add_callback, "before_forward")
    after_forward = partialmethod(_add_callback, "after_forward")
    before_backward = partialmethod(_add_callback, "before_backward")
    after_backward = partialmethod(_add_callback, "after_backward")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A net with the same values, which shares nothing and has no callbacks."""
        twin, stream = object.__new__(type(self)), self._net.noise.stream
        twin._show(Passes(copy.deepcopy(self._net, {id(stream): stream})))
        twin._store.copy(self._store)
        added = {name: value for name, value in vars(self).items() if name not in vars(twin)}
        vars(twin).update(copy.deepcopy(added, memo))
        return twin

    def __repr__(self) -> str:
        return notebook.net_text(self._store)

    def _repr_svg_(self) -> str | None:
        return notebook.net_picture(self._store)


def _padded(items: np.ndarray, size: int) -> np.ndarray:
    return np.pad(items, [(0, size - len(items))] + [(0, 0)] * (np.ndim(items) - 1))


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def _gathered(given: Arrays, results: list[Arrays]) -> Arrays:
    """The results of all the batches as one, less those for the padding."""
    count = len(next(iter(given.values())))
    return {name: np.concatenate([each[name] for each in results])[:count] for name in results[0]}
