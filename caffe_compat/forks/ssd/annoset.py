"""The records that convert_annoset stores."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ...data.convert import listed_records
from ...data.datum import Colour, decode_image, encode_image, resize_image
from ...data.image_list import listed_path, read_listed
from ...data.records import Record
from ...errors import line_error
from ...files import read_lines
from ...glog import log
from ...proto.binary import Shape
from ...proto.schema import AnnotatedDatum
from .annotations import add_objects
from .boxes import f32


def read_entries(path: Path, has_boxes: bool) -> list[Record]:
    """Each image's path, with its label or the path of its objects' file."""
    pattern, second = (
        (r"(\S+(?=\s+\S+$)|.+?\.\w+)\s+(.+)", "that of its objects' file")
        if has_boxes
        else (r"(.*\S)\s+([-+]?[0-9]{1,9})", "its label, or else -anno_type detection")
    )
    entries = []
    for number, line in read_lines(path):
        if not (match := re.fullmatch(pattern, line.replace("\\", "/"))):
            raise line_error(path, number, line, f"expected an image's path, then {second}")
        entries.append((os.fsencode(match[1]), os.fsencode(match[2])))
    return entries


@dataclass(frozen=True)
class Converter:
    listing: Path
    root: str
    colour: Colour
    size: tuple[int, int]  # to resize to, unless either is 0
    limits: tuple[int, int]  # the least for the shorter side and the most for the longer, or 0
    encoding: str | None  # None for raw pixels, and "" for each file's own
    label_type: str | None  # None for plain labels
    labels: Mapping[str, int]

    def records(self, entries: list[Record], check_size: bool) -> Iterator[Record]:
        return listed_records(self.listing, entries, self._convert, check_size)

    def _convert(self, entry: Record) -> tuple[bytes, Shape]:
        (name, label), record = map(os.fsdecode, entry), AnnotatedDatum()
        datum, own = record.datum, Path(name).suffix[1:].lower()
        content = read_listed(self.root + name, self.listing)
        original = decode_image(content, self.colour)
        image, encoding = self._resized(original), self.encoding or own
        if self.encoding is None:
            content = image.tobytes()
        elif any(self.size + self.limits) or encoding not in (own, own.replace("jpeg", "jpg")):
            content = encode_image(image, encoding)
        datum.channels, datum.height, datum.width = image.shape
        datum.data, datum.encoded = content, self.encoding is not None
        datum.label = -1 if self.label_type else int(label)
        if self.label_type:
            record.type = AnnotatedDatum.BBOX
            path = Path(listed_path(self.root + label, self.listing))
            if path.exists():
                add_objects(record, path, self.label_type, original.shape[1:], self.labels)
            else:
                log.warning(f'{self.listing}: "{path}" was not found, so {name} has no objects')
        return record.SerializeToString(), image.shape

    def _resized(self, image: np.ndarray) -> np.ndarray:
        (least, most), (shorter, longer) = self.limits, sorted(image.shape[1:])
        if not least and not most:
            return resize_image(image, *self.size)
        scale = f32(max(least, shorter)) / shorter
        if most and int(scale * longer) > most:
            scale = f32(most) / longer
        if round(scale * shorter) < 1:
            raise ValueError("it is too narrow for -max_dim")
        scaled = cv2.resize(image.transpose(1, 2, 0), None, fx=float(scale), fy=float(scale))
        return np.atleast_3d(scaled).transpose(2, 0, 1)
