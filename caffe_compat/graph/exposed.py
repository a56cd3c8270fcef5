"""A net as a function, which must return something, and may not ignore a part of its input.

Caffe's users read any blob that they like, and declare the size that they feed. An export has only
its results, and is given whatever its caller has.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..layers.base import MAX_BLOB_SIZE, Layer
from ..layers.python import Python
from ..layers.shaping import Crop, Silence, Slice, Split
from ..proto.binary import Shape
from .graph import Node
from .net import Net

Axis = tuple[int, int]  # a value, and one of its axes
STRIDE = 256  # a multiple of any usual net's total stride, so that its branches still line up


def return_silenced(net: Net) -> None:
    """If Silence hides all that the net computes, make that its outputs."""
    steps = list(zip(net.sequence, net.nodes, strict=True))
    computed = {v for x, node in steps if node.bottoms and type(x) is not Split for v in node.tops}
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
        for layer, node in reshaped(net, net.shapes, shapes):
            if layer in cutters and _swallows(net.shapes, shapes, node):
                fixed |= dict.fromkeys(group, layer)
                break
    return fixed


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def reshaped(net: Net, old: Sequence[Shape], shapes: list[Shape]) -> Iterator[tuple[Layer, Node]]:
    """Carry new shapes of inputs through `shapes`, layer by layer, until one refuses."""
    if any(math.prod(shapes[value]) > MAX_BLOB_SIZE for value in net.inputs.values()):
        return
    for layer, node in zip(net.sequence, net.nodes, strict=True):
        if any(shapes[value] != old[value] for value in node.bottoms):
            if isinstance(layer, Python):  # its `reshape` may change its state
                return
            try:
                node.carry(shapes)
            except Exception:  # a user's layer may refuse in any way
                return
        yield layer, node


def _silenced(net: Net) -> set[int]:
    steps = zip(net.sequence, net.nodes, strict=True)
    return {v for layer, node in steps if isinstance(layer, Silence) for v in node.bottoms}


def _cutters(net: Net) -> Iterator[Layer]:
    """A Crop to a size that no input sets, and a Slice whose open end is thrown away."""
    varying, silenced = set(net.inputs.values()), _silenced(net)
    for layer, node in zip(net.sequence, net.nodes, strict=True):
        if not varying.isdisjoint(node.bottoms):
            varying.update(node.tops)
        if isinstance(layer, Crop) and node.bottoms[1] not in varying:
            yield layer
        if isinstance(layer, Slice) and node.tops[-1] in silenced:
            yield layer


def _swallows(old: Sequence[Shape], new: Sequence[Shape], node: Node) -> bool:
    bottom, top = node.bottoms[0], node.tops[0]
    sizes = zip(old[bottom], new[bottom], old[top], new[top], strict=True)
    return any(was != now and kept == keeps for was, now, kept, keeps in sizes)
