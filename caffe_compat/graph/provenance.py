"""Where the shapes that a layer refuses came from."""

from collections.abc import Sequence

from ..proto.binary import Shape, describe
from ..proto.definitions import LayerDefinition
from .definition_faults import cited
from .options import stray_blocks
from .wiring import Wiring

_MOST_CITED = 4


def explained(fault: str, wiring: Wiring, shapes: Sequence[Shape], index: int) -> str:
    """A fault in setting up a layer, followed by its likely causes."""
    bottoms, cause = wiring.bottoms[index], fault.rpartition('": ')[2]
    notes = [with_stray_blocks(fault, wiring.layers[index])]
    if any(word in cause for word in ("bottom", *(describe(shapes[v]) for v in bottoms))):
        first_of_shape = {shapes[value]: value for value in reversed(bottoms)}
        shown = sorted(first_of_shape.values(), key=bottoms.index)[:_MOST_CITED]
        notes += [_source(value, wiring, shapes) for value in shown]
    return ". ".join(notes)


def with_stray_blocks(fault: str, layer: LayerDefinition) -> str:
    """An option that seems to be missing may have been written in another type's block."""
    return ". ".join([fault, *(sentence for _, sentence in stray_blocks(layer))])


def _source(value: int, wiring: Wiring, shapes: Sequence[Shape]) -> str:
    """The last layer to have changed this shape, rather than passed it on."""
    shape, name = shapes[value], None
    while True:
        index = wiring.producers[value]
        layer, bottoms = wiring.layers[index], wiring.bottoms[index]
        if layer.param.type != "Split":
            name = name or wiring.names[value]
            if layer.param.top != layer.param.bottom or shapes[bottoms[0]] != shape:
                break
        value = bottoms[0]
    given = f", which was given {describe(shapes[bottoms[0]])}" if len(bottoms) == 1 else ""
    return f'"{name}" is {describe(shape)}, from layer {cited(layer)}{given}'
