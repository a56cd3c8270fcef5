"""Datum records as arrays."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from ..files import Chunk, diagnose
from ..proto.schema import Datum

Colour = Literal["as stored", "colour", "grey"]

_LONGEST_TAIL = 13  # a negative label, and `encoded: false`


def encode_datum(image: np.ndarray, label: int) -> bytes:
    """A raw record from uint8 channels x height x width."""
    channels, height, width = image.shape
    datum = Datum(channels=channels, height=height, width=width, data=image.tobytes(), label=label)
    return datum.SerializeToString()


def decode_datum(value: bytes, colour: Colour) -> tuple[np.ndarray, int]:
    """Channels x height x width (uint8 or float32) and the label. Raises ValueError."""
    try:
        return unpack_datum(Datum.FromString(value), colour)
    except DecodeError:
        raise ValueError("it is not a Datum") from None


def unpack_datum(datum: Any, colour: Colour) -> tuple[np.ndarray, int]:
    """The image and label of anything that has a Datum's fields. Raises ValueError."""
    if datum.encoded:
        return decode_image(datum.data, colour), datum.label
    data, shape = datum.data, (datum.channels, datum.height, datum.width)
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    if min(shape) < 1 or values.size != shape[0] * shape[1] * shape[2]:
        raise ValueError("it says {} x {} x {} but holds {} values".format(*shape, values.size))
    return values.reshape(shape), datum.label


class RawLayout:
    """Where the pixels lie in a raw record of this shape. Protobuf would copy them twice."""

    def __init__(self, shape: Sequence[int]) -> None:
        channels, height, width = shape
        size = math.prod(shape)
        blank = Datum(channels=channels, height=height, width=width, data=bytes(size))
        self._header: bytes = blank.SerializeToString()[:-size]
        self._end, self._strides = len(self._header) + size, (height * width, width, 1)

    def copy(
        self, values: Iterable[Chunk], corners: np.ndarray, out: np.ndarray
    ) -> np.ndarray | None:
        """Fill each of `out` from a record, from a row and column on, and return the labels.

        Returns None if any has another shape or form, which is for `decode_datum` to read.
        """
        header, start, end, labels = self._header, len(self._header), self._end, []
        offsets = (start + corners @ self._strides[1:]).tolist()
        for value, offset, image in zip(values, offsets, out, strict=True):
            if value[:start] != header or not 0 <= len(value) - end <= _LONGEST_TAIL:
                return None
            labels.append(_label(bytes(value[end:])))
            image[...] = np.ndarray(image.shape, np.uint8, value, offset, self._strides)
        return None if None in labels else np.array(labels, np.float32)


@lru_cache(1 << 15)
def _label(tail: bytes) -> int | None:
    """The label in what follows a record's pixels, or None if other fields are there."""
    try:
        datum = Datum.FromString(tail)
    except DecodeError:
        return None
    plain = not datum.encoded and {f.name for f, _ in datum.ListFields()} <= {"label", "encoded"}
    return datum.label if plain else None


def decode_image(encoded: bytes, colour: Colour) -> np.ndarray:
    """An image file as channels x height x width, BGR."""
    import cv2  # slow to import, and raw records never need it

    flags = {"colour": cv2.IMREAD_COLOR, "grey": cv2.IMREAD_GRAYSCALE}
    flag = flags.get(colour, cv2.IMREAD_UNCHANGED)
    if encoded.startswith(b"\xff\xd8"):
        encoded += b"\xff\xd9"  # an end marker, so that a JPEG cut short gives what there is of it
    else:
        flag |= cv2.IMREAD_IGNORE_ORIENTATION  # Caffe's OpenCV reads EXIF only in a JPEG
    try:
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flag)
    except cv2.error:  # nothing at all, or too many pixels
        image = None
    if image is None:
        cause = diagnose(encoded) or "it is damaged, cut short, or in no format that OpenCV reads"
        raise ValueError(f"its image cannot be decoded: {cause}")
    if image.dtype != np.uint8:
        raise ValueError("its image is not 8-bit; force_color or force_gray would convert it")
    return np.atleast_3d(image).transpose(2, 0, 1)


def resize_image(image: np.ndarray, height: int, width: int, nearest: bool = False) -> np.ndarray:
    """It is left as it is if `height` or `width` is 0."""
    import cv2

    if not (height and width):
        return image
    how = cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR
    result = cv2.resize(image.transpose(1, 2, 0), (width, height), interpolation=how)
    return np.atleast_3d(result).transpose(2, 0, 1)


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Raises ValueError."""
    import cv2

    if not cv2.haveImageWriter(f".{suffix}"):
        raise ValueError(f'it cannot be encoded as "{suffix}"')
    return cv2.imencode(f".{suffix}", image.transpose(1, 2, 0))[1].tobytes()
