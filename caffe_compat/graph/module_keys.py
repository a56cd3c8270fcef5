"""Finding a net's layers in the state dict of its module, whose keys are not quite their names.

A key is the name with `_` for each dot, or else the type. Where that was taken, the layer's place
in the net follows it, and the place of one layer differs between a net's phases.
"""

import re

from torch import nn

from ..layers.base import Layer
from ..proto.weights.stored import StoredLayer, Weights
from .graph import Graph


def module_keys(graph: Graph) -> dict[str, Layer]:
    """Caffe's names may repeat, be empty, hold dots, or be those of ModuleDict's methods."""
    keys, reserved = dict[str, Layer](), nn.ModuleDict()
    for index, layer in enumerate(graph.sequence):
        key = layer.name.replace(".", "_") or layer.param.type
        while key in keys or hasattr(reserved, key):
            key += f"_{index}"
        keys[key] = layer
    return keys


def by_module_key(net: Graph, model: Weights) -> dict[Layer, StoredLayer]:
    stored = {layer.name.replace(".", "_"): layer for layer in model.holders()}
    found, numbered = {}, []
    for key, layer in module_keys(net).items():
        stem = layer.name.replace(".", "_") or layer.param.type
        if layer.blob_specs and key != stem:
            numbered.append((stem, layer))
        elif layer.blob_specs and key in stored:
            found[layer] = stored.pop(key)
    for stem, layer in numbered:
        pattern = re.compile(re.escape(stem) + r"(?:_([0-9]{1,9}))*")
        places = {key: int(match[1] or -1) for key in stored if (match := pattern.fullmatch(key))}
        if places:
            found[layer] = stored.pop(min(places, key=places.__getitem__))
    return {layer: _in_order(layer, each, model) for layer, each in found.items()}


def _in_order(layer: Layer, stored: StoredLayer, model: Weights) -> StoredLayer:
    """A state dict has the blobs of a new kind of layer under names that only the layer knows."""
    named = dict(zip(model.blob_names.get(stored.name, ()), stored.blobs, strict=False))
    names = list(layer.op_tensors())
    # A user's module that ties two of its tensors stores the one blob twice.
    if named.keys() == set(names) or (named.keys() > set(names) and not layer.has_fillers):
        return StoredLayer(stored.name, [named[name] for name in names])
    return stored
