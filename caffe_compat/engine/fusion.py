"""Finding the runs of layers that have a faster equivalent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from torch import Tensor

from ..graph.net import Net, Node
from ..layers.accuracy import Accuracy
from ..layers.arithmetic import Eltwise, Scale
from ..layers.base import Layer, as_tuple
from ..layers.convolution import Convolution
from ..layers.fed import Transformed
from ..layers.inner_product import InnerProduct
from ..layers.loss import SoftmaxWithLoss
from ..layers.neuron import Dropout, ReLU
from ..layers.normalization import LRN, BatchNorm
from ..layers.pooling import Pooling
from ..proto.binary import Shape
from ..proto.schema import enum_name
from .arena import Arena
from .chain import Chain
from .cpu import lrn as cpu_lrn
from .cpu.run import CpuRun
from .engine import Engine
from .product import Product

_L = TypeVar("_L", bound=Layer)
Operation = Callable[..., Tensor]


def fuse(net: Net, engine: Engine, arena: Arena | None) -> list[Node]:
    """Nodes that compute what the net's own do, from the same blobs."""
    if not engine.tuned or (engine.on_gpu and not engine.kernels):
        return net.nodes
    return list(_Fuser(net, engine, arena).nodes())


@dataclass(frozen=True)
class _Run:
    """Operations in turn. The last also gets the other term of the run's sum, if it has one."""

    operations: Sequence[Operation]
    layers: Sequence[Layer]
    shape: Shape  # of its bottom, as set up

    def __call__(self, x: Tensor, *residual: Tensor) -> Tensor:
        if x.ndim != len(self.shape) or x.shape[1] != self.shape[1] or not x.numel():
            for layer in self.layers:  # which know what to make of it, or what to say
                (x,) = as_tuple(layer(x, *residual) if isinstance(layer, Eltwise) else layer(x))
            return x
        for operation in self.operations[:-1]:
            x = operation(x)
        return self.operations[-1](x, *residual)


class _Fuser:
    """Walks the layers in order. Only neighbours are fused, so nothing is reordered."""

    def __init__(self, net: Net, engine: Engine, arena: Arena | None) -> None:
        self.net, self.engine, self.arena = net, engine, arena
        self.shared = {id(each.blob) for each in net.learnables if len(each.users) > 1}
        self.used = {value for node in net.nodes for value in node.bottoms} | {*net.loss_weights}
        self.start = self.next = 0

    def nodes(self) -> Iterator[Node]:
        net = self.net
        while self.next < len(net.nodes):
            self.start = self.next
            first = net.nodes[self.start]
            if operations := self._kernel_run() if self.engine.kernels else self._cpu_run():
                run = slice(self.start, self.next)
                inner = {value for node in net.nodes[run] for value in node.tops}
                bottoms = tuple(v for n in net.nodes[run] for v in n.bottoms if v not in inner)
                operation = _Run(operations, net.sequence[run], net.shapes[bottoms[0]])
                yield Node(operation, bottoms, net.nodes[self.next - 1].tops)
            else:
                self.next = self.start + 1
                yield self._single(net.sequence[self.start], first)

    def _take(self, kind: type[_L], suits: Callable[[_L], bool] = lambda _: True) -> _L | None:
        """Add the next layer to the run, if it is of this kind and simply continues the run."""
        net, i = self.net, self.next
        if i == len(net.nodes) or not isinstance(layer := net.sequence[i], kind):
            return None
        node = net.nodes[i]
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

    def _cpu_run(self) -> list[Operation]:
        """[Convolution or InnerProduct] [chain]."""
        if lrn := self._take(LRN, _is_across_channels):
            return [partial(cpu_lrn.normalize, lrn)]
        product = self._product()
        chain = self._chain(product, lambda _: False)
        return [CpuRun(product, chain, self.engine.onednn)] if product or chain else []

    def _kernel_run(self) -> list[Operation]:
        """[Convolution or InnerProduct] [max Pooling] [chain]. A bias commutes with the maximum."""
        from .kernels.chain import run_chain
        from .kernels.lrn import normalize
        from .kernels.pooling import max_pool, suits_max_pool

        if lrn := self._take(LRN, _is_across_channels):
            return [partial(normalize, lrn)]
        product = self._product()
        operations: list[Operation] = [product] if product else []
        if pooling := self._take(Pooling, suits_max_pool):
            operations.append(partial(max_pool, pooling))
        if chain := self._chain(product, suits_max_pool):
            operations.append(partial(run_chain, chain))
        return operations

    def _product(self) -> Product | None:
        layer: Convolution | InnerProduct | None = self._take(
            Convolution, lambda c: c.channel_axis == 1 and len(c.kernel) == 2
        ) or self._take(InnerProduct, lambda p: p.first_axis == 1)
        if not layer:
            return None
        return Product(layer, self.engine, self.arena, id(layer.storage[0]) in self.shared)

    def _chain(self, product: Product | None, can_pool: Callable[[Pooling], bool]) -> Chain:
        chain = Chain(bias=[*product.layer.storage, None][1] if product else None)
        chain.norm = self._take(BatchNorm, lambda b: not b.scale_bias)
        chain.scale = self._take(Scale, _is_per_channel)
        chain.sum = self._take(Eltwise, _is_plain_sum)
        chain.relu = self._take(ReLU)
        # The kernels pool first, which needs the rest to keep the order of each channel's inputs.
        if not chain.sum and not (chain.relu and chain.relu.slope < 0):
            chain.pooling = self._take(Pooling, can_pool)
        dropout = self._take(Dropout, lambda d: d.training or d.scale_train)
        chain.dropout = dropout if dropout and dropout.training else None
        return chain

    def _single(self, layer: Layer, node: Node) -> Node:
        if not self.engine.kernels:
            return node
        from .kernels.batch import transformed_batch
        from .kernels.loss import softmax_loss, suits_softmax_loss

        if isinstance(layer, Transformed):
            return Node(partial(transformed_batch, layer), node.bottoms, node.tops)
        if isinstance(layer, SoftmaxWithLoss) and suits_softmax_loss(layer):
            return Node(partial(softmax_loss, layer), node.bottoms, node.tops)
        if isinstance(layer, Accuracy) and self.used.isdisjoint(node.tops):
            aside = self.engine.side.run
            return Node(lambda *bottoms: aside(partial(layer, *bottoms)), node.bottoms, node.tops)
        return node


def _is_per_channel(scale: Scale) -> bool:
    return scale.first_axis == 1 and len(scale.blob_specs[0].shape) == 1


def _is_plain_sum(eltwise: Eltwise) -> bool:
    return eltwise.operation == "SUM" and eltwise.coefficients == [1, 1]


def _is_across_channels(lrn: LRN) -> bool:
    options = lrn.param.lrn_param
    small = options.local_size <= 11  # the loops over it are unrolled
    return small and enum_name(options, "norm_region") == "ACROSS_CHANNELS"
