"""A net's shapes, without its data and with nothing allocated."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from ..errors import CaffeError, excerpt
from ..layers.base import Layer
from ..layers.custom import Custom
from ..layers.python import Python
from ..layers.sources import Input, Source
from ..proto.binary import Shape
from ..proto.definitions import NetDefinition
from ..proto.origin import suggestion
from ..proto.schema import CAFFE_LAYER_TYPES, Message
from ..rng.stream import RandomStream
from .net import Net
from .provenance import with_stray_blocks
from .stand_in import GUESSES, StandIn, absent_files
from .state import merged_state

InputShapes = Mapping[str, Shape]  # by top; "" is the first top of the first layer without bottoms

_PROBES = (2, 768, 1, 1), (3, 1536, 1, 1, 1)  # with channels that the usual groups divide
_NOT_RUN = "its code is run only with --run-python"
_MOST_NAMED = 8


class Outline(Net):
    """A net in which a data layer that lacks its files is a StandIn. It cannot run.

    A file that is only looked at must not run code, so unless it `runs_python`, it leaves out
    its Python layers and all that is computed from them.
    """

    keeps_faults = True

    def __init__(
        self,
        definition: NetDefinition,
        state: Message,
        given: InputShapes,
        runs_python: bool,
        guess: int = 0,
    ) -> None:
        self._recipe, self._guess = (definition, state, given, runs_python), guess
        self._runs_python = runs_python
        self._unrun: dict[int, list[str]] = {}  # each Python layer left out, and the tops it hides
        self._hider: dict[int, int] = {}  # the first such layer behind each value
        self._refusals: dict[int, str] = {}  # in the own words of each layer that was tried, or ""
        self._layer_of: dict[str, int] = {}  # each fault that came of one
        super().__init__(definition, state, RandomStream(0))
        stand_ins = [layer for layer in self.sequence if isinstance(layer, StandIn)]
        self.guessed = any(layer.guessed for layer in stand_ins)
        self.assumptions = [line for layer in stand_ins for line in layer.assumptions()]
        self.assumptions += map(self._unknown_shapes, self._unrun)

    @property
    def is_whole(self) -> bool:
        return not self.faults and not self._unrun

    def _unknown_shapes(self, index: int) -> str:
        layer, names = self.wiring.layers[index], list(dict.fromkeys(self._unrun[index]))
        listed = ", ".join(f'"{excerpt(name)}"' for name in names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        effect = f", so these shapes are unknown: {listed}{more}" * bool(names)
        remedy = "; --input-shape also gives them" * bool(names and not layer.param.bottom)
        return layer.describe(_NOT_RUN + effect + remedy, "python_param")

    @cached_property
    def alternatives(self) -> list["Outline"]:
        """This net under each other guess at its data."""
        guesses = range(len(GUESSES)) if self.guessed else ()
        return [Outline(*self._recipe, guess) for guess in guesses if guess != self._guess]

    @cached_property
    def doubts(self) -> list[str]:
        """Those of its faults that may come only from a wrong guess."""
        faults = self._layer_of.items() if self.guessed else ()
        return [fault for fault, i in faults if i in self._refusals and not self._is_certain(i)]

    def _is_certain(self, index: int) -> bool:
        others = [net for net in self.alternatives if index in net._refusals]
        said = {net._refusals[index] for net in others}
        if said == {self._refusals[index]}:
            return True
        layer, bottoms = self.wiring.layers[index], self.wiring.bottoms[index]
        if not others or "" in said or layer.param.type not in ("Concat", "Eltwise"):
            return False
        # Branches that follow the data's size on the same axes, and yet never agree.
        sizes = (zip(*(x.shapes[v] for x in (self, *others)), strict=False) for v in bottoms)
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

    @cached_property
    def _given_shapes(self) -> dict[str, Shape]:
        tops = [top for x in self.wiring.layers if not x.param.bottom for top in x.param.top]
        given = {name or "".join(tops[:1]): shape for name, shape in self._recipe[2].items()}
        for name in sorted(given.keys() - set(tops)):
            hint = suggestion(name, tops) or f"; its inputs are {', '.join(tops)}"
            self.faults.append(f'--input-shape: the net has no input "{name}"{hint}')
        return given

    def _shape_layer(self, index: int, phase: int) -> list[Shape]:
        param, tops = self.wiring.layers[index].param, self.wiring.tops[index]
        is_given = not param.bottom and not self._given_shapes.keys().isdisjoint(param.top)
        if param.type == "Python" and not self._runs_python and not is_given:
            self._unrun[index] = []
            self._hide(index, behind=index)
            return [()] * len(tops)
        if hiders := [self._hider[v] for v in self.wiring.bottoms[index] if v in self._hider]:
            self._hide(index, behind=hiders[0])
        known = self.unknown.isdisjoint(self.wiring.bottoms[index])
        earlier, shapes = len(self.faults), super()._shape_layer(index, phase)
        if not known:
            self.faults += self._option_faults(index, phase)
        self._layer_of |= dict.fromkeys(self.faults[earlier:], index)
        return shapes

    def _hide(self, index: int, behind: int) -> None:
        param, tops = self.wiring.layers[index].param, self.wiring.tops[index]
        self.unknown.update(tops)
        self._hider |= dict.fromkeys(tops, behind)
        self._unrun[behind] += param.top if param.type != "Split" else ()

    def _option_faults(self, index: int, phase: int) -> list[str]:
        """Of a layer whose bottom's shape is unknown: what it says to quite different ones."""
        definition, said = self.wiring.layers[index], set()
        stock = definition.param.type in CAFFE_LAYER_TYPES and definition.param.type != "Python"
        if not stock or len(definition.param.bottom) != 1 or not self._is_worth_trying(definition):
            return []
        for shape in _PROBES:
            try:
                self._new_layer(index, phase).setup(shape)
                return []
            except CaffeError as fault:
                said.add(str(fault))
        if len(said) > 1:
            return []
        (self._refusals[index],) = said
        return [with_stray_blocks(self._refusals[index], definition)]

    def _new_layer(self, index: int, phase: int) -> Layer:
        layer = super()._new_layer(index, phase)
        if layer.param.bottom:
            return layer
        given = {top: shape for top, shape in self._given_shapes.items() if top in layer.param.top}
        if isinstance(layer, Input):
            _reshape_inputs(layer, given)
        elif isinstance(layer, Python) and not self._runs_python:
            return StandIn(layer, given, self._guess, layer.definition.describe(_NOT_RUN))
        elif given or absent_files(layer):
            return StandIn(layer, given, self._guess)
        return layer

    def _append(self, layer: Layer, bottoms: tuple[int, ...], tops: tuple[int, ...]) -> list[Shape]:
        index, is_users = layer.context.index, isinstance(layer, Python | Custom)
        self._refusals[index] = ""
        try:
            return super()._append(layer, bottoms, tops)
        except CaffeError as error:
            fault = error
        except Exception as error:
            if not is_users:
                raise
            fault = layer.error(f"its code raised {excerpt(repr(error), 200)}", "python_param")
        if is_users and tops and not bottoms:  # it may well want its data
            return self._append(StandIn(layer, {}, self._guess, str(fault)), bottoms, tops)
        self._refusals[index] = str(fault)
        raise fault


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
    state: Message,
    input_shapes: InputShapes | None = None,
    runs_python: bool = False,
) -> Outline:
    """As much of a net as its faults leave, under the guess at its data that suits it best."""
    state = merged_state(definition.param.state, state)
    recipe = definition, state, input_shapes or {}, runs_python
    best = Outline(*recipe)
    for guess in range(1, len(GUESSES)) if best.guessed else ():
        if not best._layer_of:
            break
        best = max(best, Outline(*recipe, guess), key=lambda net: len(net.sequence))
    return best


def outline(
    definition: NetDefinition,
    state: Message,
    input_shapes: InputShapes | None = None,
    runs_python: bool = False,
) -> Outline:
    """A net without faults, which shows its data's real shapes where the data is there."""
    net = partial_outline(definition, state, input_shapes, runs_python)
    if net.faults:
        raise CaffeError("\n".join([*net.faults, *(net.assumptions if net.doubts else [])]))
    return net
