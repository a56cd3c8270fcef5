"""Phase, level and stage: which layers a net has in a given state."""

from collections.abc import Iterator, Sequence

from ..errors import Diagnostic
from ..proto.definitions import LayerDefinition
from ..proto.schema import NetState, NetStateRule


def merged_state(*states: NetState) -> NetState:
    """Later states replace the phase and level of earlier ones, and add to their stages."""
    merged = NetState()
    for state in states:
        merged.MergeFrom(state)
    return merged


def is_included(layer: LayerDefinition, state: NetState) -> bool:
    include, exclude = layer.param.include, layer.param.exclude
    if include:
        return any(_meets(state, rule) for rule in include)
    return not any(_meets(state, rule) for rule in exclude)


def rule_faults(layers: Sequence[LayerDefinition]) -> Iterator[Diagnostic]:
    for layer in layers:
        if layer.param.include and layer.param.exclude:
            yield layer.describe("give include rules or exclude rules, not both", "exclude")


def _meets(state: NetState, rule: NetStateRule) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )
