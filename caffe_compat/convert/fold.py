"""A model with BatchNorm, Scale and Bias merged into the layers before them."""

from collections import Counter
from dataclasses import replace

from ..graph.fold import fold
from ..graph.weights import stored_blobs
from ..layers.base import Layer
from ..layers.normalization import BatchNorm
from ..proto.definitions import LayerDefinition, without
from ..proto.schema import NetParameter
from ..proto.weights.stored import Weights
from .model import Model, values
from .recover import as_written


def fold_batchnorm(model: Model, notes: list[str]) -> Model:
    """The model's TEST net, with new weights."""
    net, layers, stored = model.net(), [], []
    names = Counter(layer.name for layer in net.sequence if layer.blob_specs)
    shared = {user for each in net.learnables if len(each.users) > 1 for user, _ in each.users}
    nodes = fold(net).nodes
    for node in nodes:
        layer = node.operation
        assert isinstance(layer, Layer)
        param = without(layer.param, "blobs")
        if not node.layer.phase_is_fixed:
            param.ClearField("phase")
        if layer is not node.layer:
            for spec in param.param if node.layer in shared else ():  # its weights are now its own
                spec.ClearField("name")
            if names[layer.name] > 1:  # real Caffe would fill only the first
                param.name += f"_{layer.context.index}"
        merged = tuple(each.definition.origin for each in node.layers[1:])
        layers.append(LayerDefinition(param, replace(node.definition.origin, merged=merged)))
        stored.append((param, stored_blobs(layer, values)))
    notes.append(f"Folded {len(net.nodes) - len(nodes)} layer(s) into those before them")
    if left := sum(isinstance(node.operation, BatchNorm) for node in nodes):
        notes.append(
            f"Left {left} BatchNorm layer(s) that use the batch's statistics, "
            "or are not the only reader of a convolution or inner product"
        )
    weights = Weights.of(NetParameter(name=net.name), stored, "the folded weights")
    return replace(model.with_layers(as_written(layers)), weights=weights)
