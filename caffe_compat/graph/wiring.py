"""Blob names resolved to numbered values, each written once.

An in-place layer makes a new value under the old name. A value with several readers gets Caffe's
Split layer, so every value has at most one reader.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.schema import LayerParameter, Message
from .definition_faults import is_loss, layer_faults, name_faults
from .state import is_included, rule_faults

MAX_LAYERS = 50_000
MAX_FAULTS = 50  # after which no more are looked for
UNNAMED_LOSS = "(automatic)"
MISSING = -1  # the value of a bottom that no layer produces


@dataclass
class Wiring:
    layers: list[LayerDefinition] = field(default_factory=list)
    bottoms: list[tuple[int, ...]] = field(default_factory=list)
    tops: list[tuple[int, ...]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of each value
    producers: list[int] = field(default_factory=list)  # the layer of each value
    loss_weights: dict[int, float] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)  # the unread values, sorted by name


def wire(definition: NetDefinition, state: Message) -> tuple[Wiring, list[str]]:
    """Copies of the layers that a net has in this state, connected; and the faults in doing so."""
    if len(definition.layers) > MAX_LAYERS:
        cause = f"a net may have at most {MAX_LAYERS:,} layers, not {len(definition.layers):,}"
        raise definition.layers[MAX_LAYERS].error(cause)
    included = [
        LayerDefinition(copy.deepcopy(layer.param), layer.origin)
        for layer in definition.layers
        if is_included(layer, state)
    ]
    if not included:
        raise definition.origin.error("the net has no layers for this phase, level and stage")
    left_out = [layer for layer in definition.layers if not is_included(layer, state)]
    found = chain(
        rule_faults(definition.layers),
        name_faults(included, left_out, state),
        *map(layer_faults, included),
    )
    faults = list(islice(found, MAX_FAULTS))
    layers = list(_with_splits(included, _count_uses(included)))
    if not faults:  # a name may yet clash with that of an inserted Split's top
        faults += islice(name_faults(layers, [], state), 1)
    return _connect(layers), faults


def _connect(layers: Sequence[LayerDefinition]) -> Wiring:
    """As far as any faults allow. The layers are rewritten as Caffe would store them."""
    wiring, latest, unread = Wiring(), dict[str, int](), set[str]()
    for layer in layers:
        param = layer.param
        bottoms = tuple(latest.get(name, MISSING) for name in param.bottom)
        unread.difference_update(param.bottom)
        if is_loss(layer) and not param.loss_weight:
            param.loss_weight.extend([1, *[0] * (len(param.top) - 1)])
        names = list(param.top) or [UNNAMED_LOSS] * is_loss(layer)
        tops = tuple(range(len(wiring.names), len(wiring.names) + len(names)))
        latest.update(zip(param.top, tops, strict=False))
        unread.update(param.top)
        wiring.producers += [len(wiring.layers)] * len(tops)
        wiring.layers.append(layer)
        wiring.bottoms.append(bottoms)
        wiring.tops.append(tops)
        wiring.names += names
        wiring.loss_weights |= {v: w for v, w in zip(tops, param.loss_weight, strict=False) if w}
    wiring.outputs = {name: latest[name] for name in sorted(unread)}
    return wiring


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
