"""The submodules of a generated model, and its state dict."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ...layers.base import Layer
from ...proto.schema import Message
from .syntax import Code, Names


@dataclass(frozen=True)
class Held:
    """A tensor of a submodule, and the blob that it stands for."""

    attribute: str
    value: Tensor
    blob: Tensor
    filler: Message = None  # None if no filler makes it

    @property
    def is_parameter(self) -> bool:
        return self.attribute.endswith(("weight", "bias"))


def held_by(layer: Layer) -> list[Held]:
    """The layer's blobs, under the names and in the shapes that they have there."""
    parts = zip(layer.blob_specs, layer.blobs, layer.storage, strict=True)
    return [Held(spec.name, value, blob, spec.filler) for spec, value, blob in parts]


class Submodules:
    """Layers of one kind with the very same blobs are one submodule, in any net."""

    def __init__(self, methods: Sequence[str] = ()) -> None:
        self.statements: list[str] = []  # of __init__
        self.state: dict[str, Tensor] = {}
        self.owners: dict[int, tuple[str, Held]] = {}  # by the id of each blob
        self.unshared: list[Layer] = []  # which got a copy of a blob that they should share
        self.frozen: set[int] = set()  # the statistics that training leaves alone
        self._names = Names([*dir(nn.Module()), *methods])
        self._made: dict[Hashable, Code] = {}

    def add(self, layer: Layer, constructor: str, held: Sequence[Held], kind: Hashable) -> Code:
        key = kind, tuple(id(each.blob) for each in held) or layer.name
        if key not in self._made:
            name = self._names.new(layer.name, layer.param.type)
            self._made[key] = Code(f"self.{name}")
            self.statements.append(f"self.{name} = {constructor}")
            for each in held:
                self._hold(layer, f"{name}.{each.attribute}", each)
        return self._made[key]

    def _hold(self, layer: Layer, path: str, held: Held) -> None:
        self.state[path] = held.value.detach().contiguous()
        owner, first = self.owners.setdefault(id(held.blob), (path, held))
        if not (first.is_parameter and held.is_parameter) or first.value.shape != held.value.shape:
            self.unshared += [layer] * (owner != path)
        elif owner != path:
            self.statements.append(f"self.{path} = self.{owner}")
