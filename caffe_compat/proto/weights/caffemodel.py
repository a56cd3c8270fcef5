"""Caffemodels. Values go straight between the file and arrays."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ...errors import CaffeError
from ...files import Chunk, StrPath, write_atomically
from ..binary import StoredBlob, blob_shape, check_size, is_legacy, parse, unreadable
from ..schema import BlobProto, LayerParameter, NetParameter, StoredWeights
from .five_axes import read_five_axis_blob
from .stored import StoredLayer, Weights
from .wire import embed, filtered, skip

_FIELDS = BlobProto.DESCRIPTOR.fields_by_name


def read(path: StrPath) -> Weights:
    """Only the layers' names and blobs are parsed, so that a fork's file is read too."""
    found: defaultdict[str, list[StoredBlob]] = defaultdict(list)
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            skeleton = _without_values(file, StoredWeights.DESCRIPTOR, found)(size)
        stored = parse(StoredWeights(), skeleton)
    except (DecodeError, UnicodeError, ValueError):
        raise unreadable(path, "caffemodel") from None
    old = [each.layer if each.HasField("layer") else each for each in stored.layers]
    blobs, layers = {form: iter(each) for form, each in found.items()}, []
    for layer in *old, *stored.layer:
        own = [next(blobs[layer.DESCRIPTOR.name]) for _ in layer.blobs]
        layers.append(StoredLayer(layer.name, own))
    return Weights(layers, path, skeleton)


def _without_values(
    file: BufferedReader, form: Any, found: defaultdict[str, list[StoredBlob]]
) -> Callable[[int], bytes]:
    """Reads a message of this descriptor. Its blobs go to `found`, under their layer's form."""
    filters = {
        field.number: partial(_read_blob, file, found[form.name])
        if field.message_type is BlobProto.DESCRIPTOR
        else _without_values(file, field.message_type, found)
        for field in form.fields
        if field.message_type
    }
    return partial(filtered, file, filters=filters)


def _read_blob(file: BufferedReader, blobs: list[StoredBlob], size: int) -> bytes:
    if clip := read_five_axis_blob(file, size):
        blobs.append(clip)
        return clip.header().SerializeToString()
    parts = []

    def take(dtype: str, length: int) -> None:
        values = np.empty(length, np.uint8)
        file.readinto(values.data)
        parts.append(values.view(dtype).astype(np.float32, copy=False))

    readers = {"data": partial(take, "<f4"), "double_data": partial(take, "<f8")}
    filters = readers | dict.fromkeys(("diff", "double_diff"), partial(skip, file))
    rest = filtered(file, size, {_FIELDS[name].number: each for name, each in filters.items()})
    header = BlobProto.FromString(rest)
    if len(parts) != 1:  # the values were written one by one, or in several runs
        parts = [np.concatenate([*parts, header.double_data or header.data], dtype=np.float32)]
    blobs.append(StoredBlob(blob_shape(header), parts[0], is_legacy(header)))
    return blobs[-1].header().SerializeToString()


def write(path: StrPath, weights: Weights) -> None:
    chunks = list(_chunks(weights))
    check_size(path, sum(map(len, chunks)))
    write_atomically(path, chunks)


def _chunks(weights: Weights) -> Iterator[Chunk]:
    net, layers = weights.parts()
    yield net.SerializeToString()
    for param, blobs in layers:
        param.ClearField("blobs")
        chunks: list[Chunk] = [param.SerializeToString()]
        for index, blob in enumerate(blobs):
            if blob.is_absent:
                raise CaffeError(
                    f'{weights.path}: layer "{param.name}" lacks blob {index}, which it may share '
                    "with another. Convert its net instead, with this file as -weights"
                )
            chunks += embed(LayerParameter, "blobs", blob.chunks())
        yield from embed(NetParameter, "layer", chunks)
