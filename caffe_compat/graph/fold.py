"""The pass that merges BatchNorm, Scale and Bias into the product before them."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..layers.arithmetic import Bias, Scale
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from ..layers.normalization import BatchNorm
from ..proto.definitions import LayerDefinition
from .affine import gain_and_shift, is_per_channel
from .graph import Graph
from .matching import Run, replace_runs


@torch.no_grad()
def fold(graph: Graph) -> Graph:
    """The operation of each such run is a new Convolution or InnerProduct, with new blobs."""
    return replace_runs(graph, _folded, apart=True)


def _folded(run: Run) -> Layer | None:
    product = run.take(Convolution) or run.take(InnerProduct)
    if not product:
        return None
    axis = product.channel_axis if isinstance(product, Convolution) else product.first_axis
    axes = axis, axis - len(run.graph.shapes[run.start.tops[0]])

    def fits(layer: Scale | Bias) -> bool:
        return not layer.blob_specs[0].shape or is_per_channel(layer, axes)

    while (
        run.take(BatchNorm, lambda norm: norm.use_global_stats and axis == 1)
        or run.take(Scale, fits)
        or run.take(Bias, fits)
    ):
        pass
    if not (followers := run.layers[1:]):
        return None
    param = copy.deepcopy(product.param)
    param.top[:] = followers[-1].param.top
    options = param.inner_product_param if param.type == "InnerProduct" else param.convolution_param
    if not options.bias_term:
        options.bias_term = True
    layer = type(product)(LayerDefinition(param, product.definition.origin), product.context)
    layer.setup(run.graph.shapes[run.start.bottoms[0]])
    for index, blob in enumerate(_merged_blobs(product, followers)):
        layer.share_blob(index, nn.Parameter(blob))
    return layer


def _merged_blobs(layer: Layer, followers: Sequence[Layer]) -> tuple[Tensor, Tensor]:
    weight, *biases = layer.blobs
    # The weights seen with one or two axes for the output's channels, and the gain to match.
    if isinstance(layer, Convolution) and layer.transposed:
        rows = weight.reshape(layer.geometry.group, -1, weight.shape[1], weight[0, 0].numel())
        gains = torch.ones(len(rows), 1, rows.shape[2], 1)
    elif isinstance(layer, InnerProduct) and layer.transpose:
        rows, gains = weight, torch.ones(1, weight.shape[1])
    else:
        rows, gains = weight.flatten(1), torch.ones(len(weight), 1)
    bias = biases[0] if biases else torch.zeros(gains.numel())
    gain, shift = gain_and_shift(followers, bias.double(), torch.float64)
    assert shift is not None
    gains.view(-1).mul_(1 if gain is None else gain.float())
    return (rows * gains).view(weight.shape), shift.float()
