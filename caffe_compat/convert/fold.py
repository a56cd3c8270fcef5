"""Merging BatchNorm, Scale and Bias into the convolution or inner product before them."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..graph.graph import Node
from ..graph.net import Net
from ..graph.weights import stored_blobs
from ..layers.arithmetic import Bias, Scale
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from ..layers.normalization import BatchNorm
from ..proto.binary import StoredBlob
from ..proto.definitions import LayerDefinition
from ..proto.schema import Message, NetParameter
from ..proto.weights.stored import Weights
from .model import Model, values
from .recover import as_written


@torch.no_grad()
def fold_batchnorm(model: Model, notes: list[str]) -> Model:
    """The model's TEST net, with new weights."""
    net, merged = model.net(), set[Layer]()
    readers = {value: node for node in net.nodes for value in node.bottoms}
    names = Counter(layer.name for layer in net.sequence if layer.blob_specs)
    shared = {user for each in net.learnables if len(each.users) > 1 for user, _ in each.users}
    layers, stored = [], []
    for layer, node in zip(net.sequence, net.nodes, strict=True):
        if layer in merged:
            continue
        param, blobs = copy.deepcopy(layer.param), stored_blobs(layer, values)
        param.ClearField("blobs")
        if not layer.phase_is_fixed:
            param.ClearField("phase")
        if followers := list(_followers(net, node, readers)):
            merged.update(followers)
            blobs = _merged_blobs(layer, followers)
            _rewrite(param, followers[-1], layer in shared)
            if names[layer.name] > 1:  # real Caffe would fill only the first
                param.name += f"_{layer.context.index}"
        layers.append(LayerDefinition(param, layer.definition.origin))
        stored.append((param, blobs))
    left = sum(isinstance(layer, BatchNorm) and layer not in merged for layer in net.sequence)
    notes.append(f"Folded {len(merged)} layer(s) into those before them")
    if left:
        notes.append(
            f"Left {left} BatchNorm layer(s) that use the batch's statistics, "
            "or are not the only reader of a convolution or inner product"
        )
    weights = Weights.of(NetParameter(name=net.name), stored, "the folded weights")
    return replace(model.with_layers(as_written(layers)), weights=weights)


def _followers(net: Net, node: Node, readers: dict[int, Node]) -> Iterator[Layer]:
    """The run of layers after this one that only scale and shift each of its channels.

    A top that is read elsewhere too goes to a Split, which ends the run.
    """
    layer = node.operation
    if not isinstance(layer, Convolution | InnerProduct) or len(node.tops) != 1:
        return
    axis = layer.channel_axis if isinstance(layer, Convolution) else layer.first_axis
    rank = len(net.shapes[node.tops[0]])
    while node.tops[0] in readers and node.tops[0] not in net.loss_weights:
        node = readers[node.tops[0]]
        follower = node.operation
        if isinstance(follower, BatchNorm):
            fits = follower.use_global_stats and axis == 1
        elif isinstance(follower, Scale | Bias) and len(node.bottoms) == 1:
            axes = follower.blobs[0].ndim
            fits = not axes or (axes == 1 and follower.first_axis % rank == axis)
        else:
            return
        if not fits or node.tops[0] in net.loss_weights:
            return
        yield follower


def _gain_and_shift(layer: Layer) -> tuple[Tensor | float, Tensor | float]:
    blobs = [blob.double() for blob in layer.blobs]
    if isinstance(layer, BatchNorm):
        mean, variance = (each.double() for each in layer.stored_statistics())
        scale, shift = blobs[3:] or (1.0, 0.0)
        gain = scale * (variance + layer.eps).rsqrt()
        return gain, shift - mean * gain
    if isinstance(layer, Bias):
        return 1.0, blobs[0]
    return blobs[0], blobs[1] if len(blobs) > 1 else 0.0


def _merged_blobs(layer: Layer, followers: Sequence[Layer]) -> list[StoredBlob]:
    weight, *biases = layer.blobs
    # The weights seen with one or two axes for the output's channels, and the gain to match.
    if isinstance(layer, Convolution) and layer.transposed:
        rows = weight.reshape(layer.geometry.group, -1, weight.shape[1], weight[0, 0].numel())
        gain = torch.ones(len(rows), 1, rows.shape[2], 1, dtype=torch.float64)
    elif isinstance(layer, InnerProduct) and layer.transpose:
        rows, gain = weight, torch.ones(1, weight.shape[1], dtype=torch.float64)
    else:
        rows, gain = weight.flatten(1), torch.ones(len(weight), 1, dtype=torch.float64)
    bias = biases[0].double() if biases else gain.new_zeros(gain.numel())
    for scale, shift in map(_gain_and_shift, followers):
        gain.view(-1).mul_(scale)
        bias = bias * scale + shift
    blobs = (rows * gain.float()).view(weight.shape), bias
    return [StoredBlob.of(values(blob)) for blob in blobs]


def _rewrite(param: Message, last: Layer, shared: bool) -> None:
    param.top[:] = last.param.top
    options = param.inner_product_param if param.type == "InnerProduct" else param.convolution_param
    if not options.bias_term:
        options.bias_term = True
    for spec in param.param if shared else ():  # its weights are now its own
        spec.ClearField("name")
