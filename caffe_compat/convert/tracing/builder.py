"""A net under construction, and the registry of the operations that add to it."""

import math
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import eq
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...proto.binary import Shape, array_to_blob
from ...proto.schema import LayerParameter, NetParameter
from ..target import Obstacle, Target
from .names import claim

FIXED = {"lr_mult": 0, "decay_mult": 0}

_Operation = TypeVar("_Operation", bound=Callable[..., Any])


class Registry(dict[str, Callable[..., Any]]):
    def under(self, *names: str) -> Callable[[_Operation], _Operation]:
        def register(function: _Operation) -> _Operation:
            self.update(dict.fromkeys(names, function))
            return function

        return register


# By the name of torch's function or method. Each takes a Builder and then torch's own arguments,
# with a Blob for each tensor that comes from the input, and returns the result's Blob or Blobs.
OPERATIONS = Registry()
operation = OPERATIONS.under


class Unsupported(Exception):
    """Its text says which use of the operation has no counterpart."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


@dataclass(frozen=True)
class Blob:
    """A top, and how it was made. A later operation may skip those steps, for a shorter net."""

    name: str
    shape: Shape
    reshaped: "Blob | None" = None  # the blob of which this is another shape
    expanded: "Blob | None" = None  # the blob of which this is a broadcast
    permuted: "tuple[Blob, Shape] | None" = None  # the blob whose axes this has, and their order
    padded: "Padded | None" = None
    layer: LayerParameter = field(default_factory=LayerParameter, compare=False, repr=False)
    bottoms: "tuple[Blob, ...]" = field(default=(), compare=False, repr=False)

    def before(self, *kinds: str) -> "Blob | None":
        """The blob of which layers of these types, in this order, made this one."""
        if not kinds:
            return self
        is_match = self.layer.type == kinds[-1] and len(self.bottoms) == 1
        return self.bottoms[0].before(*kinds[:-1]) if is_match else None


@dataclass(frozen=True)
class Padded:
    """An image, and the cells that were added at the start and end of each of its axes."""

    image: Blob
    starts: Sequence[int]
    ends: Sequence[int]
    value: float = 0


class Builder:
    """Every top is a new blob until `finish`."""

    def __init__(self, follows: bool, target: Target) -> None:
        self.follows = follows  # whether to add the layers that let a net take other input sizes
        self.target, self.has = target, target.has
        self.layers: list[LayerParameter] = []
        self.result: Any = None  # what PyTorch gave for the operation being converted
        self.labels: dict[str, str] = {}  # the source's own names for tops, if it has any
        self.terms = 0  # of all the matrix products that it spells out
        self._stem, self._first, self._place = "", True, ""
        self._names: set[str] = set()
        self._weights: dict[str, Sequence[Tensor]] = {}
        self._owners: dict[tuple[Tensor, int], LayerParameter] = {}
        self._places: dict[str, str] = {}
        self._refusals: dict[str, str] = {}

    def begin(self, name: str, place: str = "") -> None:
        """The next layer gets this name, and those after it the name and their role or type.

        `place` is how a message speaks of them.
        """
        self._stem, self._first, self._place = name, True, place or f'"{name}"'

    def add(
        self, kind: str, *bottoms: Blob, shape: Shape | None = None, role: str = "", **fields: Any
    ) -> Blob:
        """A layer whose top has its name and, unless told otherwise, its first bottom's shape."""
        require(all(isinstance(x, Blob) for x in bottoms), "on a constant")
        layer = LayerParameter(type=kind, bottom=[x.name for x in bottoms], **fields)
        if bottoms and self.target.fuses_wrongly(bottoms[0].layer, layer):
            same = {"shape": {"dim": [0]}, "num_axes": 1}
            layer.bottom[0] = self.add("Reshape", bottoms[0], reshape_param=same).name
        name = self.new_name(self._stem if self._first else f"{self._stem}_{role or kind.lower()}")
        layer.name, layer.top[:], self._places[name], self._first = name, [name], self._place, False
        self.layers.append(layer)
        shape = bottoms[0].shape if shape is None else tuple(shape)
        return Blob(name, shape, layer=layer, bottoms=bottoms)

    def refuse(self, cause: str, *bottoms: Blob, shape: Shape) -> Blob:
        """A stand-in for what Caffe cannot compute. It is an obstacle if an output needs it.

        Without a cause, it follows from an earlier one.
        """
        top = self.add("", *bottoms, shape=shape)
        self._refusals[top.name] = cause
        return top

    def obstacles(self) -> list[tuple[str, Obstacle]]:
        """What the target cannot load, each with its place."""
        found = []
        for layer in self.layers:
            cause = self._refusals.get(layer.name)
            own = self.target.obstacles(layer) if cause is None else [Obstacle(cause)] * bool(cause)
            found += [(self._places[layer.name], obstacle) for obstacle in own]
        return found

    def constant(self, values: Blob | Tensor) -> Blob:
        """A tensor that does not depend on the input, for a layer that takes it as a bottom."""
        if isinstance(values, Blob):
            return values
        options = {"shape": {"dim": values.shape}}
        param = [] if values.requires_grad else [FIXED]
        top = self.add("Parameter", shape=values.shape, param=param, parameter_param=options)
        self.hold(values.float(), owner=values)
        return top

    def new_name(self, name: str) -> str:
        return claim(name, self._names)

    def hold(self, *weights: Tensor | None, owner: Tensor | None = None) -> None:
        """Give the last layer its blobs, shared with any other that has the same tensors.

        `owner` stands for any that were derived from it, and have the same values.
        """
        layer, held = self.layers[-1], [weight for weight in weights if weight is not None]
        require(all(isinstance(x, Tensor) for x in held), "with weights that depend on the input")
        self._weights[layer.name] = held
        for i, weight in enumerate(held):
            first: Any = self._owners.setdefault((weight if owner is None else owner, i), layer)
            if first is not layer and self._weights[first.name][i].equal(weight):
                for user in first, layer:
                    while len(user.param) < len(self._weights[user.name]):
                        user.param.add()
                    user.param[i].name = f"{first.name}_{i}"

    def weights(self, x: Blob) -> Sequence[Tensor]:
        return self._weights.get(x.layer.name, ())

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
            options: dict[str, Any] = {"shape": {"dim": dims}}
            if self.follows and same_batch:
                options = _elastic_reshape(x.shape, shape)
            top = self.add("Reshape", x, reshape_param=options)
        return replace(top, shape=shape, reshaped=x)

    def fix(self, x: Blob, axes: Sequence[int]) -> Blob:
        """Refuse any other size of these axes. Reshape checks only the count, so each needs one."""
        stem = x.name
        for axis in axes:
            self.begin(f"{stem}_axis{axis}_must_be_{x.shape[axis]}")
            dims = [size if i == axis else 0 for i, size in enumerate(x.shape)]
            x = self.add("Reshape", x, reshape_param={"shape": {"dim": dims}})
        return x

    def crop(self, x: Blob, shape: Shape, offsets: Sequence[int] = ()) -> Blob:
        """Cut a fixed number of cells off each axis after the channels, to leave this shape."""
        if x.shape == shape:
            return x
        if self.follows or not self.has("DummyData"):
            spans = [1 + was - now for was, now in zip(x.shape[2:], shape[2:], strict=True)]
            reference = self.window_count(x, spans, [1] * len(spans))
        else:
            size = {"shape": [{"dim": (1, 1, *shape[2:])}]}
            reference = self.add("DummyData", shape=(), dummy_data_param=size)
        options = {"offset": offsets} if any(offsets) else None
        return self.add("Crop", x, reference, shape=shape, crop_param=options)

    def window_count(self, x: Blob, spans: Sequence[int], strides: Sequence[int]) -> Blob:
        """A blob to crop to, of (size - span) // stride + 1 along each axis after the channels.

        Of Caffe 1.0's common layers, only a Convolution rounds down.
        """
        pads = [int(span < 1) for span in spans]
        kernel = [span + 2 * pad for span, pad in zip(spans, pads, strict=True)]
        geometry = {"kernel_size": kernel, "stride": strides, "pad": pads}
        options = {name: briefly(sizes) for name, sizes in geometry.items()}
        top = self.add(
            "Convolution",
            x,
            role="extent",
            param=[FIXED],
            propagate_down=[False],
            convolution_param={"num_output": 1, "bias_term": False, **options},
        )
        self.layers[-1].convolution_param.weight_filler.value = 0
        self.hold(torch.zeros(1, x.shape[1], *kernel))
        return top

    def finish(self, outputs: Sequence[Blob], names: Sequence[str] = ()) -> list[str]:
        """Complete the layers, and return what these outputs are called in them: any `names`."""
        wanted = [x.name for x in outputs]
        self._prune(wanted)
        if any(x.type == "Deconvolution" for x in self.layers):
            # There a Crop with no options might be HED's, which centres.
            for crop in (x for x in self.layers if x.type == "Crop" and not x.crop_param.offset):
                crop.crop_param.offset.append(0)
        readers = Counter([*wanted, *(bottom for x in self.layers for bottom in x.bottom)])
        # OpenCV returns a layer's result, not a blob, and by default the last layer's.
        is_opencv = self.target.name == "opencv"
        parts = {top for x in self.layers if is_opencv and len(x.top) > 1 for top in x.top}
        for i, output in enumerate(outputs):
            if readers[output.name] > 1 or output.name in parts:  # nothing may read an output
                self.begin(f"{output.name}_output")
                wanted[i] = self.add("Split", output).name
        unread = [top for x in self.layers for top in x.top if not readers[top] + (top in wanted)]
        renamed = _work_in_place(self.layers, readers, wanted if is_opencv else ())
        if unread:
            self.begin("unused")
            self.add("Silence", *(Blob(top, ()) for top in unread)).layer.ClearField("top")
            if is_opencv:
                self.layers.insert(-1, self.layers.pop())
        wanted = [renamed.get(top, top) for top in wanted]
        if names:
            self._rename(dict(zip(wanted, names, strict=True)))
        return list(names or wanted)

    def with_blobs(self, name: str) -> NetParameter:
        net = NetParameter(name=name, layer=self.layers)
        for layer in net.layer:
            for weight in self._weights.get(layer.name, ()):
                layer.blobs.append(array_to_blob(weight.detach().numpy()))
        return net

    def is_like(self, other: "Builder") -> bool:
        """Whether the layers and their blobs are the same, but for the shapes of the Inputs."""
        ours, theirs = ([x for x in net.layers if x.type != "Input"] for net in (self, other))
        held = (
            zip(self._weights.get(x.name, ()), other._weights.get(x.name, ()), strict=True)
            for x in ours
        )
        return ours == theirs and all(a is b or a.equal(b) for pairs in held for a, b in pairs)

    def _rename(self, names: dict[str, str]) -> None:
        """Any other blob that had one of the new names gets another."""
        self._names.update(names.values())
        names = {name: self.new_name(name) for name in names.values()} | names
        for layer in self.layers:
            for blobs in layer.bottom, layer.top:
                blobs[:] = [names.get(name, name) for name in blobs]

    def _prune(self, outputs: Sequence[str]) -> None:
        needed, kept = set(outputs), []
        for layer in reversed(self.layers):
            if layer.type == "Input" or needed.intersection(layer.top):
                needed.update(layer.bottom)
                kept.append(layer)
        self.layers = kept[::-1]


def briefly(sizes: Sequence[int]) -> Sequence[int]:
    """One size may stand for all, but OpenCV takes it to mean an image's two."""
    return sizes[:1] if len(sizes) == 2 and sizes[0] == sizes[1] else sizes


def _elastic_reshape(old: Shape, new: Shape) -> dict[str, Any]:
    """Options that keep the sizes shared at either end, and infer the last of those between."""
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    between = list(new[start : len(new) - end])
    if larger := [i for i, size in enumerate(between) if size > 1]:
        between[larger[-1]] = -1
    span = {"num_axes": len(old) - end} if end else {}
    return {"shape": {"dim": [0] * start + between}, **span}


def _shared_start(first: Shape, second: Shape) -> int:
    return len(list(takewhile(bool, map(eq, first, second))))


_IN_PLACE = "BatchNorm", "Scale", "ReLU", "ReLU6", "Dropout"
# Layers whose backward pass in Caffe survives their top being overwritten.
_INDIFFERENT = {
    *("Convolution", "Deconvolution", "InnerProduct", "Pooling"),
    *("BatchNorm", "Scale", "Bias", "Eltwise", "Crop"),
}


def _work_in_place(
    layers: Sequence[LayerParameter], readers: Counter[str], kept: Container[str]
) -> dict[str, str]:
    """Overwrite a bottom wherever Caffe's gradient stays right, except for the `kept` tops.

    Returns the tops' new names.
    """
    renamed: dict[str, str] = {}
    made_by = {top: layer.type for layer in layers for top in layer.top}
    for layer in layers:
        bottoms = list(layer.bottom)
        layer.bottom[:] = [renamed.get(name, name) for name in bottoms]
        if len(bottoms) != 1 or readers[bottoms[0]] > 1 or layer.relu_param.negative_slope < 0:
            continue
        maker = made_by[bottoms[0]]
        can = layer.type in _IN_PLACE and maker in _INDIFFERENT
        if (can or (maker, layer.type) == ("ReLU", "Dropout")) and layer.top[0] not in kept:
            renamed[layer.top[0]] = layer.top[0] = layer.bottom[0]
    return renamed
