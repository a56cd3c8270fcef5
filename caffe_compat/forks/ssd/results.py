"""`save_output_param`: a test set's detections, in the formats of VOC, COCO and ILSVRC."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...files import make_folder, write_atomically
from ...glog import log
from ...proto.origin import Origin
from ...proto.schema import SaveOutputParameter
from .boxes import in_pixels
from .lists import read_label_map, read_test_images

FORMATS = ("VOC", "COCO", "ILSVRC")
_LISTS = ("label_map_file", "name_size_file")


def results_of(
    options: SaveOutputParameter, origin: Origin, classes: list[int]
) -> "Results | None":
    """None unless the options name all that saving needs, and its lists are there."""
    if not all(getattr(options, x) for x in ("output_directory", "output_format", *_LISTS)):
        return None
    for field in _LISTS:
        if not origin.locate(name := getattr(options, field)):
            log.warning(origin.at(field).describe(f'"{name}" was not found, so nothing is saved'))
            return None
    return Results(options, origin, classes)


class Results:
    """Writes its files anew each time that all the test images have been seen."""

    def __init__(self, options: SaveOutputParameter, origin: Origin, classes: list[int]) -> None:
        self._options, self._classes = options, classes
        self._images = read_test_images(origin.find(options.name_size_file))
        if options.num_test_image > len(self._images):
            cause = f"name_size_file lists only {len(self._images)} images"
            raise origin.at("num_test_image").error(cause)
        self._images = self._images[: options.num_test_image or None]
        self._names = {x.label: x.name for x in read_label_map(origin.find(options.label_map_file))}
        for label in classes:
            if label not in self._names:
                raise origin.at("label_map_file").error(f"it has no item for label {label}")
            if options.output_format == "VOC" and {"/", "\\"} & set(self._names[label]):
                raise origin.at("label_map_file").error(f"label {label}'s name is no file's name")
        # For each image so far: rows of class, score, left, top, width and height.
        self._found: list[np.ndarray] = []

    def add(self, rows: np.ndarray, count: int) -> None:
        """DetectionOutput's rows for a batch of `count` images."""
        for i in range(count):
            own = rows[(rows[:, 0] == i) & (rows[:, 1] >= 0)]
            _, height, width = self._images[len(self._found)]
            boxes = in_pixels(own[:, 3:], height, width, self._options.resize_param)
            boxes[:, 2:] -= boxes[:, :2]
            hundredths = np.floor((boxes * 100).astype(float) + 0.5)
            self._found.append(np.hstack([own[:, 1:3], hundredths / 100]))
            if len(self._found) == len(self._images):
                self._write()
                self._found = []

    def state(self) -> list[list[float]]:
        values = [value for rows in self._found for value in rows.ravel().tolist()]
        return [[len(rows) for rows in self._found], values]

    def restore(self, counts: list[float], values: list[float]) -> None:
        parts = np.split(np.reshape(values, (-1, 6)), np.cumsum(counts, dtype=int))
        self._found = parts[:-1] if len(counts) < len(self._images) else []

    def _write(self) -> None:
        folder = Path(self._options.output_directory)
        make_folder(folder)
        for ending, text in self._files():
            name = self._options.output_name_prefix + ending
            write_atomically(folder / name, [os.fsencode(text)])

    def _files(self) -> Iterator[tuple[str, str]]:
        found = [
            (image.name, int(label), score, box)
            for image, rows in zip(self._images, self._found, strict=True)
            for label, score, *box in rows.tolist()
        ]
        if self._options.output_format == "COCO":
            entries = [
                {"image_id": _id(name), "category_id": _id(self._names[x]), "bbox": box, "score": p}
                for name, x, p, box in found
            ]
            yield ".json", json.dumps(entries) + "\n"
        elif self._options.output_format == "ILSVRC":
            lines = (f"{name} {x} {p:g} {_corners(box)}\n" for name, x, p, box in found)
            yield ".txt", "".join(lines)
        else:
            for label in self._classes:
                own = ((name, p, box) for name, x, p, box in found if x == label)
                lines = (f"{name} {p:g} {_corners(box)}\n" for name, p, box in own)
                yield f"{self._names[label]}.txt", "".join(lines)


def _corners(box: list[float]) -> str:
    left, top, width, height = map(int, box)
    return f"{left} {top} {left + width} {top + height}"


def _id(name: str) -> int | str:
    return int(name) if name.isascii() and name.isdecimal() else name
