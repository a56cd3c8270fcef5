"""What a script gets in place of the package's definitions of these names, which need too much."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ....files import read_bytes


class CaffeError(SystemExit):
    """A fault in the files, which ends the script with its message."""


def open_hdf5(path: Path) -> Any:
    import h5py

    return h5py.File(path)


def read_mean(path: str) -> np.ndarray:
    """A .binaryproto as channels x height x width."""
    blob = parse_message(read_bytes(path))
    values = np.frombuffer(blob[8], "<f8") if 8 in blob else np.frombuffer(blob[5], "<f4")
    if 4 in blob:
        return values.reshape(blob[2], blob[3], blob[4])
    return values.reshape(list(varints(BytesIO(parse_message(blob[7])[1])))[-3:])


def varints(file: BytesIO) -> Iterator[int]:
    """The integers that come next in a protobuf message's bytes."""
    value = shift = 0
    while byte := file.read(1):
        value, shift = value | (byte[0] & 127) << shift, shift + 7
        if byte[0] < 128:
            yield value - (value >> 63 << 64)
            value = shift = 0


def parse_message(message: bytes) -> dict[int, Any]:
    """A protobuf message's fields by number: integers, or bytes with any repeats joined."""
    fields: dict[int, Any] = {}
    file = BytesIO(message)
    numbers = varints(file)
    for tag in numbers:
        number, kind = divmod(tag, 8)
        if kind == 0:
            fields[number] = next(numbers)
        else:
            size = {1: 8, 5: 4}.get(kind) or next(numbers)
            fields.setdefault(number, bytearray()).extend(file.read(size))
    return fields


def line_error(path: object, number: int, line: str, cause: str) -> CaffeError:
    return CaffeError(f"{path}:{number}: {cause}")
