"""A convolution with its bias and ReLU, forward, as the engine does it and as libraries fuse it."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from caffe_compat.engine.activations import RELU
from caffe_compat.engine.chain import Chain
from caffe_compat.engine.engine import Engine
from caffe_compat.engine.product import Product
from caffe_compat.engine.streams import Replayed
from caffe_compat.layers.convolution import Convolution
from caffe_compat.proto.binary import Shape

from .subject import Figures, Subject
from .variations import is_matrix_product, rows

_CALLS = 10  # in a graph, so that its launch counts for little


@torch.no_grad()
def epilogues(subject: Subject) -> Figures:
    """The sums over the net's convolutions, and then each layer's own."""
    solver = subject.solver()
    net, engine, by_layer = solver.net, solver.engine, {}
    sums: dict[str, float] = Counter()
    for node in net.nodes:
        if isinstance(layer := node.layer, Convolution) and not layer.transposed:
            for form, call in forms(layer, net.shapes[node.bottoms[0]], engine).items():
                calls = Replayed(partial(_repeat, call), engine.graphs, engine.side)
                with engine.current(), engine.forward_context(steady_shapes=True):
                    time = subject.time(engine, calls) / _CALLS
                by_layer[f"{layer.name}, {form}, ms"] = time
                sums[f"{form}, ms"] += time
    return {**sums, **by_layer}


def _repeat(call: Callable[[], Tensor]) -> None:
    for _ in range(_CALLS):
        call()


def forms(layer: Convolution, bottom: Shape, engine: Engine) -> dict[str, Callable[[], Tensor]]:
    product = Product(layer, engine, None)
    x, weight = map(product.operand, (torch.randn(bottom, device=engine.device), product.weight))
    bias = torch.randn(len(weight), device=engine.device)
    rounded, (stride, pad, dilation, _, _, group) = bias.to(engine.dtype), layer.geometry
    found = {"convolution alone": partial(product.forward, x, weight)}
    if engine.kernels:
        from caffe_compat.engine.kernels.chain import run_chain

        chain = Chain(bias, activation=RELU)
        found["ours"] = lambda: run_chain(chain, product.forward(x, weight))
    if x.is_cuda:
        fused = torch.cudnn_convolution_relu
        found["fused by cuDNN"] = partial(fused, x, weight, rounded, stride, pad, dilation, group)
    if is_matrix_product(layer):
        fused = torch._addmm_activation
        found["1 x 1 only, fused by cuBLAS"] = partial(fused, rounded, rows(x), weight.flatten(1).T)
    return found
