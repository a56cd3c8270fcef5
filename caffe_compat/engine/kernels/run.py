"""The kernels that do a run of layers."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from ...graph.graph import Operation
from ...layers.base import Layer
from ...layers.data import ImageSource
from ...layers.loss import SoftmaxWithLoss
from ...layers.normalization import LRN
from ...layers.pooling import Pooling
from ..arena import Arena
from ..chain import Chain
from ..engine import Engine
from ..product import leading_product
from .batch import transformed_batch
from .chain import run_chain
from .loss import softmax_loss
from .lrn import normalize
from .pooling import max_pool


def kernel_run(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    match layers[0]:
        case LRN() as lrn:
            return partial(normalize, lrn)
        case ImageSource() as source:
            return partial(transformed_batch, source)
        case SoftmaxWithLoss() as loss:
            return partial(softmax_loss, loss)
    if product := leading_product(layers, engine, arena):
        return partial(_in_turn, [product, after_product(product.layer, layers[1:])])
    return after_product(None, layers)


def after_product(product: Layer | None, rest: Sequence[Layer]) -> Operation:
    """The layers that follow a Convolution or InnerProduct, if there is one, and its bias."""
    steps: list[Callable[..., Tensor]] = []
    # A bias commutes with the maximum, so it can wait for the chain.
    if rest and isinstance(rest[0], Pooling):
        steps.append(partial(max_pool, rest[0]))
        rest = rest[1:]
    if chain := Chain.of(product, rest):
        steps.append(partial(run_chain, chain))
    return partial(_in_turn, steps)


def _in_turn(steps: Sequence[Callable[..., Tensor]], x: Tensor, *residual: Tensor) -> Tensor:
    """The last also gets the other term of the run's sum, if it has one."""
    for step in steps[:-1]:
        x = step(x)
    return steps[-1](x, *residual) if steps else x
