"""The places in a net where Caffe computes a wrong value or gradient, and we the right one."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from operator import eq

from ..errors import Diagnostic
from ..graph.graph import Graph, Node
from ..layers.arithmetic import Scale
from ..layers.base import Layer
from ..layers.neuron import Dropout, ReLU
from ..layers.normalization import MVN


def hazards(net: Graph, iter_size: int | None = None) -> Iterator[Diagnostic]:
    """`iter_size` is the solver's for a net that is being trained, and otherwise None."""
    yield from _overwrites(net, training=iter_size is not None)
    doubts = [node.definition.doubt for node in net.nodes if node.definition.doubt]
    yield from {doubt.cause: doubt for doubt in reversed(doubts)}.values()  # the first of each
    owners = (each.users for each in net.learnables if each.lr_mult or net.force_backward)
    learning = {layer for users in owners for layer, index in users if index == 0}
    for layer, node in _set_up(net):
        if layer.is_loss and net.readers[node.tops[0]]:
            cause = "another layer reads this loss, which makes Caffe miscount the total loss"
            yield _hazard(layer, cause)
        if isinstance(layer, Scale) and iter_size and node.bottoms[0] in net.blocked:
            # Caffe's Scale leaves scratch values in its bottom's gradient. The layer before reads
            # them only if another of its tops makes it run backward.
            siblings = net.producers[node.bottoms[0]].tops
            learns = layer in learning or net.blocked.isdisjoint(node.bottoms[1:] or node.bottoms)
            if learns and not net.blocked.issuperset(siblings):
                cause = "despite propagate_down: false, Caffe adds scratch values to the gradient"
                yield _hazard(layer, cause)
        if isinstance(layer, Scale) and len(node.bottoms) == 1 and (iter_size or 1) > 1:
            shape = net.shapes[node.bottoms[0]]
            if layer in learning and set(shape[: layer.first_axis]) <= {1}:
                cause = "at batch 1 Caffe keeps only the last of iter_size passes in its gradient"
                yield _hazard(layer, cause)


def _hazard(layer: Layer, cause: str) -> Diagnostic:
    hint = "; the right one is computed here, so results differ from Caffe's"
    return layer.definition.describe(cause).hinting(hint)


def _set_up(net: Graph) -> Iterator[tuple[Layer, Node]]:
    return ((node.layer, node) for node in net.nodes if node.layers)


def _overwrites(net: Graph, training: bool) -> Iterator[Diagnostic]:
    """Follow Caffe's buffers, which in-place layers overwrite and Split and Flatten share."""
    buffer: dict[int, int] = {}  # of each value
    writes: dict[int, list[Layer]] = defaultdict(list)  # to each buffer, so far
    seen: dict[int, int] = defaultdict(int)  # how many of them each value includes
    # The layers whose backward passes need each buffer, grouped by their kind, since a layer that
    # overwrites it harms either all of a kind or none.
    needed: dict[int, dict[object, list[Layer]]] = defaultdict(dict)
    for layer, node in _set_up(net):
        for value in node.bottoms:
            buffer.setdefault(value, value)  # a faulty layer's top, in an outline
            for writer in writes[buffer[value]][seen[value] : seen[value] + 1]:
                cause = f'in Caffe, "{writer.name}" overwrites its bottom and spoils its value'
                yield _hazard(layer, cause)
        same_names = list(map(eq, layer.param.top, layer.param.bottom))
        for i, top in enumerate(node.tops):
            in_place = i < len(same_names) and same_names[i]
            aliased = node.bottoms[0] if layer.caffe_top_aliases_bottom else top
            buffer[top] = buffer.get(node.bottoms[i] if in_place else aliased, top)
            if in_place and not (isinstance(layer, Dropout) and not layer.training):
                if not layer.caffe_runs_in_place or (
                    training and layer.caffe_runs_in_place == "forward"
                ):
                    cause = f"Caffe's {layer.param.type} cannot give the right result in place"
                    yield _hazard(layer, cause)
                readers = needed[buffer[top]]
                spoilt = [k for k in readers if training and not _spares(layer, readers[k][0])]
                for reader in chain.from_iterable(map(readers.pop, spoilt)):
                    cause = f'in Caffe it overwrites what "{reader.name}" needs for its gradient'
                    yield _hazard(layer, cause)
                writes[buffer[top]].append(layer)
            seen[top] = len(writes[buffer[top]])
        values = {"bottom": node.bottoms, "top": node.tops, "both": node.bottoms + node.tops}
        for each in {buffer[value] for value in values.get(layer.caffe_backward_reads or "", ())}:
            needed[each].setdefault((type(layer), layer.caffe_backward_reads), []).append(layer)


def _spares(writer: Layer, reader: Layer) -> bool:
    """A ReLU needs only signs; and where a plain ReLU changes a value, no gradient comes back."""
    if isinstance(reader, ReLU):
        return isinstance(writer, Dropout | ReLU)
    rectifies = isinstance(writer, ReLU) and not writer.slope
    reads_top = reader.caffe_backward_reads in ("top", "both")
    return rectifies and reads_top and not isinstance(reader, MVN)
