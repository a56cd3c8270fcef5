"""What every layer has, and the registry of layer types."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import CaffeError
from ..proto.binary import AnyBlob, Shape, blob_fits, blob_shape, blob_to_array, describe
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.forks import BVLC, fork_defining
from ..proto.schema import TRAIN, FillerParameter
from ..rng.noise import Noise
from ..rng.stream import RandomStream
from .fillers import check_filler, fill
from .hints import type_hint
from .meta import Shortcuts
from .op import Op

MAX_BLOB_SIZE = 2**31 - 1  # as in Caffe
MANY = 2**31


@dataclass(frozen=True)
class Context:
    """What a layer knows of its net."""

    noise: Noise
    index: int


@dataclass(frozen=True)
class BlobSpec:
    name: str
    shape: Shape
    filler: FillerParameter


class Layer(nn.Module):
    """A layer type: its options, its blobs, the shapes that it takes, and the op that it runs.

    A net calls `setup` once with its bottoms' shapes, then `forward` on meta tensors to learn
    the tops' shapes, and only then `initialize`, which allocates and fills the blobs.
    """

    # The least and most bottoms and tops.
    bottoms: ClassVar[tuple[int, int]] = (1, 1)
    tops: ClassVar[tuple[int, int]] = (1, 1)
    # A loss has a loss_weight of 1 unless told otherwise, and needs no `top`.
    is_loss: ClassVar[bool] = False
    # How Caffe's version behaves, from which lint.hazards finds where it goes wrong.
    caffe_backward_reads: Literal["bottom", "top", "both", None] = None
    caffe_runs_in_place: bool | Literal["forward"] = False
    caffe_top_aliases_bottom = False
    # True if the tops' shapes depend on the bottoms' values, which keeps a net on the plain path.
    shapes_vary: ClassVar[bool] = False
    # False if, as a loss, its gradient may ignore the weight that it is given.
    follows_loss_scale: ClassVar[bool] = True
    # True if its op acts otherwise in TRAIN than in TEST.
    has_modes = False
    # False if its blobs' first values come from its own code.
    has_fillers: ClassVar[bool] = True
    # False if `forward` does work on the host, which replaying a graph would skip.
    replayable = True
    # A base class whose maths this one leaves unchanged. Subclasses do not inherit the claim.
    computes_as: ClassVar[type["Layer"]]
    # For a fork's layer: the fields of forks that it reads, as "block" or "block.field".
    honours: ClassVar[tuple[str, ...]] = ()
    # A sentence on how it differs from other layers of its name, for a user who must choose.
    difference: ClassVar[str] = ""
    # False if it is tested against a written definition, as when its fork has no CPU code for it.
    has_judge: ClassVar[bool] = True
    # For trying an export: "index" or "regions", if its second bottom cannot hold just any number.
    second_bottom: ClassVar[str] = ""

    def __init__(self, definition: LayerDefinition, context: Context) -> None:
        super().__init__()
        self.definition, self.context = definition, context
        self.param = definition.param
        self.name = self.param.name
        self.blob_specs: list[BlobSpec] = []
        self.training = self.param.phase == TRAIN
        self.phase_is_fixed = False
        # How often `prepare` has replaced its tensors. A CUDA graph would still read the old ones.
        self.moves = 0

    @property
    def kind(self) -> type["Layer"]:
        """The class whose maths this layer has. A subclass may have changed its base's."""
        return vars(type(self)).get("computes_as", type(self))

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        """False if a layer written like this is another of the same name."""
        return True

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        """False if, among the layers of `net.whole`, this name is another fork's."""
        return True

    @classmethod
    def fits_weights(cls, shapes: Sequence[Shape]) -> bool:
        """False if stored blobs of these shapes are those of another layer of the same name."""
        return True

    @classmethod
    def contests(cls, layer: LayerDefinition, net: NetDefinition) -> bool:
        """True if a layer that is valid in BVLC Caffe may well be this one: the user must say."""
        return False

    @classmethod
    def complete(cls, layer: LayerDefinition, layers: Sequence[LayerDefinition]) -> None:
        """Before the net is wired: write into a layer the options that follow from the others."""

    def setup(self, *shapes: Shape) -> None:
        """Read the options and declare the blobs."""

    def check_bottoms(self, *shapes: Shape) -> None:
        """Raise unless the op can take bottoms of these shapes."""

    def op(self) -> Op | None:
        """Its maths. A module's tensors have the blobs' names. None if only `forward` can do it."""
        return None

    def torch_op(self) -> Op | None:
        """For exports: torch's own module, where that differs from `op` only in its rounding."""
        return self.op()

    def op_tensors(self) -> dict[str, Tensor]:
        """The tensors of the op's module, by their names there. The blobs come first, in order."""
        return {spec.name: blob for spec, blob in zip(self.blob_specs, self.blobs, strict=True)}

    @property
    def op_training(self) -> bool:
        """The mode in which the op runs."""
        return self.training

    @property
    def mode_is_fixed(self) -> bool:
        return self.phase_is_fixed

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int | None:
        """How many a forward pass takes. None leaves it to torch, which runs the op to count."""
        return None if any(len(spec.shape) > 1 for spec in self.blob_specs) else 0

    @cached_property
    def _maths(self) -> Any:
        op = self.op()
        assert op, f"{self.param.type} needs an op, or a forward of its own"
        return op.module() if op.is_module else op

    def bound_op(self, **others: Tensor) -> Any:
        """The op as a function of the bottoms, with the layer's present tensors and mode."""
        if type(maths := self._maths) is Op:
            return maths
        if not (self.blob_specs or self._buffers or self.has_modes):
            return maths.forward
        # A shallow copy, whose own attributes hide its tensors: far quicker than functional_call.
        bound = object.__new__(type(maths))
        own = self._buffers | self.op_tensors() | others
        vars(bound).update(vars(maths), **own, training=self.op_training)
        return bound.forward

    def forward(self, *bottoms: Any, **more: Any) -> Any:
        self.check_bottoms(*[x.shape for x in bottoms])
        return self.bound_op()(*bottoms, **more)

    def add_blob(
        self,
        name: str,
        shape: Sequence[int],
        filler: FillerParameter | None = None,
        learned: bool = True,
    ) -> None:
        filler = FillerParameter() if filler is None else filler
        self.check_size(shape)
        self.check_filler(filler, tuple(shape))
        self.blob_specs.append(BlobSpec(name, tuple(shape), filler))
        placeholder = torch.empty(tuple(shape), dtype=torch.float32, device="meta")
        if learned:
            self.register_parameter(name, nn.Parameter(placeholder))
        else:
            self.register_buffer(name, placeholder)

    def fix_blobs(self, first: int = 0) -> None:
        """Keep the solver off the blobs from this one on, whatever the file says."""
        while len(self.param.param) < len(self.blob_specs):
            self.param.param.add()
        for spec in self.param.param[first:]:
            spec.lr_mult = spec.decay_mult = 0

    def hold_op_buffers(self) -> None:
        """Take over the buffers of the op's module, so that they move with the net."""
        for name, buffer in self._maths.named_buffers():
            self.register_buffer(name, buffer, persistent=False)

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        own = [*self.named_parameters(remove_duplicate=False), *self.named_buffers()]
        stand_ins = {name: tensor.to("meta") for name, tensor in own if not tensor.is_meta}
        bottoms = tuple(torch.empty(shape, device="meta") for shape in shapes)
        with torch.no_grad(), Shortcuts():
            tops = torch.func.functional_call(self, stand_ins, bottoms, tie_weights=False)
        return [tuple(top.shape) for top in as_tuple(tops)]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        """Allocate the blobs. Unless `filled`, leave them zero for a weights file to overwrite."""
        inline = self.arrays_from(self.param.blobs, "its definition") if self.param.blobs else []
        for i, spec in enumerate(self.blob_specs):
            if inline:
                blob = inline[i]
            elif filled:
                blob = torch.from_numpy(fill(spec.filler, spec.shape, stream))
            else:  # NumPy's zeros take no memory until they are written to
                blob = torch.from_numpy(np.zeros(spec.shape, np.float32))
            learned = isinstance(getattr(self, spec.name), nn.Parameter)
            setattr(self, spec.name, nn.Parameter(blob) if learned else blob)

    def check_blobs(self, blobs: Sequence[AnyBlob], source: str) -> None:
        """Raise unless these stored blobs have the shapes of this layer's."""
        shapes = [spec.shape for spec in self.blob_specs]
        if len(blobs) != len(shapes) or not all(map(blob_fits, blobs, shapes)):
            stored = map(blob_shape, blobs)
            ours, theirs = (", ".join(map(describe, s)) or "none" for s in (shapes, stored))
            raise self.error(f"its blobs are {ours}, but those in {source} are {theirs}")

    def arrays_from(self, blobs: Sequence[AnyBlob], source: str) -> list[Tensor]:
        """Stored values for this layer's blobs, checked against their shapes."""
        self.check_blobs(blobs, source)
        where = str(self.definition.describe(f"in {source}"))
        return [
            torch.from_numpy(blob_to_array(blob, where)).view(spec.shape)
            for blob, spec in zip(blobs, self.blob_specs, strict=True)
        ]

    @property
    def storage(self) -> list[Tensor]:
        """The parameters and buffers behind the blobs, which other layers may share."""
        return [getattr(self, spec.name) for spec in self.blob_specs]

    @property
    def blobs(self) -> list[Tensor]:
        """The blobs in Caffe's order, shaped for this layer even if shared with PERMISSIVE."""
        return [
            blob if blob.shape == spec.shape else blob.reshape(spec.shape)
            for blob, spec in zip(self.storage, self.blob_specs, strict=True)
        ]

    @contextmanager
    def using(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Meanwhile, each learned blob is replaced by what `change` makes of it."""
        own = self._parameters
        vars(self)["_parameters"] = {k: change(v) for k, v in own.items() if v is not None}
        try:
            yield
        finally:
            vars(self)["_parameters"] = own

    def share_blob(self, index: int, blob: Tensor) -> None:
        name = self.blob_specs[index].name
        delattr(self, name)
        if isinstance(blob, nn.Parameter):
            self.register_parameter(name, blob)
        else:
            self.register_buffer(name, blob)

    def carried(self) -> list[list[float]]:
        """What one forward pass leaves for the next, besides the blobs. Snapshots store it."""
        return []

    def resume(self, carried: list[list[float]]) -> None:
        """Take back what `carried` gave."""

    def prepare(self) -> None:
        """Do the host's part of the next forward pass."""

    def check(self) -> None:
        """Raise any fault that `forward` noted, having been unable to wait for the device."""

    def train(self, mode: bool = True) -> Self:
        return self if self.phase_is_fixed else super().train(mode)

    def error(self, cause: str, *field: str | tuple[str, int]) -> CaffeError:
        return self.definition.error(cause, *field)

    def axis(self, axis: int, shape: Sequence[int]) -> int:
        """An axis that may count from the end, as an index."""
        if not -len(shape) <= axis < len(shape):
            raise self.error(f"axis {axis} is out of range for a bottom of {describe(shape)}")
        return axis % len(shape)

    def check_size(self, shape: Sequence[int]) -> None:
        if min(shape, default=1) < 1 or math.prod(shape) > MAX_BLOB_SIZE or len(shape) > 32:
            limits = f"from 1 to {MAX_BLOB_SIZE:,} values, on at most 32 axes"
            raise self.error(f"it would make a blob of {describe(shape)}; a blob holds {limits}")

    def check_images(self, *shapes: Shape) -> None:
        if any(len(shape) != 4 for shape in shapes):
            given = " and ".join(map(describe, shapes))
            subject = "its bottoms" if len(shapes) > 1 else "its bottom"
            raise self.error(f"{subject} must have four axes, not be {given}")

    def check_filler(self, filler: FillerParameter, shape: Shape) -> None:
        try:
            check_filler(filler, shape)
        except ValueError as cause:
            raise self.error(str(cause), *self._field_of(filler)) from None

    def _field_of(self, filler: FillerParameter) -> list[str]:
        """Where in the layer's options a filler was written."""
        for block, options in self.param.ListFields():
            for field, value in options.ListFields() if block.name.endswith("_param") else ():
                if field.name.endswith("filler") and value == filler:
                    return [block.name, field.name, "type"]
        return []

    def extra_repr(self) -> str:
        return ", ".join(f"{spec.name}={describe(spec.shape)}" for spec in self.blob_specs)


def filler_or(options: Any, field: str, constant: float) -> FillerParameter:
    """The filler in this field or, if none is given, a constant one."""
    return getattr(options, field) if options.HasField(field) else FillerParameter(value=constant)


def as_tuple(tops: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (tops,) if isinstance(tops, Tensor) else tuple(tops)


LAYER_TYPES: dict[str, type[Layer]] = {}

_L = TypeVar("_L", bound=type[Layer])

# For each type, its class in each fork that has it. LAYER_TYPES has BVLC's, or else any one.
MEANINGS: dict[str, dict[str, type[Layer]]] = {}


def register_layer(name: str) -> Callable[[_L], _L]:
    """Class decorator: make a layer available as `type: "name"`, in the fork that defines it."""

    def register(layer: _L) -> _L:
        fork, meanings = fork_defining(layer), MEANINGS.setdefault(name, {})
        if fork in meanings and name in LAYER_TYPES:
            raise ValueError(f'layer type "{name}" is already registered')
        meanings[fork] = layer
        LAYER_TYPES[name] = meanings.get(BVLC, layer)
        return layer

    return register


def layer_type(definition: LayerDefinition) -> type[Layer]:
    name = definition.param.type
    if not name:
        raise definition.error('it has no type; add one, such as type: "Convolution"')
    if name not in LAYER_TYPES:
        hint = type_hint(name, LAYER_TYPES)
        raise definition.error(f'there is no type "{name}" in BVLC Caffe{hint}', "type")
    return MEANINGS.get(name, {}).get(definition.fork) or LAYER_TYPES[name]
