"""Protobuf's framing, so that large arrays can pass by the library, which copies them often."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message

from ...files import Chunk

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

# Reads a field of this many bytes, and returns what to keep in its place, if anything.
Filter = Callable[[int], bytes | None]


def embed(parent: type[Message], field: str, content: Iterable[Chunk]) -> list[Chunk]:
    """Frame serialised content as a field of a message class. Fields join by concatenation."""
    chunks = list(content)
    tag = parent.DESCRIPTOR.fields_by_name[field].number << 3 | _SIZED
    return [_varint(tag) + _varint(sum(map(len, chunks))), *chunks]


def filtered(file: BinaryIO, size: int, filters: Mapping[int, Filter]) -> bytes:
    """Read a message of `size` bytes, leaving the fields of these numbers to their filters."""
    kept, end = bytearray(), file.tell() + size
    while file.tell() < end:
        tag = read_varint(file)
        number, kind = divmod(tag, 8)
        if not number or kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
            raise DecodeError
        if kind == _VARINT:
            kept += _varint(tag) + _varint(read_varint(file))
        elif kind != _SIZED:
            kept += _varint(tag) + file.read(_FIXED_SIZES[kind])
        elif (length := read_varint(file)) > end - file.tell():
            raise DecodeError
        elif (content := filters.get(number, file.read)(length)) is not None:
            kept += _varint(tag) + _varint(len(content)) + content
    if file.tell() != end:
        raise DecodeError
    return bytes(kept)


def skip(file: BinaryIO, length: int) -> None:
    """Given its file, the Filter that passes over a field."""
    file.seek(length, os.SEEK_CUR)


def _varint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def read_varint(file: BinaryIO) -> int:
    n = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        n |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return n
    raise DecodeError
