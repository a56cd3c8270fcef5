"""Finding the runs of layers that have a faster equivalent."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar, cast

from ..graph.net import Net, Node
from ..layers.accuracy import Accuracy
from ..layers.arithmetic import Eltwise, Scale
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.data import ImageSource
from ..layers.inner_product import InnerProduct
from ..layers.loss import SoftmaxWithLoss
from ..layers.neuron import Dropout, ReLU
from ..layers.normalization import LRN, BatchNorm
from ..layers.pooling import Pooling
from ..proto.schema import enum_name
from .arena import Arena
from .cpu.run import cpu_run
from .engine import Engine
from .proof import Builder, Operation, Proven

_L = TypeVar("_L", bound=Layer)


def fuse(net: Net, engine: Engine, arena: Arena | None) -> list[Node]:
    """Nodes that compute what the net's own do, from the same blobs."""
    if not engine.tuned or (engine.on_gpu and not engine.kernels):
        return unfused(net, engine)
    return list(_Fuser(net, engine, arena).nodes())


def unfused(net: Net, engine: Engine) -> list[Node]:
    """A node for each layer."""
    return list(_Fuser(net, engine, None).layer_nodes()) if engine.tuned else net.nodes


def _itself(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    return layers[0]


class _Fuser:
    """Walks the layers in order. Only neighbours are fused, so nothing is reordered."""

    def __init__(self, net: Net, engine: Engine, arena: Arena | None) -> None:
        self.net, self.engine, self.arena = net, engine, arena
        self.used = {value for node in net.nodes for value in node.bottoms} | {*net.loss_weights}
        self.share = 1 / max(sum(map(_depends_on_layout, net.sequence)), 1)
        self.start = self.next = 0

    def nodes(self) -> Iterator[Node]:
        while self.next < len(self.net.nodes):
            self.start = self.next
            build = self._kernel_run() if self.engine.kernels else self._cpu_run()
            if self.next > self.start:
                yield self._proven(self.start, self.next, build)
            else:
                self.next += 1
                yield self._single(self.start)

    def layer_nodes(self) -> Iterator[Node]:
        for i, layer in enumerate(self.net.sequence):
            yield (
                self._proven(i, i + 1, _itself) if _depends_on_layout(layer) else self.net.nodes[i]
            )

    def _proven(self, start: int, end: int, build: Builder) -> Node:
        net, nodes = self.net, self.net.nodes[start:end]
        inner = {value for node in nodes for value in node.tops}
        bottoms = tuple(value for node in nodes for value in node.bottoms if value not in inner)
        shape = net.shapes[bottoms[0]] if bottoms else ()
        run = Proven(net.sequence[start:end], build, self.engine, self.arena, shape, self.share)
        return Node(run, bottoms, nodes[-1].tops)

    def _take(self, kind: type[_L], suits: Callable[[_L], bool] = lambda _: True) -> _L | None:
        """Add the next layer to the run, if it is of this kind and simply continues the run."""
        net, i = self.net, self.next
        if i == len(net.nodes) or net.sequence[i].kind is not kind:
            return None
        layer, node = cast(_L, net.sequence[i]), net.nodes[i]
        if (len(node.bottoms), len(node.tops)) != (2 if kind is Eltwise else 1, 1):
            return None
        reshaped = any(a is not b for a, b in zip(layer.blobs, layer.storage, strict=True))
        if reshaped or len(net.shapes[node.bottoms[0]]) < 2 or not suits(layer):
            return None
        if i > self.start and not self._may_hide(i - 1):
            return None
        self.next += 1
        return layer

    def _may_hide(self, index: int) -> bool:
        """Whether this layer's top goes to the next layer, and nothing else needs it."""
        net, (value,) = self.net, self.net.nodes[index].tops
        if value not in net.nodes[index + 1].bottoms:
            return False
        if value in net.blocked or value in net.loss_weights:
            return False
        if not net.observer:
            return True
        # A blob in view shows its last value and, in training, the gradient of its first.
        writer, reader = (layer.param for layer in net.sequence[index : index + 2])
        trained = self.arena is not None and net.loss_weights
        return writer.top == reader.top and (writer.top == writer.bottom[:1] or not trained)

    def _cpu_run(self) -> Builder:
        """LRN, or [Convolution or InnerProduct] [chain]."""
        if not self._take(LRN, _is_across_channels):
            self._take_product()
            self._take_chain(lambda _: False)
        return cpu_run

    def _kernel_run(self) -> Builder:
        """LRN, or [Convolution or InnerProduct] [max Pooling] [chain]."""
        from .kernels.pooling import suits_max_pool
        from .kernels.run import kernel_run

        if not self._take(LRN, _is_across_channels):
            self._take_product()
            self._take(Pooling, suits_max_pool)
            self._take_chain(suits_max_pool)
        return kernel_run

    def _take_product(self) -> None:
        if not self._take(Convolution, lambda c: c.channel_axis == 1 and len(c.kernel) == 2):
            self._take(InnerProduct, lambda p: p.first_axis == 1)

    def _take_chain(self, can_pool: Callable[[Pooling], bool]) -> None:
        self._take(BatchNorm, lambda b: not b.scale_bias)
        self._take(Scale, _is_per_channel)
        summed, relu = self._take(Eltwise, _is_plain_sum), self._take(ReLU)
        # The kernels pool first, which needs the rest to keep the order of each channel's inputs.
        if not summed and not (relu and relu.slope < 0):
            self._take(Pooling, can_pool)
        self._take(Dropout, lambda d: d.training or d.scale_train)

    def _single(self, index: int) -> Node:
        layer, node = self.net.sequence[index], self.net.nodes[index]
        if _depends_on_layout(layer):
            return self._proven(index, index + 1, _itself)
        if not self.engine.kernels:
            return node
        from .kernels.loss import suits_softmax_loss
        from .kernels.run import kernel_run

        loss = type(layer) is SoftmaxWithLoss and suits_softmax_loss(layer)
        if loss or layer.kind is ImageSource:
            return self._proven(index, index + 1, kernel_run)
        if type(layer) is Accuracy and self.used.isdisjoint(node.tops):
            aside = self.engine.side.run
            return Node(lambda *bottoms: aside(partial(layer, *bottoms)), node.bottoms, node.tops)
        return node


def _depends_on_layout(layer: Layer) -> bool:
    """Whether channels-last blobs send it to other kernels of a library than `--plain` uses."""
    if type(layer) is Pooling:
        return layer.method != "STOCHASTIC"
    return layer.kind in (Convolution, LRN)


def _is_per_channel(scale: Scale) -> bool:
    return scale.first_axis == 1 and len(scale.blob_specs[0].shape) == 1


def _is_plain_sum(eltwise: Eltwise) -> bool:
    return eltwise.operation == "SUM" and eltwise.coefficients == [1, 1]


def _is_across_channels(lrn: LRN) -> bool:
    options = lrn.param.lrn_param
    small = options.local_size <= 11  # the loops over it are unrolled
    return small and enum_name(options, "norm_region") == "ACROSS_CHANNELS"
