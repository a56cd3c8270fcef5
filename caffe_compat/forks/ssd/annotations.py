"""Files that list an image's objects: VOC's XML, JSON as SSD splits COCO's, and plain text."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...errors import CaffeError, excerpt, line_error
from ...files import decode, read_bytes, read_lines
from ...glog import log
from ...proto.origin import suggestion
from ...proto.schema import AnnotatedDatum
from .boxes import extent, f32

Size = tuple[float, float]  # height and width


class Object(NamedTuple):
    label: int
    box: np.ndarray  # in shares of the image
    difficult: bool = False


def add_objects(
    record: AnnotatedDatum, path: Path, form: str, size: Size, labels: Mapping[str, int]
) -> None:
    """Grouped by class. A size that the file states wins over the image's own."""
    try:
        objects = list(_READERS[form](path, size, labels))
    except (ElementTree.ParseError, json.JSONDecodeError) as cause:
        raise CaffeError(f"{path}: it is not {form.upper()}: {cause}; see -label_type") from None
    except (ValueError, TypeError, LookupError, AttributeError):
        raise CaffeError(f"{path}: each object needs a name, and a box of four numbers") from None
    for label in dict.fromkeys(each.label for each in objects):
        group = record.annotation_group.add(group_label=label)
        for i, (_, box, difficult) in enumerate(x for x in objects if x.label == label):
            if not np.isfinite(box).all():
                raise CaffeError(f"{path}: a box is not four finite numbers")
            if box.min() < 0 or box.max() > 1 or (box[:2] > box[2:]).any():
                log.warning(f"{path}: a box is inside out, or passes the image's edge")
            stored = group.annotation.add(instance_id=i).bbox
            stored.xmin, stored.ymin, stored.xmax, stored.ymax = box.tolist()
            stored.difficult = difficult


def _from_xml(path: Path, size: Size, labels: Mapping[str, int]) -> Iterator[Object]:
    root = ElementTree.fromstring(read_bytes(path))
    if root.tag != "annotation":
        raise CaffeError(f"{path}: its outermost element is not <annotation>")
    scale = _scale(path, size, root.findtext("size/height"), root.findtext("size/width"))
    for each in root.findall("object"):
        corners = [each.findtext(f"bndbox/{x}", "") for x in ("xmin", "ymin", "xmax", "ymax")]
        label = _label(path, each.findtext("name", "").strip(), labels)
        difficult = each.findtext("difficult", "").strip() == "1"
        yield Object(label, np.array(corners, f32) / scale, difficult)


def _from_json(path: Path, size: Size, labels: Mapping[str, int]) -> Iterator[Object]:
    root = json.loads(decode(read_bytes(path), path))
    image = root.get("image", {})
    scale = _scale(path, size, image.get("height"), image.get("width"))
    for each in root["annotation"]:
        corner, sides = np.array(each["bbox"], f32).reshape(2, 2)
        label = _label(path, str(each["category_id"]), labels)
        difficult = bool(int(each.get("iscrowd", 0)))
        yield Object(label, np.append(corner, corner + sides) / scale, difficult)


def _from_text(path: Path, size: Size, labels: Mapping[str, int]) -> Iterator[Object]:
    for number, line in read_lines(path):
        try:
            label, *corners = line.split()
            yield Object(int(np.int32(label)), np.array(corners, f32).reshape(4) / extent(*size))
        except (ValueError, OverflowError):
            cause = "expected a label's number, then left, top, right and bottom"
            raise line_error(path, number, line, cause) from None


def _scale(path: Path, size: Size, height: str | None, width: str | None) -> np.ndarray:
    stated = float(height or 0), float(width or 0)
    if not all(0 < side < math.inf for side in stated):
        return extent(*size)
    if stated != size:
        log.warning(f"{path}: the size that it states is not its image's")
    return extent(*stated)


def _label(path: Path, name: str, labels: Mapping[str, int]) -> int:
    if name not in labels:
        hint = suggestion(name, labels)
        raise CaffeError(f'{path}: the label map has no name "{excerpt(name)}"{hint}')
    return labels[name]


_READERS = {"xml": _from_xml, "json": _from_json, "txt": _from_text}
