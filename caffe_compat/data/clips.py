"""Frames of videos, from folders of images or from video files. Faults are ValueErrors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..proto.binary import blob_to_array, read_binary
from ..proto.schema import BlobProto
from ..proto.weights.five_axes import read_five_axis_blob


def whole_number(word: str) -> int:
    try:
        return int(word)
    except ValueError:
        raise ValueError(f"expected a whole number, not {word}") from None


def count_frames(path: str) -> int:
    import cv2  # slow to import

    with _opened(path) as video:
        return int(video.get(cv2.CAP_PROP_FRAME_COUNT))


def video_frames(path: str, numbers: Iterable[int], colour: bool = True) -> Iterator[np.ndarray]:
    """Each as channels x height x width. Frames are numbered from 0."""
    import cv2

    with _opened(path) as video:
        following = 0
        for number in numbers:
            if number != following:
                video.set(cv2.CAP_PROP_POS_FRAMES, number)
            (found, frame), following = video.read(), number + 1
            if number < 0 or not found:
                raise ValueError(f"{path} has no frame {number}, counting from 0")
            pixels = frame if colour else cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
            yield np.atleast_3d(pixels).transpose(2, 0, 1)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import cv2

    # OpenCV would take a name that is no file's for an address.
    if not Path(path).is_file():
        raise ValueError(f"there is no video file {path}")
    video = cv2.VideoCapture(str(Path(path).absolute()))
    try:
        if not video.isOpened():
            raise ValueError(f"{path} is not a video that OpenCV can read")
        yield video
    finally:
        video.release()


def read_clip_mean(path: Path) -> np.ndarray:
    """As channels x length x height x width. That of one image has a length of 1."""
    with path.open("rb") as file:
        blob = read_five_axis_blob(file, path.stat().st_size)
    mean = blob_to_array(blob or read_binary(path, BlobProto(), "mean file"), str(path))
    mean = np.array(mean, ndmin=4)
    return mean[0] if mean.ndim == 5 else mean[0][:, None]
