"""A net's blobs by layer name: matched with a weights file's, shared with a net's, and saved."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..errors import CaffeError, Diagnostic, printable
from ..files import StrPath
from ..layers.base import Layer
from ..proto.binary import ABSENT, StoredBlob, blob_fits, check_size, describe
from ..proto.schema import NetParameter
from ..proto.weights import caffemodel
from ..proto.weights.hdf5 import write_hdf5
from ..proto.weights.keyed import is_plain_key, is_storable
from ..proto.weights.stored import Weights, numbered
from .graph import Graph
from .memory import FLOAT_BYTES, stored_values
from .module_keys import by_module_key

Matches = dict[Layer, list[StoredBlob]]
Reader = Callable[[Tensor], np.ndarray]


def blob_holders(net: Graph) -> dict[tuple[str, int], Layer]:
    return dict(numbered((layer.name, layer) for layer in net.sequence if layer.blob_specs))


def matches(net: Graph, model: Weights) -> Matches:
    """The stored blobs of each layer that the model names."""
    if model.has_module_keys:
        found = {layer: list(each.blobs) for layer, each in by_module_key(net, model).items()}
        _add_shared(net, found, is_one_tensor=True)
        return found
    stored = dict(numbered((layer.name, layer.blobs) for layer in model.holders()))
    holders, names = blob_holders(net), {layer.name for layer in model.layers}
    found = {layer: list(stored[key]) for key, layer in holders.items() if key in stored}
    for layer in net.sequence:  # blobs on one side only: a misfit, to be reported
        key = layer.name, 0
        if layer.name in names and (key in stored) != (key in holders):
            found[holders.get(key, layer)] = list(stored.get(key, []))
    _add_shared(net, found)
    return found


def _add_shared(net: Graph, found: Matches, is_one_tensor: bool = False) -> None:
    """Where a file has a shared blob only under its owner, give it to the other users too.

    A module holds one tensor for them all, so its state dict has only the owner's shape.
    """
    for learnable in net.learnables:
        (owner, source), *sharers = learnable.users
        for layer, index in sharers:
            if layer in found and source < len(found.get(owner, ())):
                blobs, blob = found[layer], found[owner][source]
                blobs += [ABSENT] * (index + 1 - len(blobs))
                own, shape = blobs[index], layer.blob_specs[index].shape
                is_lacking = own.is_absent or (is_one_tensor and own.shape == blob.shape != shape)
                if is_lacking and blob_fits(blob, owner.blob_specs[source].shape):
                    blobs[index] = replace(blob, shape=shape, legacy=False)


def misfits(found: Matches, path: StrPath) -> list[Diagnostic]:
    """A fault for each layer whose stored blobs have other shapes than its own."""
    faults = []
    for layer, blobs in found.items():
        try:
            layer.check_blobs(blobs, str(path))
        except CaffeError as misfit:
            faults += misfit.faults
    return list(dict.fromkeys(faults))


def no_match(net: Graph, model: Weights) -> CaffeError:
    held = [printable(layer.name) for layer in model.holders()]
    listed = ", ".join(held[:5]) + (", ..." if len(held) > 5 else "")
    detail = f"it has weights for {listed}" if held else "it holds no weights"
    return CaffeError(f"{model.path}: it matches no layer of {net.origin}: {detail}")


def unfilled(net: Graph, models: Sequence[Weights]) -> list[Layer]:
    """The layers with a blob that neither a model nor their own definition gives."""
    given = {layer for model in models for layer in matches(net, model)}
    given |= {layer for layer in net.sequence if layer.param.blobs}
    users = ([layer for layer, _ in learnable.users] for learnable in net.learnables)
    left = {layer for layers in users if given.isdisjoint(layers) for layer in layers}
    return [layer for layer in net.sequence if layer in left]


def namesakes(net: Graph, source: Graph) -> list[tuple[Layer, Layer]]:
    sources = blob_holders(source)
    return [(layer, sources[key]) for key, layer in blob_holders(net).items() if key in sources]


def sharing_faults(net: Graph, source: Graph) -> dict[Layer, Diagnostic]:
    faults = {}
    for pair in namesakes(net, source):
        here, there = (", ".join(describe(s.shape) for s in each.blob_specs) for each in pair)
        if here != there:
            cause = f"its blobs are {here} in the test net, but {there} in the train net"
            faults[pair[0]] = pair[0].definition.describe(cause)
    return faults


def share_weights(net: Graph, source: Graph) -> None:
    """Make each layer of `net` use the very blobs of the layer of its name in `source`."""
    if faults := sharing_faults(net, source):
        raise CaffeError(*faults.values())
    for layer, namesake in namesakes(net, source):
        for index, blob in enumerate(namesake.storage):
            layer.share_blob(index, blob)


def stored_blobs(layer: Layer, data: Reader, diff: Reader | None = None) -> list[StoredBlob]:
    """With the values that `data` and `diff` give for each of its blobs."""
    return [
        StoredBlob.of(*(read(blob).reshape(spec.shape) for read in (data, diff) if read))
        for blob, spec in zip(layer.storage, layer.blob_specs, strict=True)
    ]


def net_weights(net: Graph, data: Reader, diff: Reader | None = None) -> Weights:
    layers = ((layer.param, stored_blobs(layer, data, diff)) for layer in net.sequence)
    return Weights.of(NetParameter(name=net.name), layers, str(net.origin))


def write_model(
    path: StrPath, net: Graph, data: Reader, diff: Reader | None = None, hdf5: bool = False
) -> None:
    if not hdf5:
        caffemodel.write(path, net_weights(net, data, diff))
        return
    _check_hdf5_names(net)
    # An empty group within another layer's would pass, in Caffe, for one of that layer's blobs.
    names = [layer.name for layer in net.sequence if is_plain_key(layer.name)]
    items: list[tuple[str, np.ndarray | None]] = []
    for group, read in ("data", data), *([("diff", diff)] if diff else []):
        items += [(group, None), *((f"{group}/{name}", None) for name in names)]
        for learnable in net.learnables:
            for layer, index in learnable.users[: 1 if group == "data" else None]:
                items.append((f"{group}/{layer.name}/{index}", read(learnable.blob)))
    write_hdf5(path, items)


def check_savable(net: Graph, hdf5: bool, with_diffs: bool = False) -> None:
    """Raise now what `write_model` would."""
    if hdf5:
        _check_hdf5_names(net)
        return
    check_size(f"{net.origin}: its caffemodel", FLOAT_BYTES * stored_values(net) * (1 + with_diffs))


def _check_hdf5_names(net: Graph) -> None:
    """A name with a slash becomes nested groups, which we read back and Caffe passes over."""
    for (name, repeat), layer in blob_holders(net).items():
        if repeat or not is_storable(name):
            raise layer.error(
                "HDF5 cannot store it under this name; use snapshot_format BINARYPROTO"
            )
