"""Lists of image files with labels, as ImageData and convert_imageset read them."""

import os
import re
from io import FileIO
from pathlib import Path

import numpy as np

from ..errors import CaffeError, line_error
from ..files import read_lines
from .datum import Colour, decode_image, resize_image
from .records import Record, Records

_LISTED_LABEL = re.compile(r"([-+]?[0-9]{1,9})(\.0*)?")


class ImageList(Records):
    """Each line is a path, to which `root` is prefixed as it stands, and then a whole number."""

    def __init__(self, path: Path, root: str, colour: bool, height: int, width: int) -> None:
        self.path, self.root, self.new_size = path, root, (height, width)
        self.colour: Colour = "colour" if colour else "grey"
        self.entries = []
        for number, line in read_lines(path):
            *name, last = line.rsplit(maxsplit=1)
            if not name or not (label := _LISTED_LABEL.fullmatch(last)):
                raise line_error(path, number, line, _list_fault(line))
            self.entries.append((os.fsencode(name[0].replace("\\", "/")), label[1].encode()))
        if not self.entries:
            raise CaffeError(f"{path}: it lists no images")

    def read(self, record: Record) -> bytes:
        return read_listed(self.root + os.fsdecode(record[0]), self.path)

    def decode(self, record: Record, colour: Colour = "as stored") -> tuple[np.ndarray, int]:
        image = decode_image(self.read(record), self.colour)
        return resize_image(image, *self.new_size), int(record[1])


def _list_fault(line: str) -> str:
    expected = "expected an image's path, then its label"
    if re.search(r"[,;]\s*\d+$", line):
        return f"{expected}, with a space between them instead of a comma or semicolon"
    return f"{expected}, a whole number; is it missing, or the list cut short?"


def listed_path(name: str, listing: Path) -> str:
    """From the working directory, as in Caffe, or else beside the list."""
    name = name.replace("\\", "/")
    if os.access(name, os.F_OK):  # several times quicker than pathlib, and run for every image
        return name
    beside = str(listing.parent / name)
    return beside if os.access(beside, os.F_OK) else name


def read_image(name: str, listing: Path, colour: bool) -> np.ndarray:
    """Channels x height x width. Raises ValueError."""
    return decode_image(read_listed(name, listing), "colour" if colour else "grey")


def read_listed(name: str, listing: Path) -> bytes:
    """Raises ValueError."""
    try:
        with FileIO(listed_path(name, listing)) as file:
            return file.readall()
    except OSError as error:
        foreign = re.search("[\udc80-\udcff]", name)
        hint = f"; if the name has accents, save {listing.name} as UTF-8" if foreign else ""
        raise ValueError(f"cannot read {name}: {error.strerror}{hint}") from None
