"""A model that takes raw BGR pixels: its record's channel order, mean and scale are in the net."""

from dataclasses import replace

import numpy as np

from ..data.preprocessing import Preprocessing
from ..graph.net import Net
from ..graph.weights import stored_blobs
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..layers.inner_product import InnerProduct
from ..proto.binary import StoredBlob
from ..proto.definitions import LayerDefinition, without
from ..proto.origin import Origin
from ..proto.schema import LayerParameter, NetParameter
from ..proto.weights.stored import Weights
from .carry import carriers
from .model import Model, values
from .samples import DRAWS, Arrays, sample
from .verify import blobs_of, trial_on, verify

_Blobs = list[np.ndarray]


def fold_preprocessing(model: Model, notes: list[str]) -> tuple[Model, float]:
    """Of a deploy net. Returns it with new weights, and its difference from the old."""
    source, record = _carrier(model)
    net, name = model.net(), source.param.top[0]
    shape = net.shapes[net.inputs[name]]
    if cause := record.misfit(shape[1:]) if len(shape) == 4 else "its input is not an image":
        raise source.error(cause)
    mean, scale = (x.astype(float) for x in record.mean_and_scale(shape[2:]))
    # The old input is matrix @ (pixels - offset), along the channels.
    order = slice(None, None, -1 if record.channels == "RGB" else 1)
    matrix = (np.eye(shape[1]) * scale.ravel())[:, order]
    offset = np.broadcast_to(mean, (shape[1], *mean.shape[1:]))[order]

    readers = _readers(net, net.inputs[name])
    absorbing = readers if all(_can_absorb(net, layer) for layer in readers) else []
    added = []
    # Padding stands for the mean, not for black, so a bias would be wrong at the borders.
    if offset.any() and (offset[0].size > 1 or any(map(_pads, absorbing))):
        added.append(_scale_layer("mean", np.ones_like(offset), -offset))
        offset = np.zeros((shape[1], 1, 1))
    offset = offset[:, 0, 0]
    if not absorbing and (offset.any() or (matrix != np.eye(shape[1])).any()):
        added.append(_mixing_layer(matrix, offset))

    layers = _with_blobs(model, net, {x: _absorbed(x, matrix, offset) for x in absorbing})
    place = next(i for i, (layer, _) in enumerate(layers) if name in layer.param.top)
    channels = "grey" if record.channels == "grey" else "BGR"
    raw = Preprocessing(channels, record.resize, record.interpolation, labels=record.labels)
    raw.write(layers[place][0].param)
    _insert(layers, place, added)
    stored = [(layer.param, list(map(StoredBlob.of, blobs))) for layer, blobs in layers]
    weights = Weights.of(NetParameter(name=net.name), stored, "the folded weights")
    folded = replace(model.with_layers(layer for layer, _ in layers), weights=weights)
    notes.append(
        f'Folded the preprocessing, with {len(added)} new layer(s): "{name}" now takes {channels} '
        "pixels from 0 to 255"
    )
    return folded, _difference(net, folded.net(), name, record)


def _carrier(model: Model) -> tuple[LayerDefinition, Preprocessing]:
    found = list(carriers(model.layers()))
    if len(found) != 1:
        cause = f"{len(found)} of its inputs record their preprocessing, and folding takes one"
        raise model.definition.origin.error(
            cause + "; convert the training net, or give --mean" * (not found)
        )
    layer, record = found[0]
    return layer, record.with_mean_image(layer)


def _readers(net: Net, value: int) -> list[Layer]:
    """Those behind Splits too."""
    nodes = net.readers[value]
    copies = [top for node in nodes if node.type == "Split" for top in node.tops]
    direct = [node.layer for node in nodes if node.type != "Split"]
    return direct + [layer for top in copies for layer in _readers(net, top)]


def _can_absorb(net: Net, layer: Layer) -> bool:
    """Whether it is a product over all the input's channels, with weights of its own."""
    is_shared = any(len(x.users) > 1 and layer in dict(x.users) for x in net.learnables)
    if is_shared or len(layer.param.bottom) != 1:
        return False
    if type(layer) is Convolution:
        return layer.channel_axis == 1 and layer.geometry.group == 1 and not layer.transposed
    return type(layer) is InnerProduct and layer.first_axis == 1 and not layer.transpose


def _pads(layer: Layer) -> bool:
    return isinstance(layer, Convolution) and any(layer.geometry.pad)


def _absorbed(layer: Layer, matrix: np.ndarray, offset: np.ndarray) -> _Blobs:
    weight, *bias = map(values, layer.blobs)
    mixed = np.einsum("ocp,cd->odp", weight.reshape(len(weight), len(matrix), -1), matrix)
    if offset.any():
        bias = [sum(bias) - mixed.sum(2) @ offset]
    return [mixed.reshape(weight.shape), *bias]


def _mixing_layer(matrix: np.ndarray, offset: np.ndarray) -> tuple[LayerParameter, _Blobs]:
    shift, gains = -matrix @ offset, np.diagonal(matrix)
    if (matrix == np.diag(gains)).all():
        return _scale_layer("scaled", gains[:, None, None], shift[:, None, None])
    options = {"num_output": len(matrix), "kernel_size": [1]}
    param = LayerParameter(name="rgb", type="Convolution", convolution_param=options)
    return param, [matrix[:, :, None, None], shift]


def _scale_layer(name: str, gain: np.ndarray, shift: np.ndarray) -> tuple[LayerParameter, _Blobs]:
    """More importers know Scale than Bias."""
    param = LayerParameter(name=name, type="Scale", scale_param={"bias_term": True})
    if gain[0].size == 1:
        return param, [gain.ravel(), shift.ravel()]
    param.scale_param.num_axes = 3
    return param, [gain, shift]


def _with_blobs(
    model: Model, net: Net, changed: dict[Layer, _Blobs]
) -> list[tuple[LayerDefinition, _Blobs]]:
    """A copy of each layer as it was written, with its values."""
    built, layers = (layer for layer in net.sequence if layer.param.type != "Split"), []
    for definition in model.layers():
        param, blobs = without(definition.param, "blobs"), []
        if param.type != "Split":
            layer = next(built)
            blobs = changed.get(layer) or [x.array(layer.name) for x in stored_blobs(layer, values)]
            if layer in changed and len(blobs) > len(layer.blobs):
                block = "convolution" if isinstance(layer, Convolution) else "inner_product"
                getattr(param, f"{block}_param").bias_term = True
        layers.append((LayerDefinition(param, definition.origin), blobs))
    return layers


def _insert(
    layers: list[tuple[LayerDefinition, _Blobs]],
    place: int,
    added: list[tuple[LayerParameter, _Blobs]],
) -> None:
    """After the Input at `place`, in such a way that all later layers read the last one's top."""
    source, later = layers[place][0], [layer.param for layer, _ in layers[place + 1 :]]
    taken = {name for layer, _ in layers for name in (layer.param.name, *layer.param.top)}
    name = last = source.param.top[0]
    for index, (param, blobs) in enumerate(added, place + 1):
        param.name = f"{name}_{param.name}"
        while param.name in taken:
            param.name += "_"
        param.bottom[:], param.top[:], last = [last], [param.name], param.name
        for _ in blobs:
            param.param.add(lr_mult=0, decay_mult=0)
        layers.insert(index, (LayerDefinition(param, Origin(source.origin.source)), blobs))
    for names in (each for param in later for each in (param.bottom, param.top)):
        names[:] = [last if each == name else each for each in names]


def _difference(old: Net, new: Net, name: str, record: Preprocessing) -> float:
    """The old net is given prepared pixels, and the new one the same pixels raw."""
    shape = old.shapes[old.inputs[name]]
    pixels = np.random.default_rng(0).integers(256, size=shape).astype(np.float32)
    mean, scale = record.mean_and_scale(shape[2:])
    prepared = (pixels[:, :: -1 if record.channels == "RGB" else 1] - mean) * scale
    copies = (node.tops for node in new.readers[new.inputs[name]] if node.type == "Split")
    raw = {name, *(new.names[top] for tops in copies for top in tops)}

    def run(inputs: Arrays) -> Arrays:
        blobs = blobs_of(new, inputs | {name: pixels})
        return {key: value for key, value in blobs.items() if key not in raw}

    found = trial_on(old, sample(old, None, DRAWS[0]) | {name: prepared}, every_blob=True)
    return verify([found], run, "the folded net", every_blob=True)
