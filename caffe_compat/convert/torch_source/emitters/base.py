"""What an emitter is given, and the registry of emitters."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ....proto.binary import Shape
from ..steps import Step
from ..submodules import Held, Submodules, held_by
from ..syntax import Code, call


@dataclass(frozen=True)
class Site:
    """Where in a `forward` a layer stands."""

    step: Step
    bottoms: list[Code]
    shapes: list[Shape]
    training: bool  # the mode in which the generated net runs it
    submodules: Submodules

    @property
    def x(self) -> Code:
        return self.bottoms[0]

    @property
    def tops(self) -> int:
        return len(self.step.tops)

    def axis(self, axis: int) -> int:
        """An axis of the first bottom, counted from the front."""
        return self.step.layer.axis(axis, self.shapes[0])

    def module(
        self, constructor: str, held: Sequence[Held] | None = None, kind: Hashable = None
    ) -> Code:
        """Declare a submodule. Unless given, its blobs are the layer's and its kind is its code."""
        layer = self.step.layer
        held = held_by(layer) if held is None else held
        return self.submodules.add(layer, constructor, held, kind or constructor)

    def through(self, kind: str, *arguments: object, **named: object) -> Code:
        """The bottoms, through a submodule made with these arguments."""
        return call(self.module(call(kind, *arguments, **named)), *self.bottoms)

    def in_phase(self, module: Code) -> Code:
        """The bottom, through a submodule with two modes, in the one that the layer has."""
        layer = self.step.layer
        if layer.training != self.training:
            return call("run_as", module, self.x, training=layer.training)
        return call(module, self.x)


Emitter = Callable[[Any, Site], str]

EMITTERS: dict[str, Emitter] = {}


def emits(*types: str) -> Callable[[Emitter], Emitter]:
    def register(emitter: Emitter) -> Emitter:
        EMITTERS.update(dict.fromkeys(types, emitter))
        return emitter

    return register


def emit(site: Site) -> str:
    """An expression for the layer's top, or its tops."""
    layer = site.step.layer
    if layer.param.type not in EMITTERS:
        raise layer.error(f'type "{layer.param.type}" cannot be written as PyTorch source', "type")
    return EMITTERS[layer.param.type](layer, site)
