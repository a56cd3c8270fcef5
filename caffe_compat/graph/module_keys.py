"""Finding a net's layers in the state dict of its module, whose keys are not quite their names.

A key is the name with `_` for each dot, or else the type. Where that was taken, the layer's place
in the net follows it, and the place of one layer differs between a net's phases.
"""

import re

from ..layers.base import Layer
from ..proto.weights.stored import StoredLayer, Weights
from .net import Net


def by_module_key(net: Net, model: Weights) -> dict[Layer, StoredLayer]:
    stored = {layer.name.replace(".", "_"): layer for layer in model.holders()}
    found, numbered = {}, []
    for key, layer in net.layers.items():
        assert isinstance(layer, Layer)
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
    return found
