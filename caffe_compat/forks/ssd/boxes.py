"""Boxes on the host: float32 arrays whose last axis is left, top, right, bottom."""

import numpy as np

from ...proto.schema import ResizeParameter, enum_name

f32 = np.float32


def area(boxes: np.ndarray, border: int = 0) -> np.ndarray:
    """0 if inside out. In pixels, where a box includes both its ends, the `border` is 1."""
    sides = boxes[..., 2:] - boxes[..., :2]
    return np.where((sides < 0).any(-1), 0, (sides + border).prod(-1))


def common_area(a: np.ndarray, b: np.ndarray, border: int = 0) -> np.ndarray:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return area(np.concatenate(corners, -1), border)


def jaccard(a: np.ndarray, b: np.ndarray, border: int = 0) -> np.ndarray:
    common = common_area(a, b, border)
    return common / np.where(common > 0, area(a, border) + area(b, border) - common, 1)


def coverage(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The share of `a` that lies in `b`."""
    common = common_area(a, b)
    return common / np.where(common > 0, area(a), 1)


def projected(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """In shares of the window, and cut to it."""
    return ((boxes - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)).clip(0, 1)


def extent(height: float | f32, width: float | f32) -> np.ndarray:
    """What turns shares of an image into pixels."""
    return np.array([width, height, width, height], f32)


def fitted_size(resize: ResizeParameter, height: int, width: int) -> tuple[f32, f32]:
    """An image's height and width after a resize_param, before rounding and padding."""
    new_height, new_width = f32(resize.height), f32(resize.width)
    aspect, wanted = f32(width) / f32(height), new_width / new_height
    mode = enum_name(resize, "resize_mode")
    if mode == "WARP":
        return new_height, new_width
    fills_width = aspect < wanted if mode == "FIT_SMALL_SIZE" else aspect > wanted
    return (new_width / aspect, new_width) if fills_width else (new_height, aspect * new_height)


def margins(resize: ResizeParameter, height: int, width: int) -> np.ndarray:
    """The padding beside each edge of a resized image, in pixels."""
    padding = extent(resize.height, resize.width) - extent(*fitted_size(resize, height, width))
    return padding.clip(min=0) / 2


def fixed_scale(resize: ResizeParameter) -> np.ndarray | None:
    """The pixels that count as 1 whatever the image's size, if a resize_param sets any."""
    is_set = resize.height_scale and resize.width_scale
    if is_set and enum_name(resize, "resize_mode") == "FIT_SMALL_SIZE":
        return extent(resize.height_scale, resize.width_scale)
    return None


def in_pixels(boxes: np.ndarray, height: int, width: int, resize: ResizeParameter) -> np.ndarray:
    """Boxes of the net's input, on the image that was resized to make it."""
    if (scale := fixed_scale(resize)) is not None:
        return (boxes * scale).clip(0, extent(height, width))
    if enum_name(resize, "resize_mode") == "FIT_LARGE_SIZE_AND_PAD":
        margin = margins(resize, height, width) / extent(resize.height, resize.width)
        boxes = projected(boxes, np.concatenate([margin[:2], 1 - margin[2:]]))
    return boxes.clip(0, 1) * extent(height, width)
