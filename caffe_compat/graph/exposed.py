"""What an export must settle: which blobs it returns, and which input sizes it must refuse.

In Caffe a user can read any blob, even a silenced one, and declares the input's size. An export
gives only its outputs, and may be called with a larger input, which a Crop would silently cut.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..layers.base import MAX_BLOB_SIZE, Layer
from ..layers.python import Python
from ..layers.shaping import Crop, Slice
from ..proto.binary import Shape
from .graph import Node
from .net import Net

Axis = tuple[int, int]  # a value, and one of its axes
STRIDE = 256  # a multiple of any usual net's total stride, so that its branches still line up


def return_silenced(net: Net) -> None:
    """If Silence hides all that the net computes, make that its outputs."""
    computed = {v for x in net.nodes if x.bottoms and x.type != "Split" for v in x.tops}
    if net.loss_weights or not computed.isdisjoint(net.outputs.values()):
        return
    ends = computed & _silenced(net)
    named = net.outputs | {net.names[value]: value for value in sorted(ends)}
    net.outputs = dict(sorted(named.items()))
    net.nodes = [
        replace(x, bottoms=tuple(v for v in x.bottoms if v not in ends), stops=())
        if x.type == "Silence"
        else x
        for x in net.nodes
    ]
    net.__post_init__()


def fixed_axes(net: Net) -> dict[Axis, Layer]:
    """The axes of inputs along which anything more would be cut off, with the layer that cuts."""
    cutters, fixed = set(_cutters(net)), dict[Axis, Layer]()
    axes = [(v, k) for v in net.inputs.values() for k in range(len(net.shapes[v]))]
    groups = [(axis,) for axis in axes] + [tuple(x for x in axes if x[1] == k) for _, k in axes]
    for group in dict.fromkeys(groups) if cutters else ():
        if not fixed.keys().isdisjoint(group):
            continue
        shapes = list(net.shapes)
        for value, axis in group:
            size = shapes[value][axis]
            shapes[value] = resized(shapes[value], axis, size + STRIDE if axis else 2 * size)
        for node in reshaped(net, net.shapes, shapes):
            if node in cutters and _ignores_growth(net.shapes, shapes, node):
                fixed |= dict.fromkeys(group, node.layer)
                break
    return fixed


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def reshaped(net: Net, old: Sequence[Shape], shapes: list[Shape]) -> Iterator[Node]:
    """Carry new shapes of inputs through `shapes`, layer by layer, until one refuses."""
    if any(math.prod(shapes[value]) > MAX_BLOB_SIZE for value in net.inputs.values()):
        return
    for node in net.nodes:
        if any(shapes[value] != old[value] for value in node.bottoms):
            if isinstance(node.layer, Python):  # its `reshape` may change its state
                return
            try:
                node.carry(shapes)
            except Exception:  # a user's layer may refuse in any way
                return
        yield node


def _silenced(net: Net) -> set[int]:
    return {v for node in net.nodes if node.type == "Silence" for v in node.bottoms}


def _cutters(net: Net) -> Iterator[Node]:
    """A Crop to a size that no input sets, and a Slice whose open end is thrown away."""
    varying, silenced = set(net.inputs.values()), _silenced(net)
    for node in net.nodes:
        if not varying.isdisjoint(node.bottoms):
            varying.update(node.tops)
        if isinstance(node.layer, Crop) and node.bottoms[1] not in varying:
            yield node
        if isinstance(node.layer, Slice) and node.tops[-1] in silenced:
            yield node


def _ignores_growth(old: Sequence[Shape], new: Sequence[Shape], node: Node) -> bool:
    bottom, top = node.bottoms[0], node.tops[0]
    sizes = zip(old[bottom], new[bottom], old[top], new[top], strict=True)
    return any(was != now and kept == keeps for was, now, kept, keeps in sizes)
