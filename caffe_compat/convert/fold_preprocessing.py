"""A model that takes raw BGR pixels: its record's channel order, mean and scale are in the net."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..data.preprocessing import Preprocessing
from ..graph.net import Net
from ..graph.weights import stored_blobs
from ..proto.definitions import LayerDefinition, without
from ..proto.origin import Origin
from .absorb import Part, absorb, weights_of
from .carry import carriers
from .model import Model, values
from .samples import DRAWS, Arrays, sample
from .verify import blobs_of, trial_on, verify


def fold_preprocessing(model: Model, notes: list[str]) -> tuple[Model, float]:
    """Of a deploy net. Returns it with new weights, and its difference from the old."""
    source, record = _carrier(model)
    net, name = model.net(), source.param.top[0]
    shape = net.shapes[net.inputs[name]][1:]
    if cause := record.misfit(shape):
        raise source.error(cause)
    parts, origins = list(_parts(model, net)), [layer.origin for layer in model.layers()]
    place = model.layers().index(source)
    added = absorb(parts, name, shape, record)
    _insert(parts, place, added)
    origins[place + 1 : place + 1] = [Origin(source.origin.source)] * len(added)
    channels = "grey" if record.channels == "grey" else "BGR"
    raw = Preprocessing(channels, record.resize, record.interpolation, labels=record.labels)
    raw.write(parts[place].param)
    folded = model.with_layers(map(LayerDefinition, (part.param for part in parts), origins))
    folded = replace(folded, weights=weights_of(parts, net.name, "the folded weights"))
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


def _parts(model: Model, net: Net) -> Iterator[Part]:
    """A copy of each layer as it was written. The net has more Splits than those."""
    built = (layer for layer in net.sequence if layer.param.type != "Split")
    for definition in model.layers():
        part = Part(without(definition.param, "blobs"))
        if part.param.type != "Split":
            part.built = layer = next(built)
            part.blobs = [blob.array(layer.name) for blob in stored_blobs(layer, values)]
        yield part


def _insert(parts: list[Part], place: int, added: list[Part]) -> None:
    """After the Input at `place`, in such a way that all later layers read the last one's top."""
    taken = {name for part in parts for name in (part.param.name, *part.param.top)}
    name = last = parts[place].param.top[0]
    for param in (part.param for part in added):
        param.name = f"{name}_{param.name}"
        while param.name in taken:
            param.name += "_"
        param.bottom[:], param.top[:] = [last], [param.name]
        last = param.name
    for part in parts[place + 1 :]:
        for names in part.param.bottom, part.param.top:
            names[:] = [last if each == name else each for each in names]
    parts[place + 1 : place + 1] = added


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
