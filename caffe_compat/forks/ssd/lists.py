"""SSD's two small files: a label map, and the names and sizes of the test images."""

import re
from pathlib import Path
from typing import NamedTuple

from ...errors import CaffeError, line_error
from ...files import read_lines
from ...proto.schema import LabelMap, LabelMapItem
from ...proto.text.files import read_text


class ListedImage(NamedTuple):
    name: str
    height: int
    width: int


def read_label_map(path: Path, unique: str | None = "label") -> list[LabelMapItem]:
    """Its items, no two of which may have the same value of the field `unique`."""
    label_map, seen = LabelMap(), set()
    origin = read_text(path, label_map)
    for i, item in enumerate(label_map.item if unique else ()):
        if (value := getattr(item, str(unique))) in seen:
            raise origin.at("item", i).error(f'an earlier item has the {unique} "{value}" too')
        seen.add(value)
    return list(label_map.item)


def read_test_images(path: Path) -> list[ListedImage]:
    images = []
    for number, line in read_lines(path):
        if not (match := re.fullmatch(r"(.*\S)\s+([1-9][0-9]{0,8})\s+([1-9][0-9]{0,8})", line)):
            raise line_error(path, number, line, "expected an image's name, height and width")
        images.append(ListedImage(match[1], int(match[2]), int(match[3])))
    if not images:
        raise CaffeError(f"{path}: it lists no images")
    return images
