"""Which sizes of a net's inputs an export can leave free, found by trying others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ..errors import CaffeError
from ..graph.net import Net
from ..layers.arithmetic import Broadcasting, Eltwise
from ..layers.convolution import Convolution
from ..layers.custom import Custom
from ..layers.detection import DetectionOutput, PriorBox
from ..layers.neuron import Neuron
from ..layers.normalization import Softmax
from ..layers.pooling import Pooler
from ..layers.recurrent import Recurrent
from ..layers.shaping import Concat, Split
from ..proto.binary import Shape
from .onnx_operators import Step

Axis = tuple[int, int]  # a value, and one of its axes
_STRIDE = 256  # a multiple of any usual net's total stride, so that its branches still line up


def free_axes(net: Net, steps: Sequence[Step]) -> dict[Axis, str | None]:
    """The axes that may vary. Those of inputs have names, as do those that follow a batch."""
    free: dict[Axis, str | None] = {}
    inputs = [value for value in net.inputs.values() if net.shapes[value]]
    batches = [(value, _batch_axis(net, net.shapes[value])) for value in inputs]
    images = [value for value in inputs if len(net.shapes[value]) == 4]
    trials = [("batch", batches, lambda size: 2 * size)]
    if not any(map(_needs_fixed_image, steps)):
        for name, axis in ("height", 2), ("width", 3):
            trials.append((name, [(value, axis) for value in images], lambda n: n + _STRIDE))
    for name, axes, grow in trials:
        for i, ((value, axis), shapes) in enumerate(sorted(_accepted(net, axes, grow))):
            label = f"{name}{i + 1}" if i else name
            followed = net.shapes[value][axis], shapes[value][axis]
            for other, pair in enumerate(zip(net.shapes, shapes, strict=True)):
                for k, sizes in enumerate(zip(*pair, strict=True)):
                    if sizes[0] != sizes[1]:
                        # Rounding can make a height follow the input's at some sizes only.
                        same = sizes == followed and (name == "batch" or other in inputs)
                        free[other, k] = label if same else None
    return free


def mentions_sizes(step: Step) -> bool:
    """False if its operators are the same for bottoms of any size."""
    layer, node = step
    if node.operation is not layer:
        return isinstance(layer, DetectionOutput)
    if isinstance(layer, Convolution):
        return layer.channel_axis != 1 or len(layer.kernel) > 3
    return not isinstance(layer, Broadcasting | Concat | Eltwise | Neuron | Softmax | Split)


def _needs_fixed_image(step: Step) -> bool:
    """A trace follows one side of a branch on a size. Prior boxes are best left a constant."""
    layer, node = step
    return node.operation is layer and isinstance(layer, Custom | Pooler | PriorBox)


def _batch_axis(net: Net, shape: Shape) -> int:
    """Sequences and their states have time first."""
    recurrent = (layer for layer in net.sequence if isinstance(layer, Recurrent))
    return int(any(shape[:2] in ((r.steps, r.streams), (1, r.streams)) for r in recurrent))


def _accepted(
    net: Net, axes: Sequence[Axis], grow: Callable[[int], int]
) -> Iterator[tuple[Axis, list[Shape]]]:
    """The axes that can grow, alone or else with those of their size, and all shapes then."""
    tied = defaultdict(list)
    for value, axis in axes:
        if shapes := _shapes_with(net, [(value, axis)], grow):
            yield (value, axis), shapes
        else:
            tied[net.shapes[value][axis]].append((value, axis))
    for group in tied.values():
        if len(group) > 1 and (shapes := _shapes_with(net, group, grow)):
            yield group[0], shapes


def _shapes_with(net: Net, axes: Sequence[Axis], grow: Callable[[int], int]) -> list[Shape] | None:
    shapes = list(net.shapes)
    for value, axis in axes:
        shapes[value] = tuple(grow(n) if k == axis else n for k, n in enumerate(shapes[value]))
    for layer, node in zip(net.sequence, net.nodes, strict=True):
        bottoms = [shapes[value] for value in node.bottoms]
        if bottoms == [net.shapes[value] for value in node.bottoms]:
            continue
        if isinstance(layer, Recurrent) and bottoms[0][0] != layer.steps:
            return None  # it is unrolled, as in Caffe
        try:
            tops = layer.top_shapes(*bottoms)
        except (CaffeError, RuntimeError):
            return None
        for value, shape in zip(node.tops, tops, strict=True):
            shapes[value] = shape
    return shapes
