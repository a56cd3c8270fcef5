"""The blobs of C3D 1.0, whose `length` moves each later field of a BlobProto up by one number."""

import math
import re
from typing import BinaryIO

import numpy as np

from ..binary import StoredBlob
from .wire import read_varint

# Fields 1 to 5 as integers, and then packed values as field 6. Caffe's field 5 is never an integer.
_TAGS = (rb"\x08", rb"\x10", rb"\x18", rb"\x20", rb"\x28", rb"\x32")
_START = re.compile(rb"[\x80-\xff]{0,4}[\x00-\x7f]".join(_TAGS))


def read_five_axis_blob(file: BinaryIO, size: int) -> StoredBlob | None:
    """Read a blob of `size` bytes if it is of that kind; otherwise leave the file where it is."""
    start = file.tell()
    is_one = _START.match(file.read(min(size, 32)))
    file.seek(start)
    if not is_one:
        return None
    *sizes, length = [read_varint(file) for _ in range(2 * len(_TAGS))][1::2]
    if length != 4 * math.prod(sizes) or file.tell() + length > start + size:
        file.seek(start)
        return None
    values = np.frombuffer(file.read(length), "<f4").astype(np.float32)
    file.seek(start + size)
    # A matrix or a vector becomes an old-style blob, which fits a shape without its leading 1s.
    is_flat = sizes[:3] == [1, 1, 1]
    return StoredBlob(tuple(sizes[is_flat:]), values, legacy=is_flat)
