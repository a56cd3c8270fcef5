"""The submodules of a generated model, and its state dict."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from torch import Tensor, nn

from ...graph.graph import Node
from ...graph.torch_form import Held, held_by, is_stock_norm
from ...layers.base import Layer
from ...layers.op import Op
from ...layers.recurrent import Recurrent
from .calls import Calls
from .syntax import Code, Names


class Submodules:
    """Layers of one kind with the very same blobs are one submodule, in any net."""

    def __init__(self, methods: Sequence[str] = ()) -> None:
        self.statements: list[str] = []  # of __init__
        self.state: dict[str, Tensor] = {}
        self.owners: dict[int, tuple[str, Held]] = {}  # by the id of each blob
        self.unshared: list[Layer] = []  # which got a copy of a blob that they should share
        self.frozen: set[Code] = set()  # those that stay in eval mode while the net trains
        self.calls = Calls()
        self._names = Names([*dir(nn.Module()), *methods])
        self._made: dict[Hashable, Code] = {}

    def add(self, node: Node, op: Op) -> Code:
        layer, held, constructor = node.layer, held_by(node), self.calls.of(op)
        kind: Hashable = constructor
        if is_stock_norm(node):  # a test net's copy of the layer need not repeat the fraction
            kind = op.kind, op.options["eps"]
        elif isinstance(layer, Recurrent):  # each has a state of its own, whatever it shares
            kind = layer
        key = kind, tuple(id(each.blob) for each in held) or layer.name
        if key not in self._made:
            name = self._names.new(layer.name, layer.param.type)
            self._made[key] = Code(f"self.{name}")
            self.statements.append(f"self.{name} = {constructor}")
            self._store(layer, name, held, op.module().state_dict(keep_vars=True))
        return self._made[key]

    def _store(self, layer: Layer, name: str, held: list[Held], made: dict[str, Tensor]) -> None:
        """Put the blobs in the state dict, in the shapes and types of those that are `made`."""
        by_tensor = {id(made[each.attribute]): each for each in held if each.attribute in made}
        for attribute, like in made.items():
            each, path = by_tensor[id(like)], f"{name}.{attribute}"
            self.state[path] = each.value.detach().to(like.dtype).reshape(like.shape).contiguous()
            if attribute == each.attribute:
                self._tie(layer, path, replace(each, value=self.state[path]))

    def _tie(self, layer: Layer, path: str, held: Held) -> None:
        owner, first = self.owners.setdefault(id(held.blob), (path, held))
        if not (first.is_parameter and held.is_parameter) or first.value.shape != held.value.shape:
            self.unshared += [layer] * (owner != path)
        elif owner != path:
            self.statements.append(f"self.{path} = self.{owner}")
