"""What SSD's transforms do to pixels. An image is uint8, height x width x channels, BGR."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ...proto.schema import NoiseParameter, ResizeParameter, enum_name
from .boxes import f32

_BORDERS = {
    "CONSTANT": cv2.BORDER_CONSTANT,
    "MIRRORED": cv2.BORDER_REFLECT101,
    "REPEAT_NEAREST": cv2.BORDER_REPLICATE,
}
_LEVELS = np.arange(256, dtype=f32)


def through_jpeg(image: np.ndarray, quality: int = 95) -> np.ndarray:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))


def adjusted(image: np.ndarray, gain: f32, shift: f32) -> np.ndarray:
    return cv2.LUT(image, (_LEVELS * gain + shift).round().clip(0, 255).astype(np.uint8))


def adjusted_in_hsv(image: np.ndarray, channel: int, gain: f32, shift: f32) -> np.ndarray:
    """As in the fork, a hue stops at 0 instead of wrapping round."""
    planes = list(cv2.split(cv2.cvtColor(_in_colour(image), cv2.COLOR_BGR2HSV)))
    planes[channel] = adjusted(planes[channel], gain, shift)
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_HSV2BGR)


def reordered(image: np.ndarray, order: list[int]) -> np.ndarray:
    return _in_colour(image).take(order, 2)


def padded(
    image: np.ndarray,
    corner: tuple[int, int],
    size: tuple[int, int],
    values: Sequence[float],
    mode: str = "CONSTANT",
) -> np.ndarray:
    """The image at a row and column of a larger one."""
    (top, left), (height, width, channels) = corner, image.shape
    edges = top, size[0] - height - top, left, size[1] - width - left
    return cv2.copyMakeBorder(image, *edges, _BORDERS[mode], value=_per_channel(values, channels))


def resized(
    image: np.ndarray, size: tuple[int, int], method: str, options: ResizeParameter
) -> np.ndarray:
    image = cv2.resize(image, size[::-1], interpolation=getattr(cv2, f"INTER_{method}"))
    if enum_name(options, "resize_mode") != "FIT_LARGE_SIZE_AND_PAD":
        return image
    whole = options.height, options.width
    corner = (whole[0] - size[0]) // 2, (whole[1] - size[1]) // 2
    values, mode = options.pad_value or [0], enum_name(options, "pad_mode")
    return padded(np.atleast_3d(image), corner, whole, values, mode)


def with_noise(image: np.ndarray, options: NoiseParameter, specks: np.ndarray) -> np.ndarray:
    """`specks` are the columns and rows of the salt and pepper."""
    if options.decolorize:
        image = cv2.cvtColor(_in_colour(image), cv2.COLOR_BGR2GRAY)
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    if options.gauss_blur:
        image = cv2.GaussianBlur(image, (7, 7), 1.5)
    if options.hist_eq:
        image = _on_luma(cv2.equalizeHist, image)
    if options.clahe:
        image = _on_luma(cv2.createCLAHE(4).apply, image)
    if options.jpeg > 0:
        image = through_jpeg(image, int(options.jpeg))
    if options.erode:
        image = cv2.erode(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3)))
    if options.posterize:
        image = image // 64 * 64 + 32
    if options.inverse:
        image = ~image
    if options.saltpepper:
        image = np.atleast_3d(image).copy()
        values = _per_channel(options.saltpepper_param.value, image.shape[2])
        image[specks[:, 1], specks[:, 0]] = np.clip(values, 0, 255)
    if options.convert_to_hsv:
        image = cv2.cvtColor(_in_colour(image), cv2.COLOR_BGR2HSV)
    return image


def _on_luma(change: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    if np.atleast_3d(image).shape[2] == 1:
        return change(image)
    luma, *chroma = cv2.split(cv2.cvtColor(_in_colour(image), cv2.COLOR_BGR2YCrCb))
    return cv2.cvtColor(cv2.merge([change(luma), *chroma]), cv2.COLOR_YCrCb2BGR)


def _in_colour(image: np.ndarray) -> np.ndarray:
    if (channels := np.atleast_3d(image).shape[2]) != 3:
        raise ValueError(f"it has {channels} channel(s), and its transforms need force_color")
    return image


def _per_channel(values: Sequence[float], channels: int) -> list[float]:
    if len(values) not in (1, channels):
        raise ValueError(f"it has {channels} channel(s), for {len(values)} values to fill with")
    return list(values) * (channels // len(values))
