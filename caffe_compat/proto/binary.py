"""Binary files, and blobs as NumPy arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from ..errors import CaffeError
from ..files import Chunk, StrPath, diagnose, read_bytes, write_atomically
from .schema import BlobProto, PackedBlob, repeats
from .weights.wire import embed

Shape = tuple[int, ...]
_M = TypeVar("_M", bound=Message)

MAX_MESSAGE_SIZE = 2**31 - 1  # protobuf's, in bytes

_LEGACY_AXES = ("num", "channels", "height", "width")


@dataclass(frozen=True, eq=False)
class StoredBlob:
    """A BlobProto whose values are in flat arrays."""

    shape: Shape
    data: np.ndarray
    legacy: bool = False  # with num, channels, height and width
    diff: np.ndarray | None = None

    @classmethod
    def of(cls, data: np.ndarray, diff: np.ndarray | None = None) -> "StoredBlob":
        return cls(data.shape, np.ascontiguousarray(data, np.float32).reshape(-1), diff=diff)

    @property
    def is_absent(self) -> bool:
        return not self.shape and not self.data.size

    def array(self, where: str) -> np.ndarray:
        if self.data.size != math.prod(self.shape) or min(self.shape, default=0) < 0:
            held = f"a blob of shape {describe(self.shape)} holds {self.data.size} values"
            raise CaffeError(f"{where}: {held}")
        return self.data.reshape(self.shape)

    def header(self) -> BlobProto:
        if self.legacy:
            return BlobProto(**dict(zip(_LEGACY_AXES, self.shape, strict=True)))
        return BlobProto(shape={"dim": self.shape})

    def chunks(self) -> list[Chunk]:
        """A serialised BlobProto, in pieces that point into the arrays.

        Protobuf would copy the values several times under the GIL, stalling the training thread.
        """
        diffs = [] if self.diff is None else _floats("diff", self.diff)
        return [self.header().SerializeToString(), *_floats("data", self.data), *diffs]


AnyBlob = BlobProto | StoredBlob

# In the place of a blob that a file leaves out, as the HDF5 form does with shared ones.
ABSENT = StoredBlob((), np.empty(0, np.float32))


def read_binary(path: StrPath, message: _M, kind: str) -> _M:
    check_start(path)
    check_size(path, Path(path).stat().st_size)
    try:
        return parse(message, read_bytes(path))
    except (DecodeError, UnicodeError):
        raise unreadable(path, kind) from None


def parse(root: _M, content: bytes) -> _M:
    """Fill a message, with every string a str."""
    root.ParseFromString(content)
    pending: list[Message] = [root]
    while pending:
        for field, value in (message := pending.pop()).ListFields():
            listed = repeats(field)
            if field.message_type:
                pending += value if listed else [value]
            elif field.type == field.TYPE_STRING and listed:
                value[:] = list(map(decoded, value))
            elif field.type == field.TYPE_STRING and isinstance(value, bytes):
                setattr(message, field.name, decoded(value))
    return root


def decoded(text: str | bytes) -> str:
    """Libraries hand over as bytes what is not UTF-8. It gets escapes, as it does in a prototxt."""
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def check_start(path: StrPath) -> None:
    """Refuse what was saved in place of a binary file, such as a web page."""
    if cause := diagnose(read_bytes(path, 1024)):
        raise CaffeError(f"{path}: {cause}")


def check_size(path: StrPath, size: int) -> None:
    if size > MAX_MESSAGE_SIZE:
        raise CaffeError(
            f"{path}: {size / 2**30:.1f} GB is past protobuf's limit of 2 GB for one file; "
            "use the HDF5 form (.h5, or snapshot_format: HDF5)"
        )


def unreadable(path: StrPath, kind: str) -> CaffeError:
    return CaffeError(
        f"{path}: not a {kind}, or a damaged or incomplete one, as a truncated download would be"
    )


def is_legacy(blob: AnyBlob) -> bool:
    if isinstance(blob, StoredBlob):
        return blob.legacy
    return any(blob.HasField(axis) for axis in _LEGACY_AXES)


def blob_shape(blob: AnyBlob) -> Shape:
    if isinstance(blob, StoredBlob):
        return blob.shape
    if is_legacy(blob):
        return tuple(getattr(blob, axis) for axis in _LEGACY_AXES)
    return tuple(blob.shape.dim)


def blob_fits(blob: AnyBlob, shape: Sequence[int]) -> bool:
    """A four-axis blob of the old kind also fits a shape that lacks its leading 1s."""
    padding = (1,) * (4 - len(shape)) if is_legacy(blob) else ()
    return blob_shape(blob) == (*padding, *shape)


def blob_to_array(blob: AnyBlob, where: str) -> np.ndarray:
    """A StoredBlob's own values, or a copy of a message's."""
    if isinstance(blob, StoredBlob):
        return blob.array(where)
    packed = PackedBlob.FromString(blob.SerializeToString())
    if packed.HasField("double_data"):
        values = np.frombuffer(packed.double_data, "<f8")
    else:
        values = np.frombuffer(packed.data, "<f4")
    return StoredBlob(blob_shape(blob), values.astype(np.float32)).array(where)


def array_to_blob(array: np.ndarray, diff: np.ndarray | None = None) -> BlobProto:
    return BlobProto.FromString(b"".join(StoredBlob.of(np.asarray(array), diff).chunks()))


def describe(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "()"


def read_mean(path: StrPath) -> np.ndarray:
    """A .binaryproto as channels x height x width."""
    blob = read_binary(path, BlobProto(), "mean file (.binaryproto)")
    mean = blob_to_array(blob, str(path))
    if mean.ndim < 3 or mean.size != math.prod(mean.shape[-3:]):
        raise CaffeError(f"{path}: a mean is one image, but this is {describe(mean.shape)}")
    return mean.reshape(mean.shape[-3:])


def write_mean(path: StrPath, mean: np.ndarray) -> None:
    write_atomically(path, StoredBlob((1, *mean.shape), mean, legacy=True).chunks())


def _floats(field: str, values: np.ndarray) -> list[Chunk]:
    raw = np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8)
    return embed(BlobProto, field, [raw.data])
