"""A net's Graph without its data: what `check`, `summary`, `draw` and `convert` start from."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from ..errors import CaffeError, Diagnostic, excerpt
from ..layers.base import Layer
from ..layers.custom import Custom
from ..layers.python import Python
from ..layers.sources import Input, Source
from ..proto.binary import Shape
from ..proto.definitions import NetDefinition
from ..proto.origin import suggestion
from ..proto.schema import CAFFE_LAYER_TYPES, NetState
from ..rng.noise import Noise
from ..rng.stream import RandomStream
from .build import Builder
from .graph import Graph, Node
from .options import with_stray_blocks
from .stand_in import GUESSES, StandIn, absent_files
from .state import merged_state

InputShapes = Mapping[str, Shape]  # by top; "" is the first top of the first layer without bottoms

_PROBES = (2, 768, 1, 1), (3, 1536, 1, 1, 1)  # with channels that the usual groups divide
_NOT_RUN = "its code is run only with --run-python"
_MOST_NAMED = 8


class _Recipe(NamedTuple):
    definition: NetDefinition
    state: NetState
    given: InputShapes
    runs_python: bool


class _Outliner(Builder):
    """Puts a StandIn for each data layer that lacks its files, and runs no untrusted code."""

    def __init__(self, recipe: _Recipe, guess: int) -> None:
        definition, state, given, self._runs_python = recipe
        super().__init__(definition, state, Noise(RandomStream(0)))
        self._guess = guess
        tops = [top for x in self.graph.nodes if not x.bottoms for top in x.definition.param.top]
        self._given = {name or "".join(tops[:1]): shape for name, shape in given.items()}
        for name in sorted(self._given.keys() - set(tops)) if tops else ():
            hint = suggestion(name, tops) or f"; its inputs are {', '.join(tops)}"
            self.faults.append(Diagnostic(f'--input-shape: the net has no input "{name}"', hint))
        # The Python layers that were left out, each with the names of the tops that it hides.
        self.unrun: dict[Node, list[str]] = {}
        self._hidden_by: dict[int, Node] = {}
        # By the index of each layer that was tried: its fault, or None if it was set up.
        self.refusals: dict[int, Diagnostic | None] = {}
        self.blamed: dict[Diagnostic, int] = {}  # the index of the layer behind each fault

    def add(self, index: int, node: Node) -> Node:
        param = node.definition.param
        is_given = not node.bottoms and not self._given.keys().isdisjoint(param.top)
        if node.type == "Python" and not self._runs_python and not is_given:
            self.unrun[node] = []
            self._hide(node, behind=node)
            return node
        if hiders := [self._hidden_by[v] for v in node.bottoms if v in self._hidden_by]:
            self._hide(node, behind=hiders[0])
        earlier, added = len(self.faults), super().add(index, node)
        if not self.unknown.isdisjoint(node.bottoms):
            self._check_options(index, node)
        self.blamed |= {fault.escaped(): index for fault in self.faults[earlier:]}
        return added

    def _hide(self, node: Node, behind: Node) -> None:
        self.unknown.update(node.tops)
        self._hidden_by |= dict.fromkeys(node.tops, behind)
        self.unrun[behind] += node.definition.param.top if node.type != "Split" else ()

    def _check_options(self, index: int, node: Node) -> None:
        """Try a layer whose bottom is unknown on two probes. A fault common to both is its own."""
        is_stock = node.type in CAFFE_LAYER_TYPES and node.type != "Python"
        if not is_stock or len(node.bottoms) != 1 or not self.is_worth_trying(node):
            return
        said = set()
        for shape in _PROBES:
            try:
                return self.new_layer(index).setup(shape)
            except CaffeError as error:
                said.add(error.faults[0])
        if len(said) == 1:
            self.refusals[index] = fault = said.pop()
            self.faults.append(with_stray_blocks(fault, node.definition))

    def new_layer(self, index: int) -> Layer:
        layer = super().new_layer(index)
        if layer.param.bottom:
            return layer
        given = {top: shape for top, shape in self._given.items() if top in layer.param.top}
        if isinstance(layer, Input):
            _reshape_inputs(layer, given)
        elif isinstance(layer, Python) and not self._runs_python:
            return StandIn(layer, given, self._guess, layer.definition.describe(_NOT_RUN))
        elif given or absent_files(layer):
            return StandIn(layer, given, self._guess)
        return layer

    def set_up(self, layer: Layer, node: Node) -> Layer:
        index, is_users = layer.context.index, isinstance(layer, Python | Custom)
        self.refusals[index] = None
        try:
            return super().set_up(layer, node)
        except CaffeError as error:
            failure = error
        except Exception as error:
            if not is_users:
                raise
            failure = layer.error(f"its code raised {excerpt(repr(error), 200)}", "python_param")
        if is_users and node.tops and not node.bottoms:  # it may have failed for lack of its data
            return self.set_up(StandIn(layer, {}, self._guess, failure.faults[0]), node)
        self.refusals[index] = failure.faults[0]
        raise failure


class Outline(Graph):
    """A Graph that may have faults, and may rest on one of the GUESSES at its absent data.

    A file that is only looked at must not run code, so unless it `runs_python`, its Python
    layers, and all that is computed from them, are not set up.
    """

    def __init__(self, recipe: _Recipe, guess: int = 0) -> None:
        self._recipe, self._guess, builder = recipe, guess, _Outliner(recipe, guess)
        super().__init__(**builder.build().parts())
        self._refusals, self._blamed = builder.refusals, builder.blamed
        stand_ins = [layer for layer in self.sequence if isinstance(layer, StandIn)]
        self.guessed = any(layer.guessed for layer in stand_ins)
        self.is_whole = not self.faults and not builder.unrun
        self.assumptions = [note for layer in stand_ins for note in layer.assumptions()]
        self.assumptions += (_not_run(node, tops) for node, tops in builder.unrun.items())

    @cached_property
    def alternatives(self) -> list["Outline"]:
        """This net under each other guess at its data."""
        guesses = range(len(GUESSES)) if self.guessed else ()
        return [Outline(self._recipe, guess) for guess in guesses if guess != self._guess]

    @cached_property
    def doubts(self) -> list[Diagnostic]:
        """Those of its faults that may come only from a wrong guess."""
        faults = self._blamed.items() if self.guessed else ()
        return [fault for fault, i in faults if i in self._refusals and not self._is_certain(i)]

    def _is_certain(self, index: int) -> bool:
        others = [net for net in self.alternatives if index in net._refusals]
        said, node = {net._refusals[index] for net in others}, self.nodes[index]
        if said == {self._refusals[index]}:
            return True
        if not others or None in said or node.type not in ("Concat", "Eltwise"):
            return False
        # If its bottoms all grow with the data on the same axes, and yet differed under every
        # guess, then no other data would make them agree.
        sizes = (zip(*(x.shapes[v] for x in (self, *others)), strict=False) for v in node.bottoms)
        return len({tuple(len(set(axis)) > 1 for axis in each) for each in sizes}) == 1

    def rests_on_guess(self, name: str) -> bool:
        """Whether other data might give the layers of this name blobs of other shapes."""
        others = [net._blob_shapes[name] for net in self.alternatives if name in net._blob_shapes]
        return self.guessed and set(others) != {self._blob_shapes.get(name)}

    @cached_property
    def _blob_shapes(self) -> dict[str, tuple[Shape, ...]]:
        shapes: dict[str, list[Shape]] = defaultdict(list)
        for layer in self.sequence:
            shapes[layer.name] += [spec.shape for spec in layer.blob_specs]
        return {name: tuple(each) for name, each in shapes.items()}


def _not_run(node: Node, tops: list[str]) -> Diagnostic:
    names = list(dict.fromkeys(tops))
    listed = ", ".join(f'"{excerpt(name)}"' for name in names[:_MOST_NAMED])
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    effect = f", so these shapes are unknown: {listed}{more}" * bool(names)
    remedy = "; --input-shape also gives them" * bool(names and not node.bottoms)
    return node.definition.describe(_NOT_RUN, "python_param").hinting(effect, remedy)


def _reshape_inputs(layer: Source, given: InputShapes) -> None:
    options, tops = layer.param.input_param, layer.param.top
    if given and len(options.shape) != len(tops):
        stated = copy.deepcopy(options.shape[0]) if options.shape else None
        del options.shape[:]
        for _ in tops:
            options.shape.add(dim=stated.dim if stated else [])
    for top, stated in zip(tops, options.shape, strict=False):
        if shape := given.get(top):
            batch = stated.dim[:1] if (len(shape), len(stated.dim)) == (3, 4) else []
            stated.dim[:] = [*batch, *shape]


def partial_outline(
    definition: NetDefinition,
    state: NetState,
    input_shapes: InputShapes | None = None,
    runs_python: bool = False,
) -> Outline:
    """As much of a net as its faults leave, under the guess at its data that suits it best."""
    state = merged_state(definition.param.state, state)
    recipe = _Recipe(definition, state, input_shapes or {}, runs_python)
    best = Outline(recipe)
    for guess in range(1, len(GUESSES)) if best.guessed else ():
        if not best._blamed:
            break
        best = max(best, Outline(recipe, guess), key=lambda net: len(net.sequence))
    return best


def outline(
    definition: NetDefinition,
    state: NetState,
    input_shapes: InputShapes | None = None,
    runs_python: bool = False,
) -> Outline:
    """A net without faults, which shows its data's real shapes where the data is there."""
    net = partial_outline(definition, state, input_shapes, runs_python)
    if net.faults:
        raise CaffeError(*net.faults, *(net.assumptions if net.doubts else []))
    return net
