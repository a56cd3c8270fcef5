"""A net's blobs as the solver sees them: each once, however many layers share it."""

import math
from dataclasses import dataclass

from torch import Tensor

from ..layers.base import Layer
from ..proto.binary import describe
from ..proto.schema import enum_name
from .definition_faults import cited


@dataclass
class Learnable:
    users: list[tuple[Layer, int]]  # each with the blob's index in it; the first is the owner
    stated: dict[str, float]

    @property
    def blob(self) -> Tensor:
        layer, index = self.users[0]
        return layer.storage[index]

    @property
    def lr_mult(self) -> float:
        return self.stated.get("lr_mult", 1.0)

    @property
    def decay_mult(self) -> float:
        return self.stated.get("decay_mult", 1.0)


def add_learnables(layer: Layer, learnables: list[Learnable], named: dict[str, Learnable]) -> None:
    """Add a layer's blobs, or make it a further user of those that it shares by name."""
    specs, count = layer.param.param, len(layer.blob_specs)
    if len(specs) > count:
        cause = f"it has {count} blob(s), but {len(specs)} param entries; remove the last"
        raise layer.error(cause, ("param", count))
    for index in range(count):
        name = specs[index].name if index < len(specs) else ""
        if name in named:
            learnable = named[name]
            _check_shapes(learnable, layer, index)
        else:
            learnables.append(learnable := Learnable([], {}))
            if name:
                named[name] = learnable
        learnable.users.append((layer, index))
        if index < len(specs):
            _merge_multipliers(learnable, layer, index)


def _check_shapes(learnable: Learnable, layer: Layer, index: int) -> None:
    spec, (owner, owner_index) = layer.param.param[index], learnable.users[0]
    ours, theirs = layer.blob_specs[index].shape, owner.blob_specs[owner_index].shape
    permissive = enum_name(spec, "share_mode") == "PERMISSIVE"
    if (math.prod(ours) != math.prod(theirs)) if permissive else (ours != theirs):
        shapes = f"{describe(ours)} here, but {describe(theirs)} in layer {cited(owner.definition)}"
        cause = f'shared param "{spec.name}" is {shapes}; to keep them apart, rename one'
        raise layer.error(cause, ("param", index))


def _merge_multipliers(learnable: Learnable, layer: Layer, index: int) -> None:
    spec = layer.param.param[index]
    for field in filter(spec.HasField, ("lr_mult", "decay_mult")):
        value = getattr(spec, field)
        if not math.isfinite(value):
            raise layer.error(f"{field} must be finite", ("param", index), field)
        if (earlier := learnable.stated.setdefault(field, value)) != value:
            cause = f'shared param "{spec.name}" already has {field} {earlier:g}'
            raise layer.error(cause, ("param", index), field)
