"""The nets that a log prints, one for each phase, as a single net with rules."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from ...proto.definitions import without
from ...proto.schema import LayerParameter, NetParameter, NetState


class _Slot(NamedTuple):
    """A place in the order of layers."""

    name: str
    versions: dict[bytes, list[int]]  # each form of the layer, with the nets that have it


def merge_nets(nets: Sequence[NetParameter]) -> tuple[NetParameter, list[NetState]]:
    """One net, and for each of those given, the state in which it has exactly that one's layers.

    The rules are written anew: a log lacks the layers that the old ones left out, and `caffe train`
    resets the level. Fields outside the layers are the first net's, as they change no test.
    """
    states, merged = _states([net.state for net in nets]), without(nets[0], "state", "layer")
    for slot in _aligned(nets):
        for version, owners in slot.versions.items():
            merged.layer.append(LayerParameter.FromString(version))
            if len(owners) < len(nets):
                _include(merged.layer[-1], owners, states)
    return merged, states


def _states(logged: list[NetState]) -> list[NetState]:
    """Nets of one phase each get a stage, by its old name if that tells them apart."""
    states = [NetState(phase=state.phase) for state in logged]
    for index, state in enumerate(states):
        others = [x for i, x in enumerate(logged) if i != index and x.phase == state.phase]
        if others:
            taken = {"", *(stage for other in others for stage in other.stage)}
            own = (x for x in logged[index].stage if x not in taken and not x.startswith("net-"))
            state.stage.append(next(own, f"net-{index}"))
    return states


def _aligned(nets: Sequence[NetParameter]) -> list[_Slot]:
    """Each net's layers keep their order, and namesakes share a slot."""
    slots: list[_Slot] = []
    for index, net in enumerate(nets):
        names = [layer.name for layer in net.layer]
        matcher = SequenceMatcher(None, [slot.name for slot in slots], names, autojunk=False)
        before, slots = slots, []
        for change, start, end, first, last in matcher.get_opcodes():
            slots += before[start:end]
            if change != "equal":
                slots += (_Slot(name, defaultdict(list)) for name in names[first:last])
            own = slots[len(slots) - (last - first) :]
            for slot, layer in zip(own, net.layer[first:last], strict=True):
                bare = without(layer, "include", "exclude")
                slot.versions[bare.SerializeToString(deterministic=True)].append(index)
    return slots


def _include(layer: LayerParameter, owners: list[int], states: list[NetState]) -> None:
    for phase in sorted({states[index].phase for index in owners}):
        alike = [index for index, state in enumerate(states) if state.phase == phase]
        if set(alike) <= set(owners):
            layer.include.add(phase=phase)
        else:
            for index in filter(owners.__contains__, alike):
                layer.include.add(phase=phase, stage=states[index].stage)
