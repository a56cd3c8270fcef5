"""The faults that a net's text shows before any shape is known, each with its likely fix."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import CaffeError, Diagnostic
from ..layers.base import LAYER_TYPES, MANY, layer_type
from ..proto.definitions import LayerDefinition
from ..proto.origin import suggestion
from ..proto.schema import NetState, enum_name


def layer_faults(layer: LayerDefinition) -> Iterator[Diagnostic]:
    """An unknown type, or numbers of bottoms and tops that the type does not take."""
    param = layer.param
    try:
        kind = layer_type(layer)
    except CaffeError as unknown:
        yield from unknown.faults
        return
    tops = len(param.top) or int(kind.is_loss)
    for noun, count, (least, most) in (
        ("bottom", len(param.bottom), kind.bottoms),
        ("top", tops, kind.tops),
    ):
        if not least <= count <= most:
            allowed = {least: f"{least}", MANY: f"at least {least}"}.get(most, f"{least} to {most}")
            fix = f'add {noun}: "..."' if count < least else f"remove {count - most}"
            cause = f"{param.type} takes {allowed} {noun}(s), not {count}; {fix}"
            yield layer.describe(cause, (noun, min(count, most)))
    if len(param.loss_weight) not in (0, tops):
        yield layer.describe("give one loss_weight for each top, or none", "loss_weight")
    if len(param.propagate_down) not in (0, len(param.bottom)):
        yield layer.describe("give one propagate_down for each bottom, or none", "propagate_down")


def name_faults(
    layers: Sequence[LayerDefinition], left_out: Sequence[LayerDefinition], state: NetState
) -> Iterator[Diagnostic]:
    """Bottoms that nothing has produced, and tops that something has."""
    producers: dict[str, LayerDefinition] = {}
    readers: Counter[str] = Counter()  # of each name's latest value
    missing: set[str] = set()
    for i, layer in enumerate(layers):
        param = layer.param
        for j, name in enumerate(param.bottom):
            if name not in producers and name not in missing:
                missing.add(name)
                hint = _whereabouts(name, layers[i + 1 :], left_out, state)
                hint = hint or _likely_meant(layer, j, layers[:i])
                cause = f'no earlier layer produces bottom "{name}"'
                yield layer.describe(cause, ("bottom", j)).hinting(hint)
        readers.update(param.bottom)
        for j, name in enumerate(param.top):
            in_place = param.bottom[j : j + 1] == [name]
            if name in producers and missing.isdisjoint(param.bottom[j : j + 1]):
                if not in_place:
                    yield layer.describe(_second_source(name, layer, producers[name]), ("top", j))
                elif readers[name] > 1:
                    cause = f'it cannot work in place on "{name}", which is also read elsewhere'
                    yield layer.describe(f"{cause}; rename its top", ("top", j))
            producers[name] = layer
            readers[name] = any(param.loss_weight[j : j + 1])


def _whereabouts(
    name: str,
    later: Sequence[LayerDefinition],
    left_out: Sequence[LayerDefinition],
    state: NetState,
) -> str:
    for layer in left_out:
        if _makes(layer, name):
            rule = "include" if layer.param.include else "exclude"
            phase = enum_name(state, "phase")
            return (
                f" in this phase, level and stage: the {rule} rule of {cited(layer, rule)} "
                f"leaves that layer out of this {phase} net"
            )
    for layer in later:
        if _makes(layer, name):
            return f"; layers run in file order, so move it after {cited(layer)}"
    return ""


def _makes(layer: LayerDefinition, name: str) -> bool:
    return name in layer.param.top and name not in layer.param.bottom


def _likely_meant(layer: LayerDefinition, index: int, earlier: Sequence[LayerDefinition]) -> str:
    name, producers = layer.param.bottom[index], [x for x in earlier if x.param.top]
    if not producers:
        return "; add an Input or Data layer"
    for other in producers:
        if other.param.name == name:
            return f'; the top of layer {cited(other)} is "{other.param.top[0]}"'
    if near := suggestion(name, (top for x in producers for top in x.param.top)):
        return near
    if index == 1 and (is_loss(layer) or layer.param.type == "Accuracy"):
        return f'; give the data layer a second top, "{name}"'
    return f'; the last top before it is "{producers[-1].param.top[0]}"'


def _second_source(name: str, layer: LayerDefinition, first: LayerDefinition) -> str:
    fix = "rename one of them"
    if not layer.param.bottom and not first.param.bottom:
        fix += ", or give each layer its own include { phase: ... }"
    return f'top "{name}" is already produced by {cited(first)}; {fix}'


def cited(layer: LayerDefinition, field: str = "") -> str:
    """Another layer and its line, as a message mentions them."""
    return f'"{layer.param.name}" ({layer.origin.at(field) if field else layer.origin})'


def is_loss(layer: LayerDefinition) -> bool:
    return layer.param.type in LAYER_TYPES and layer_type(layer).is_loss
