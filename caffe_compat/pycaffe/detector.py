"""pycaffe's Detector."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..files import StrPath
from ..proto.schema import TEST
from . import io
from .classifier import input_transformer
from .net import Net

Window = Any  # top, left, bottom, right


class Detector(Net):
    """Classifies windows of images, as R-CNN does.

    A window is warped to the net's input, where a border of `context_pad` shows what is around it.
    """

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        self.transformer = input_transformer(self, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name = self.inputs[0]
        _, channels, height, width = self.blobs[name].shape
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        # What lies outside the image is filled with this, which reaches the net as zeros.
        zeros = np.zeros((channels, height, width), np.float32)
        self.crop_mean = self.transformer.deprocess(name, zeros).reshape(self.crop_dims)

    def detect_windows(
        self, images_windows: Iterable[tuple[StrPath, Iterable[Window]]]
    ) -> list[dict[str, Any]]:
        """Each window with its image's name and its prediction, which is the first output."""
        name, detections, batch = self.inputs[0], [], []
        for filename, windows in images_windows:
            image = io.load_image(filename)
            for window in windows:
                batch.append(self.transformer.preprocess(name, self.crop(image, window)))
                detections.append({"window": window, "prediction": None, "filename": filename})
        if batch:
            scores = self.forward_all(None, **{name: np.array(batch)})[self.outputs[0]]
            for detection, prediction in zip(detections, scores, strict=True):
                detection["prediction"] = prediction
        return detections

    def detect_selective_search(self, image_fnames: Iterable[StrPath]) -> list[dict[str, Any]]:
        """As in Caffe, the windows come from a package of that name, which runs MATLAB."""
        search = import_module("selective_search_ijcv_with_python")
        paths = [str(Path(name).absolute()) for name in image_fnames]
        windows = search.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows, strict=True))

    def crop(self, im: np.ndarray, window: Window) -> np.ndarray:
        start, end = np.array(window[:2], float), np.array(window[2:], float)
        if not self.context_pad:
            return im[_between(start, end)]
        size, half = self.crop_dims[:2], (end - start + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        start, end = np.round(start + half - reach), np.round(start + half + reach)
        zoom = size / (end - start + 1)
        corner = np.round(np.maximum(-start, 0) * zoom)  # where the image begins in the crop
        start, end = np.clip([start, end], 0, im.shape[:2])
        extent = np.minimum(np.round((end - start + 1) * zoom), size - corner)
        crop = self.crop_mean.copy()
        crop[_between(corner, corner + extent)] = io.resize_image(im[_between(start, end)], extent)
        return crop


def _between(start: np.ndarray, end: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, start.astype(int), end.astype(int)))
