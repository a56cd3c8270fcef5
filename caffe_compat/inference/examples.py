"""Images whose classes are known: a folder's, or a net's own test data."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..convert.model import Model, is_data_layer
from ..data.folders import Classes, find_label, scan_classes
from ..data.hdf5 import Hdf5Rows
from ..data.layer_images import CLASSIFYING, layer_records
from ..data.pixels import crop_centre
from ..data.reader import decode_record
from ..data.records import Record
from ..data.transform import transform_of
from ..errors import CaffeError, excerpt, printable
from ..glog import log
from ..proto.binary import describe
from ..proto.definitions import LayerDefinition
from ..proto.origin import suggestion
from ..proto.weights.hdf5 import open_hdf5
from .predictor import Predictor


class Example(NamedTuple):
    name: str
    label: int
    pixels: np.ndarray  # cropped, and in the net's order of channels


class Examples:
    count: int
    source: str  # for the user to know them by

    def names(self, count: int) -> Sequence[str]:
        """Of so many classes, for a net that records none."""
        return list(map(str, range(count)))

    def batches(self, predictor: Predictor, names: Sequence[str]) -> Iterator[list[Example]]:
        """Those that cannot be read are left out, with a warning."""
        raise NotImplementedError


class FolderExamples(Examples):
    """One subfolder a class. Of a folder that is split, the test or else the validation part."""

    def __init__(self, folder: Path) -> None:
        found = scan_classes(folder)
        self._classes: Classes = {name: x for name, x in found.held_out.items() if x}
        self._folder, self._all_names = folder, found.labels
        self.count = sum(map(len, self._classes.values()))
        part = next(name for name, classes in found.parts.items() if classes is found.held_out)
        self.source = f"{folder} ({part})" if len(found.parts) > 1 else str(folder)

    def names(self, count: int) -> Sequence[str]:
        if _are_indices(self._all_names, count):
            return super().names(count)
        if len(self._all_names) != count:
            cause = f"it has {len(self._all_names)} classes, and the net {count} without names"
            raise CaffeError(f"{self._folder}: {cause}; give those with --labels")
        log.warning("The net names no classes, so the folders count in order; or give --labels")
        return self._all_names

    def batches(self, predictor: Predictor, names: Sequence[str]) -> Iterator[list[Example]]:
        predictor.expect_files()
        labels = self._labels(names)
        files = [(path, label) for name, label in labels.items() for path in self._classes[name]]

        def read(file: tuple[Path, int]) -> Example:
            return Example(str(file[0]), file[1], predictor.pixels(file[0]))

        return (batch for _, batch in predictor.batches(files, read, lambda _: True))

    def _labels(self, names: Sequence[str]) -> dict[str, int]:
        """By name; by its first word, as in ImageNet's synset_words.txt; or failing all, index."""
        whole, starts = _unique(names), _unique([name.partition(" ")[0] for name in names])
        exact = whole if whole.keys() & self._classes.keys() else starts
        found = {x: exact[x] if x in exact else find_label(x, names) for x in self._classes}
        if all(map(str.isdecimal, names)):  # then 02 is the class called 2, wherever that is
            numbers = {int(name): label for label, name in enumerate(names)}
            rest = [x for x in found if found[x] is None and x.isdecimal()]
            found |= {x: numbers.get(int(x)) for x in rest}
        elif set(found.values()) == {None} and _are_indices(found, len(names)):
            return {name: int(name) for name in found}
        if set(found.values()) == {None}:
            cause = f"no subfolder is named after a class of the net: {excerpt(', '.join(names))}"
            raise CaffeError(f"{self._folder}: {cause}")
        for name in (name for name in found if found[name] is None):
            images = f'the {len(self._classes[name]):,} image(s) of "{name}"'
            log.warning(printable(f"Skipped {images}: no such class{suggestion(name, names)}"))
        return {name: label for name, label in found.items() if label is not None}


def _are_indices(names: Iterable[str], count: int) -> bool:
    return all(name.isdecimal() and int(name) < count for name in names)


def _unique(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: index for index, name in enumerate(names) if counts[name] == 1}


def own_examples(model: Model) -> Examples:
    """Each record of the TEST net's data layer, once."""
    layers = [layer for layer in model.layers() if is_data_layer(layer.param)]
    if not layers:
        hint = "give a folder of images, or the training net as -model"
        raise model.definition.origin.error(f"it has no test data; {hint}")
    layer = layers[-1]
    if len(layers) == 1 and layer.param.type in CLASSIFYING:
        return _RecordExamples(layer)
    if len(layers) == 1 and layer.param.type == "HDF5Data" and len(layer.param.top) == 2:
        return _Hdf5Examples(layer)
    cause = "evaluate reads one Data, ImageData or HDF5Data layer, of inputs and their classes"
    raise layer.error(f"{cause}; give a folder of images")


class _RecordExamples(Examples):
    """Never mirrored."""

    def __init__(self, layer: LayerDefinition) -> None:
        self._records, self._transform = layer_records(layer), transform_of(layer)
        self.count, self.source = self._records.size, str(self._records.path)

    def batches(self, predictor: Predictor, names: Sequence[str]) -> Iterator[list[Example]]:
        records, transform = self._records, self._transform

        def read(record: Record) -> Example:
            image, label = decode_record(records, transform, record)
            if predictor.is_bare:  # only a layer of 1 or 3 channels gives a record
                image = (image - transform.mean) * np.float32(transform.scale)
            if transform.crop:
                image = crop_centre(image, (transform.crop, transform.crop))
            if image.shape != predictor.shape:
                cause = f"it is {describe(image.shape)}, for a net of {describe(predictor.shape)}"
                raise records.error(record[0], cause)
            return Example(record[0].decode(errors="backslashreplace"), label, image)

        return (batch for _, batch in predictor.batches(self._stream(), read, lambda _: True))

    def _stream(self) -> Iterator[Record]:
        keys = islice(self._records.keys(), self.count)
        while some := list(islice(keys, 64)):
            yield from self._records.fetch(some)


class _Hdf5Examples(Examples):
    def __init__(self, layer: LayerDefinition) -> None:
        listing = layer.origin.at("hdf5_data_param").find(layer.param.hdf5_data_param.source)
        self._rows = rows = Hdf5Rows(listing, list(layer.param.top))
        if math.prod(rows.shapes[1]) != 1:
            raise layer.error(f"a label is {describe(rows.shapes[1])}, and not one class's number")
        self.count, self.source = 0, str(listing)
        for path in rows.paths:
            with open_hdf5(path) as file:
                self.count += len(file.get(rows.names[0], ()))

    def batches(self, predictor: Predictor, names: Sequence[str]) -> Iterator[list[Example]]:
        for start in range(0, self.count, predictor.batch_size):
            inputs, labels = self._rows.take(min(predictor.batch_size, self.count - start))
            if not (np.isfinite(labels) & (labels == labels.round())).all():
                raise CaffeError(f"{self.source}: its labels are not all whole numbers")
            rows = enumerate(zip(inputs, labels.flat, strict=True), start)
            yield [Example(f"row {number}", int(label), x) for number, (x, label) in rows]
