"""An image file as the pixels that a net sees."""

from collections.abc import Sequence

import numpy as np

from .datum import decode_image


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
