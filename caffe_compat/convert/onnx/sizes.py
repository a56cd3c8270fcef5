"""Which sizes of a net's inputs an export can leave free, found by trying others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from ...graph.exposed import STRIDE, Axis, fixed_axes, reshaped, resized
from ...graph.graph import Node
from ...graph.net import Net
from ...layers.arithmetic import Broadcasting, Eltwise
from ...layers.base import Layer
from ...layers.convolution import Convolution
from ...layers.custom import Custom
from ...layers.indexing import Filter
from ...layers.inner_product import InnerProduct
from ...layers.neuron import Neuron
from ...layers.normalization import Softmax
from ...layers.pooling import Pooler
from ...layers.recurrent import Recurrent
from ...layers.shaping import Concat, Split
from ...proto.binary import Shape

# A fork's `onnx` module may add to these three.
# Layers whose traced operators are the same for bottoms of any size.
SAME_AT_ANY_SIZE: list[type[Layer]] = [Broadcasting, Concat, Eltwise, Neuron, Softmax, Split]
# Layers whose trace holds for one image size only, as when it follows one side of a branch.
NEED_FIXED_IMAGE: list[type[Layer]] = [Custom, Pooler]
# Layers with one of the OPERATIONS that, unlike the others, mentions its bottoms' sizes.
SIZED_OPERATIONS: list[type[Layer]] = []


@dataclass
class Sizes:
    """The axes that may vary, named if they are an input's or follow a batch.

    In `shapes` they are larger than declared, since a trace may take a size of 1 for a fixed one.
    """

    shapes: list[Shape]
    free: dict[Axis, str | None] = field(default_factory=dict)


def free_sizes(net: Net, steps: Sequence[Node]) -> Sizes:
    sizes, inputs = Sizes(net.shapes), [value for value in net.inputs.values() if net.shapes[value]]
    named = {"batch": [(value, _batch_axis(net, net.shapes[value])) for value in inputs]}
    if not any(map(_needs_fixed_image, steps)):
        images = [value for value in inputs if len(net.shapes[value]) == 4]
        named |= {"height": [(v, 2) for v in images], "width": [(v, 3) for v in images]}
    fixed = fixed_axes(net)
    for name, axes in named.items():
        _free(sizes, net, name, [axis for axis in axes if axis not in fixed])
    return sizes


def mentions_sizes(node: Node) -> bool:
    """False if its operators are the same for bottoms of any size."""
    layer = node.layer
    if node.operation is not layer:
        return isinstance(layer, tuple(SIZED_OPERATIONS))
    if isinstance(layer, Convolution):
        return layer.channel_axis != 1 or len(layer.kernel) > 3
    return not isinstance(layer, tuple(SAME_AT_ANY_SIZE))


def _needs_fixed_image(node: Node) -> bool:
    return node.operation is node.layer and isinstance(node.layer, tuple(NEED_FIXED_IMAGE))


def _batch_axis(net: Net, shape: Shape) -> int:
    """Sequences and their states have time first."""
    recurrent = (layer for layer in net.sequence if isinstance(layer, Recurrent))
    return int(any(shape[:2] in ((r.steps, r.streams), (1, r.streams)) for r in recurrent))


def _free(sizes: Sizes, net: Net, name: str, axes: list[Axis]) -> None:
    """Free each of these axes of inputs that can grow, alone or else with others of its size."""
    # Rounding can make a height follow the input's at some sizes only, and a Filter drops items.
    followed = name == "batch" and not any(isinstance(each, Filter) for each in net.sequence)
    labels = (f"{name}{i}" if i > 1 else name for i in count(1))
    for value, axis in axes:
        if (value, axis) in sizes.free:
            continue
        size = sizes.shapes[value][axis]
        larger = 2 * size if name == "batch" else size + STRIDE
        alike = [(v, k) for v, k in axes if sizes.shapes[v][k] == size and (v, k) not in sizes.free]
        trials = [[(value, axis)], alike] if len(alike) > 1 else [alike]
        for group in trials:
            if shapes := _shapes_with(net, sizes.shapes, group, larger):
                label = next(labels)
                for changed, change in _changes(sizes.shapes, shapes):
                    named = changed in group or (followed and change == (size, larger))
                    sizes.free[changed] = label if named else None
                sizes.shapes = shapes
                break


def _changes(old: list[Shape], new: list[Shape]) -> Iterator[tuple[Axis, tuple[int, int]]]:
    for value, shapes in enumerate(zip(old, new, strict=True)):
        for axis, (before, after) in enumerate(zip(*shapes, strict=False)):
            if before != after:
                yield (value, axis), (before, after)


def _shapes_with(net: Net, old: list[Shape], axes: list[Axis], size: int) -> list[Shape] | None:
    """Every shape once these axes of inputs have this size, or None if a layer refuses."""
    shapes = list(old)
    for value, axis in axes:
        shapes[value] = resized(old[value], axis, size)
    passed = list(reshaped(net, old, shapes))
    for node in passed:
        layer = node.layer
        if all(shapes[value] == old[value] for value in node.bottoms):
            continue
        if isinstance(layer, Recurrent) and shapes[node.bottoms[0]][0] != layer.steps:
            return None  # it is unrolled, as in Caffe
        if isinstance(layer, InnerProduct | Recurrent) and axes[0][1] > 1:
            return None  # a Reshape's -1 has made more items of more pixels
    return shapes if len(passed) == len(net.nodes) else None
