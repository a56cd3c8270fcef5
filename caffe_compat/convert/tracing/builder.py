"""A net under construction, and the registry of the operations that add to it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from torch import Tensor

from ...proto.binary import Shape, array_to_blob
from ...proto.schema import LayerParameter, Message, NetParameter

FIXED = {"lr_mult": 0, "decay_mult": 0}

_Operation = TypeVar("_Operation", bound=Callable[..., Any])

# By the name of torch's function or method. Each takes a Builder and then torch's own arguments,
# with a Blob for each tensor that comes from the input, and returns the result's Blob or Blobs.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def operation(*names: str) -> Callable[[_Operation], _Operation]:
    def register(convert: _Operation) -> _Operation:
        OPERATIONS.update(dict.fromkeys(names, convert))
        return convert

    return register


class Unsupported(Exception):
    """Its text says which use of the operation has no counterpart."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


@dataclass(frozen=True)
class Blob:
    name: str
    shape: Shape
    reshaped: "Blob | None" = None  # the blob of which this is another shape
    expanded: "Blob | None" = None  # the blob of which this is a broadcast


class Builder:
    """Every top is a new blob until `finish`."""

    def __init__(self) -> None:
        self.layers: list[Message] = []
        self.result: Any = None  # what PyTorch gave for the operation being converted
        self._stem, self._first = "", True
        self._names: set[str] = set()
        self._weights: dict[str, Sequence[Tensor]] = {}
        self._owners: dict[tuple[Tensor, int], Message] = {}

    def begin(self, name: str) -> None:
        """The next layer gets this name, and those after it the name and their type."""
        self._stem, self._first = name, True

    def add(self, kind: str, *bottoms: Blob, shape: Shape | None = None, **fields: Any) -> Blob:
        """A layer whose top has its name and, unless told otherwise, its first bottom's shape."""
        require(all(isinstance(x, Blob) for x in bottoms), "on a constant")
        name = self.new_name(self._stem if self._first else f"{self._stem}_{kind.lower()}")
        self._first, names = False, [x.name for x in bottoms]
        self.layers.append(LayerParameter(name=name, type=kind, bottom=names, top=[name], **fields))
        return Blob(name, bottoms[0].shape if shape is None else tuple(shape))

    def new_name(self, name: str) -> str:
        choices = (f"{name}_{i}" if i > 1 else name for i in count(1))
        name = next(choice for choice in choices if choice not in self._names)
        self._names.add(name)
        return name

    def hold(self, *weights: Tensor | None, owner: Tensor | None = None) -> None:
        """Give the last layer its blobs, shared with any other that has the same tensors.

        `owner` stands for them all if they were derived from it.
        """
        layer, held = self.layers[-1], [weight for weight in weights if weight is not None]
        require(all(isinstance(x, Tensor) for x in held), "with weights that depend on the input")
        self._weights[layer.name] = held
        for i, weight in enumerate(held):
            first: Any = self._owners.setdefault((weight if owner is None else owner, i), layer)
            if first is not layer and self._weights[first.name][i].shape == weight.shape:
                for user in first, layer:
                    while len(user.param) < len(self._weights[user.name]):
                        user.param.add()
                    user.param[i].name = f"{first.name}_{i}"

    def reshape(self, x: Blob, shape: Sequence[int]) -> Blob:
        """The first axis stays free, for any batch size."""
        if x.shape == tuple(shape):
            return x
        x, shape = x.reshaped or x, tuple(shape)
        if x.shape == shape:
            return x
        same_batch = shape[:1] == x.shape[:1]
        if same_batch and shape[1:] == (math.prod(x.shape[1:]),) and len(x.shape) > 2:
            top = self.add("Flatten", x)
        else:
            dims = [0 if same_batch else -1, *shape[1:]][: len(shape)]
            top = self.add("Reshape", x, reshape_param={"shape": {"dim": dims}})
        return Blob(top.name, shape, reshaped=x)

    def crop(self, x: Blob, shape: Shape, offsets: Sequence[int] = ()) -> Blob:
        """Cut the axes after the channels to this shape."""
        if x.shape == shape:
            return x
        size = {"shape": [{"dim": (1, 1, *shape[2:])}]}
        reference = self.add("DummyData", shape=(), dummy_data_param=size)
        options = {"offset": offsets} if any(offsets) else None
        return self.add("Crop", x, reference, shape=shape, crop_param=options)

    def finish(self, name: str, outputs: Sequence[Blob]) -> tuple[Message, list[str]]:
        """The net, with its blobs, and what these outputs are called in it."""
        wanted = [x.name for x in outputs]
        self._prune(wanted)
        readers = Counter([*wanted, *(bottom for x in self.layers for bottom in x.bottom)])
        for i, output in enumerate(outputs):
            if readers[output.name] > 1:  # only a blob that nothing reads is an output
                self.begin(f"{output.name}_output")
                wanted[i] = self.add("Split", output).name
        unread = [top for x in self.layers for top in x.top if not readers[top] + (top in wanted)]
        renamed = _work_in_place(self.layers, readers)
        net = NetParameter(name=name, layer=self.layers)
        if unread:
            net.layer.add(name=self.new_name("unused"), type="Silence", bottom=unread)
        for layer in net.layer:
            for weight in self._weights.get(layer.name, ()):
                layer.blobs.append(array_to_blob(weight.detach().numpy()))
        return net, [renamed.get(top, top) for top in wanted]

    def _prune(self, outputs: Sequence[str]) -> None:
        needed, kept = set(outputs), []
        for layer in reversed(self.layers):
            if layer.type == "Input" or needed.intersection(layer.top):
                needed.update(layer.bottom)
                kept.append(layer)
        self.layers = kept[::-1]


# Layers whose backward pass in Caffe survives their top being overwritten.
_INDIFFERENT = {
    *("Convolution", "Deconvolution", "InnerProduct", "Pooling"),
    *("BatchNorm", "Scale", "Bias", "Eltwise", "Crop"),
}


def _work_in_place(layers: Sequence[Message], readers: Counter[str]) -> dict[str, str]:
    """Overwrite a bottom wherever Caffe's gradient stays right. Returns the tops' new names."""
    renamed: dict[str, str] = {}
    made_by = {top: layer.type for layer in layers for top in layer.top}
    for layer in layers:
        bottoms = list(layer.bottom)
        layer.bottom[:] = [renamed.get(name, name) for name in bottoms]
        if len(bottoms) != 1 or readers[bottoms[0]] > 1 or layer.relu_param.negative_slope < 0:
            continue
        maker = made_by[bottoms[0]]
        can = layer.type in ("BatchNorm", "Scale", "ReLU", "Dropout") and maker in _INDIFFERENT
        if can or (maker, layer.type) == ("ReLU", "Dropout"):
            renamed[layer.top[0]] = layer.top[0] = layer.bottom[0]
    return renamed
