"""Image files through a deploy net that ends in DetectionOutput."""

import colorsys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...data.datum import decode_image, encode_image
from ...files import Output, read_bytes, read_lines
from ...inference.classify import ImageFile, image_batches
from ...inference.predictor import Predictor
from .boxes import extent
from .lists import read_label_map
from .output import DetectionOutput


class Detection(NamedTuple):
    label: int
    name: str
    score: float
    box: list[int]  # left, top, right and bottom, in pixels


def read_names(path: Path) -> dict[int, str]:
    """From a label map, or from one name to a line, starting with label 0."""
    lines = [line for _, line in read_lines(path)]
    if any("{" in line for line in lines):
        return {item.label: item.display_name or item.name for item in read_label_map(path)}
    return dict(enumerate(lines))


def detect(
    predictor: Predictor,
    images: Sequence[ImageFile],
    threshold: float,
    names: Mapping[int, str],
) -> Iterator[tuple[Path, np.ndarray, list[Detection]]]:
    """Each image, and its detections with the best first."""
    net = predictor.net
    layers = [x for x in net.sequence if isinstance(x, DetectionOutput)]
    if not layers or layers[-1].param.top[0] not in net.outputs:
        raise net.origin.error("detect needs a deploy net that ends in DetectionOutput")
    options = layers[-1].param.detection_output_param
    last = options.num_classes - 1
    if names and max(names) not in (last, last - (options.background_label_id == last)):
        cause = f"its labels go from 0 to {last}, but the names go to {max(names)}"
        raise layers[-1].error(f"{cause}; the background needs one too")
    for layer in layers:
        layer.results = None  # these are not the test images that it would save results for
    for batch, pixels in image_batches(predictor, images):
        rows = predictor.outputs(pixels)[layers[-1].param.top[0]][0, 0].cpu().numpy()
        rows = rows[(rows[:, 1] >= 0) & (rows[:, 2] >= threshold)]
        rows = rows[np.argsort(-rows[:, 2], kind="stable")]
        for i, (path, _) in enumerate(batch):
            image, own = decode_image(read_bytes(path), "colour"), rows[rows[:, 0] == i]
            boxes = np.nan_to_num(own[:, 3:]).clip(0, 1) * extent(*image.shape[1:])
            columns = own[:, 1].astype(int), own[:, 2], boxes.round().astype(int)
            found = zip(*(column.tolist() for column in columns), strict=True)
            yield path, image, [Detection(x, names.get(x, str(x)), p, box) for x, p, box in found]


def draw(image: np.ndarray, detections: Sequence[Detection], path: Path) -> None:
    canvas = np.ascontiguousarray(image.transpose(1, 2, 0))
    weight = max(1, round(max(canvas.shape) / 500))
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.45 * weight
    for label, name, score, (left, top, right, bottom) in reversed(detections):
        # Hues a golden section apart stay distinct for any number of classes.
        colour = [255 * x for x in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1)]
        text = f"{name if name.isascii() else label} {score:.2f}"  # the font is ASCII
        (width, height), below = cv2.getTextSize(text, *font, weight)
        x, y = max(min(left, canvas.shape[1] - width), 0), max(top, height + below + 2)
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, weight + 1)
        cv2.rectangle(canvas, (x, y - height - below - 2), (x + width, y), colour, cv2.FILLED)
        cv2.putText(canvas, text, (x, y - below), *font, (0, 0, 0), weight, cv2.LINE_AA)
    Output(path).write([encode_image(canvas.transpose(2, 0, 1), path.suffix[1:])])
