"""An image file as the pixels that a net sees."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..errors import CaffeError
from ..files import read_bytes
from .datum import decode_image

Decoder = Callable[[bytes], np.ndarray]  # raises ValueError

# The marker and length of any part of a JPEG but the start of its pixels.
_JPEG_HEADER = re.compile(rb"(?s)\xff+[^\xff\xda](..)")


def read_image(path: Path, decode: Decoder) -> np.ndarray:
    """Unlike Caffe, which fills in grey, this refuses a JPEG that is cut short."""
    encoded = read_bytes(path)
    if encoded.startswith(b"\xff\xd8") and not _has_end_marker(encoded):
        raise CaffeError(f"{path}: the JPEG is cut short")
    try:
        return decode(encoded)
    except ValueError as cause:
        if path.suffix.lower() in (".heic", ".heif"):
            raise CaffeError(f"{path}: OpenCV cannot read HEIC; export it as JPEG") from None
        raise CaffeError(f"{path}: {cause}") from None


def _has_end_marker(jpeg: bytes) -> bool:
    """After its headers, where a thumbnail may have one of its own."""
    start = 2
    while header := _JPEG_HEADER.match(jpeg, start):
        start = header.start(1) + int.from_bytes(header[1])
    return jpeg.find(b"\xff\xd9", start) >= 0


def read_pixels(
    encoded: bytes, channels: str, resize: Sequence[int], interpolation: str, crop: Sequence[int]
) -> np.ndarray:
    """Channels x height x width, from 0 to 255. One `resize` is the shorter side's."""
    import cv2

    image = decode_image(encoded, "grey" if channels == "grey" else "colour").transpose(1, 2, 0)
    sides = image.shape[:2]
    height, width = resize if len(resize) == 2 else (resize[0] * x // min(sides) for x in sides)
    if height * width > 2**28:
        raise ValueError(f"it is too long and thin: resized, it would be {height} x {width}")
    method = getattr(cv2, f"INTER_{interpolation.upper()}")
    image = np.atleast_3d(cv2.resize(image, (width, height), interpolation=method))
    return crop_centre(image.transpose(2, 0, 1)[:: -1 if channels == "RGB" else 1], crop)


def crop_centre(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    height, width = size
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    return image[:, top : top + height, left : left + width]
