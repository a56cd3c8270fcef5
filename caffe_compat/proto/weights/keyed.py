"""Weights as arrays under keys, as in HDF5, .npz, safetensors and .pt files.

A key names an array's layer. A file may also hold a skeleton: a caffemodel without its values. That
gives the layers' order and definitions, and the names that could not be keys.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ...errors import CaffeError
from ...files import StrPath
from ..binary import ABSENT, Shape, StoredBlob, blob_fits, blob_shape, is_legacy, parse
from ..schema import BlobProto, LayerParameter, NetParameter
from .stored import Weights

Arrays = dict[str, np.ndarray]
Groups = dict[str, dict[int, np.ndarray]]  # each layer's arrays, by their index in it

_VERSION = b"\x01"  # leads a stored skeleton

MAX_BLOBS = 256  # of one layer
# What the state dict of `to_torch` calls a layer's blobs, in Caffe's order.
_ROLES = """mean variance factor weight bias static_weight hidden_weight output_weight
    output_bias""".split()  # noqa: SIM905
_AVERAGES = "running_mean", "running_var", "num_batches_tracked"  # of torch's batch norms
# `layers.SCALE.joined_to_NORM` is an empty tensor: the Scale's weights are under that batch norm.
JOINED = "joined_to_"


def is_storable(name: str) -> bool:
    """Whether a name can be a key. HDF5 and zip files take the slashes in it for folders."""
    first, *nested = name.split("/")
    odd_part = {"", ".", ".."} & {first, *nested} or any(map(str.isdigit, nested))
    return not odd_part and not re.search(r"[\0\\]", name)


def is_plain_key(name: str) -> bool:
    """Whether real Caffe finds an HDF5 group of this name."""
    return is_storable(name) and "/" not in name


def keys_for(names: Sequence[str]) -> list[str]:
    """A distinct key for each name, which is the name itself wherever it can be."""
    keys, unused, taken = [], set(filter(is_storable, names)), set(names)
    for index, name in enumerate(names):
        key = name
        while name not in unused and key in taken:
            key = re.sub(r"[/\0\\]", "_", key) + f"#{index}"
        unused.discard(name)
        taken.add(key)
        keys.append(key)
    return keys


def to_groups(weights: Weights) -> tuple[Groups, bytes]:
    """The arrays, and the skeleton to store beside them."""
    net, layers = weights.parts()
    holders = [(param, blobs) for param, blobs in layers if blobs]
    groups = {}
    for key, (param, blobs) in zip(keys_for([p.name for p, _ in holders]), holders, strict=True):
        where = f'{weights.path}: layer "{param.name}"'
        groups[key] = {
            index: blob.array(where).reshape(_true_shape(param, index, blob))
            for index, blob in enumerate(blobs)
            if not blob.is_absent
        }
    return groups, _VERSION + Weights.of(net, layers, weights.path).skeleton


def _true_shape(layer: LayerParameter, index: int, blob: StoredBlob) -> Shape:
    """Without the leading 1s of an old blob, which Caffe allows only in a caffemodel."""
    if index == 0 and (not layer.type or "convolution" in layer.type.lower()):
        return blob.shape
    axes = 2 if index == 0 and layer.type in ("InnerProduct", "Embed") else 1
    return blob.shape[-axes:] if blob_fits(blob, blob.shape[-axes:]) else blob.shape


def from_groups(groups: Groups, skeleton: bytes, path: StrPath) -> Weights:
    if skeleton[:1] not in (b"", _VERSION):
        raise CaffeError(
            f"{path}: a later release wrote it, or the net stored beside its arrays is damaged"
        )
    try:
        net = parse(NetParameter(), skeleton[1:])
    except (DecodeError, UnicodeError):
        raise CaffeError(f"{path}: the net stored beside its arrays is damaged") from None
    groups, layers = dict(groups), list[tuple[LayerParameter, list[StoredBlob]]]()
    keys = iter(keys_for([param.name for param in net.layer if param.blobs]))
    for param in net.layer:
        if not param.blobs:
            layers.append((param, []))
        elif arrays := groups.pop(next(keys), None):
            layers.append((param, _blobs(arrays, param.blobs, path)))
    layers += [(LayerParameter(name=key), _blobs(groups[key], [], path)) for key in groups]
    net.ClearField("layer")
    return Weights.of(net, layers, path)


def _blobs(
    arrays: Mapping[int, np.ndarray], headers: Sequence[BlobProto], path: StrPath
) -> list[StoredBlob]:
    if max(arrays) >= MAX_BLOBS or any(a.dtype.kind not in "fiu" for a in arrays.values()):
        raise CaffeError(f"{path}: a layer's blobs must be at most {MAX_BLOBS} arrays of numbers")
    blobs = [StoredBlob.of(arrays[i]) if i in arrays else ABSENT for i in range(max(arrays) + 1)]
    for i, (blob, header) in enumerate(zip(blobs, headers, strict=False)):
        if is_legacy(header) and blob_fits(header, blob.shape):
            blobs[i] = replace(blob, shape=blob_shape(header), legacy=True)
    return blobs


def to_flat(weights: Weights) -> tuple[Arrays, bytes]:
    """The arrays as `conv1.0` and `conv1.1`, and the skeleton."""
    groups, skeleton = to_groups(weights)
    return {f"{key}.{i}": a for key in groups for i, a in groups[key].items()}, skeleton


def from_flat(arrays: Arrays, skeleton: bytes, path: StrPath) -> Weights:
    """It takes `conv1/0`, `conv1.weight` and the state dict of `to_torch` too."""
    parts = {key: re.split(r"[./](?=[^./]*\Z)|\Z", key)[:2] for key in arrays}
    is_indexed = {key: re.fullmatch(r"[0-9]{1,9}", role) for key, (_, role) in parts.items()}
    if not all(is_indexed.values()) and all(re.match(r"layers\.[^.]+\.", key) for key in arrays):
        return _from_module(dict(arrays), path)
    indexed: Groups = defaultdict(dict)
    by_role: Groups = defaultdict(dict)
    for key, (name, role) in parts.items():
        if is_indexed[key]:
            indexed[name][int(role)] = arrays[key]
        elif (rank := _rank(role)) is not None:
            by_role[name][rank] = arrays[key]
        else:
            raise CaffeError(
                f'{path}: "{key}" is not a Caffe layer\'s blob, like "conv1.0" or "conv1.weight". '
                "A PyTorch model's weights need the model: convert torchvision:NAME, or from_torch"
            )
    for name, roles in by_role.items():
        indexed[name] |= enumerate(roles[rank] for rank in sorted(roles))
    return from_groups(indexed, skeleton, path)


def _rank(role: str) -> int | None:
    """Where a blob of this name comes among its layer's."""
    if re.fullmatch(r"blob[0-9]{1,3}", role):
        return int(role.removeprefix("blob"))
    return _ROLES.index(role) if role in _ROLES else None


def unjoin(state: dict[str, Any], prefix: str) -> None:
    """In a state dict of `to_torch`, move each joined Scale's weights to its own key."""
    for key in list(state):
        if found := re.fullmatch(rf"({re.escape(prefix)}[^.]+)\.{JOINED}([^.]+)", key):
            del state[key]
            for name in "weight", "bias":
                if (held := f"{prefix}{found[2]}.{name}") in state:
                    state[f"{found[1]}.{name}"] = state.pop(held)


def _from_module(state: Arrays, path: StrPath) -> Weights:
    layers: dict[str, Arrays] = {key.split(".")[1]: {} for key in state}
    unjoin(state, "layers.")
    for key, array in state.items():
        _, layer, name = key.split(".", 2)
        layers[layer][name] = array
    for key, own in layers.items():
        if own.keys() == set(_AVERAGES):
            mean, variance, batches = map(own.__getitem__, _AVERAGES)
            factor = np.array([batches.any() or variance.any()], np.float32)
            layers[key] = {"mean": mean, "variance": variance, "factor": factor}
    names = {key: sorted(own, key=lambda x: _rank(x) or 0) for key, own in layers.items() if own}
    groups = {key: dict(enumerate(layers[key][name] for name in names[key])) for key in names}
    is_in_order = all(_rank(name) is not None for own in names.values() for name in own)
    weights = from_groups(groups, b"", path)
    return replace(weights, has_module_keys=True, blob_names=names, is_in_order=is_in_order)
