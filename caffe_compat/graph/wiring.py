"""Blob names resolved to numbered values, each written once.

An in-place layer makes a new value under the old name. A value with several readers gets Caffe's
Split layer, so every value has at most one reader.
"""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from ..layers.base import LAYER_TYPES
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.origin import Origin
from ..proto.schema import LayerParameter, NetState
from .definition_faults import is_loss, layer_faults, name_faults
from .graph import Graph, Node
from .meanings import Interpreter
from .state import is_included, rule_faults

MAX_LAYERS = 50_000
MAX_FAULTS = 50  # after which no more are looked for
UNNAMED_LOSS = "(automatic)"


def wire(definition: NetDefinition, state: NetState) -> Graph:
    """Copies of the layers that a net has in this state, connected but not yet set up."""
    if len(definition.layers) > MAX_LAYERS:
        cause = f"a net may have at most {MAX_LAYERS:,} layers, not {len(definition.layers):,}"
        raise definition.layers[MAX_LAYERS].error(cause)
    included = [
        replace(layer, param=copy.deepcopy(layer.param))
        for layer in definition.layers
        if is_included(layer, state)
    ]
    if not included:
        raise definition.origin.error("the net has no layers for this phase, level and stage")
    interpreter = Interpreter(definition, included)
    included = list(map(interpreter.settle, included))
    left_out = [layer for layer in definition.layers if not is_included(layer, state)]
    found = chain(
        interpreter.faults,
        rule_faults(definition.layers),
        name_faults(included, left_out, state),
        *map(layer_faults, _with_unknown_types_once(included, definition.layers)),
    )
    faults = list(islice(found, MAX_FAULTS))
    layers = list(_with_splits(included, _count_uses(included)))
    if not faults:  # a name may yet clash with that of an inserted Split's top
        faults += islice(name_faults(layers, [], state), 1)
    param = definition.param
    graph = connect(layers, param.name, definition.origin, param.force_backward)
    return replace(graph, faults=faults)


def _with_unknown_types_once(
    included: Sequence[LayerDefinition], written: Sequence[LayerDefinition]
) -> Iterator[LayerDefinition]:
    """For a type that we lack, only the file's first layer, which is the same in every phase."""
    first = {layer.param.type: layer for layer in reversed(written)}
    for layer in included:
        if not (name := layer.param.type) or name in LAYER_TYPES:
            yield layer
        elif name in first:
            yield first.pop(name)


def connect(
    layers: Sequence[LayerDefinition], name: str, origin: Origin, force_backward: bool
) -> Graph:
    """These layers as a Graph. Losses are given their default weight, as Caffe would store them.

    A bottom that no layer produces is a value without a producer.
    """
    nodes, names, latest, unread = list[Node](), list[str](), dict[str, int](), set[str]()
    weights, missing = dict[int, float](), set[int]()
    for layer in layers:
        param = layer.param
        for bottom in (x for x in param.bottom if x not in latest):
            latest[bottom] = len(names)
            missing.add(len(names))
            names.append(bottom)
        bottoms = tuple(latest[name] for name in param.bottom)
        unread.difference_update(param.bottom)
        if is_loss(layer) and not param.loss_weight:
            param.loss_weight.extend([1, *[0] * (len(param.top) - 1)])
        made = list(param.top) or [UNNAMED_LOSS] * is_loss(layer)
        tops = tuple(range(len(names), len(names) + len(made)))
        names += made
        latest.update(zip(param.top, tops, strict=False))
        unread.update(param.top)
        weights |= {v: w for v, w in zip(tops, param.loss_weight, strict=False) if w}
        flags = param.propagate_down[: len(bottoms)]
        stops = tuple(i for i, passes in enumerate(flags) if not (passes or force_backward))
        nodes.append(Node(layer, bottoms, tops, stops))
    outputs = {top: latest[top] for top in sorted(unread)}
    parts = name, origin, nodes, names, outputs, weights, force_backward
    return Graph(*parts, shapes=[()] * len(names), unknown=missing)


def _with_splits(
    layers: Sequence[LayerDefinition], uses: Counter[tuple[int, int]]
) -> Iterator[LayerDefinition]:
    copies: dict[str, Iterator[str]] = {}
    for i, layer in enumerate(layers):
        param, splits = layer.param, []
        param.bottom[:] = [next(copies[x]) if x in copies else x for x in param.bottom]
        for j, name in enumerate(param.top):
            copies[name] = iter([name])
            if uses[i, j] > 1:
                stem = f"{name}_{param.name}_{j}_split"
                tops = [f"{stem}_{k}" for k in range(uses[i, j])]
                split = LayerParameter(name=stem, type="Split", bottom=[name], top=tops)
                if any(param.loss_weight[j : j + 1]):
                    # The first copy takes over the loss, and stays unread.
                    split.loss_weight.extend([param.loss_weight[j], *[0] * (len(tops) - 1)])
                    param.loss_weight[j] = 0
                    tops = tops[1:]
                copies[name] = iter(tops)
                splits.append(LayerDefinition(split, layer.origin))
        yield layer
        yield from splits


def _count_uses(layers: Sequence[LayerDefinition]) -> Counter[tuple[int, int]]:
    """How often each (layer, top) is read. A stated loss weight counts as a reading."""
    uses: Counter[tuple[int, int]] = Counter()
    source: dict[str, tuple[int, int]] = {}
    for i, layer in enumerate(layers):
        uses.update(source[name] for name in layer.param.bottom if name in source)
        source |= {name: (i, j) for j, name in enumerate(layer.param.top)}
        uses.update((i, j) for j, weight in enumerate(layer.param.loss_weight) if weight)
    return uses


def unsplit(layers: Sequence[LayerParameter]) -> list[tuple[int, LayerParameter]]:
    """Copies of layers that Caffe stored, each with its index, less the Splits that it inserted."""
    kept, originals, producers = [], dict[str, str](), dict[str, tuple[LayerParameter, int]]()
    for index, param in enumerate(map(copy.deepcopy, layers)):
        if not _is_automatic_split(param):
            param.bottom[:] = [originals.get(name, name) for name in param.bottom]
            producers |= {name: (param, i) for i, name in enumerate(param.top)}
            kept.append((index, param))
            continue
        originals |= dict.fromkeys(param.top, param.bottom[0])
        if any(param.loss_weight) and param.bottom[0] in producers:  # it took over a loss
            producer, top = producers[param.bottom[0]]
            producer.loss_weight.extend([0] * (len(producer.top) - len(producer.loss_weight)))
            producer.loss_weight[top] = sum(param.loss_weight)
    return kept


def _is_automatic_split(param: LayerParameter) -> bool:
    if param.type != "Split" or len(param.bottom) != 1:
        return False
    # Until 2014 the first top kept the bottom's name.
    tops = all(top in (f"{param.name}_{i}", *param.bottom) for i, top in enumerate(param.top))
    name = rf"(?s){re.escape(param.bottom[0])}_.*_\d+_split"
    return tops and bool(re.fullmatch(name, param.name))
