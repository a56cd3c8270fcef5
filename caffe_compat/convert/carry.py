"""Keeping a net's record of its preprocessing true, and with it, as the net is converted."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.layer_images import layer_preprocessing, with_transform
from ..data.overrides import Overrides
from ..data.preprocessing import KEY, Preprocessing, read_preprocessing
from ..errors import CaffeError, printable
from ..glog import log
from ..graph.net import Net
from ..proto.binary import Shape, describe, write_mean
from ..proto.definitions import LayerDefinition
from .model import Model


def carriers(layers: Iterable[LayerDefinition]) -> Iterator[tuple[LayerDefinition, Preprocessing]]:
    """The Input layers that have a record, each with it."""
    for layer in layers:
        if layer.param.type == "Input" and (record := read_preprocessing(layer)):
            yield layer, record


def trained_record(model: Model, shape: Shape) -> Preprocessing | None:
    """By the Input or data layer that the model's weights were saved with."""
    for param, _ in model.weights.parts()[1] if model.weights else ():
        layer = LayerDefinition(param, model.definition.origin)
        if record := layer_preprocessing(layer, shape) or read_preprocessing(layer):
            return record
    return None


def doubt_weights(model: Model) -> None:
    """Weights may fit a net and yet be for other pixels, as those of a folded net are."""
    if not model.weights or KEY.encode() not in model.weights.skeleton:
        return
    for layer, ours in carriers(model.layers()):
        shape = next((tuple(each.dim) for each in layer.param.input_param.shape), ())
        theirs = trained_record(model, shape)
        if theirs and _arithmetic(theirs) != _arithmetic(ours):
            cause = f"{model.weights.path} is for other pixels than it records"
            log.warning(layer.describe(printable(f"{cause}: {_described(theirs, shape)}")))


def _arithmetic(record: Preprocessing) -> object:
    values = np.array([(each * 3)[:3] for each in (record.mean, record.scale)], np.float32)
    return record.channels, values.tolist(), bool(record.mean_file) or record.mean_image is not None


def place_mean_images(layers: Sequence[LayerDefinition], target: Path, staged: Path) -> None:
    """Before a net is written as text: see that the mean files that it names are beside it."""
    for index, (layer, record) in enumerate(carriers(layers)):
        source = layer.origin.beside(record.mean_file)
        if record.mean_file and source.is_file():
            if source.resolve() == (target.parent / record.mean_file).resolve():
                continue
            record = record.with_mean_image(layer)
        if record.mean_image is not None:
            path = staged.with_suffix(f".mean{index or ''}.binaryproto")
            write_mean(path, record.mean_image)
            replace(record, mean_file=path.name, mean_image=None).write(layer.param)


def record_input(layer: LayerDefinition, shape: Shape, notes: list[str]) -> Preprocessing | None:
    """The record for an Input of this shape, in place of a data layer or an Input."""
    if layer.param.type == "Input":
        record, old = read_preprocessing(layer), layer.param.input_param.shape[:1]
        if not record or not old or len(old[0].dim) != 4:
            return record
        is_image = len(shape) == 4 and shape[1] == old[0].dim[1]
        return record.rescaled(tuple(old[0].dim[2:]), shape[2:]) if is_image else None
    name, crop = printable(layer.param.top[0]), layer.param.transform_param.crop_size
    if record := layer_preprocessing(layer, shape):
        notes.append(_heading(name) + _described(record, shape))
        if crop and not record.resize:
            cause = "the size of its images before the crop is unknown; add resize to the record"
            notes.append(str(layer.describe(cause)))
        return record
    size = layer.param.image_data_param.new_height, layer.param.image_data_param.new_width
    if steps := _steps(with_transform(Preprocessing(), layer), size, (crop, crop)):
        origin = "Caffe's images start as BGR, from 0 to 255"
        notes.append(f'Prepare "{name}" as its data layer did: {steps}. {origin}')
    return None


def _heading(name: str) -> str:
    return f'Recorded how to prepare "{printable(name)}": '


def _described(record: Preprocessing, shape: Shape) -> str:
    steps = _steps(record, record.resize or shape[2:], shape[2:])
    return f"read {record.channels} from 0 to 255; {steps}"


def _steps(record: Preprocessing, resize: Shape, crop: Shape) -> str:
    mean, scale = (", ".join(f"{x:g}" for x in each) for each in (record.mean, record.scale))
    steps = [
        (all(resize), f"resize {'the shorter side ' * (len(resize) == 1)}to {describe(resize)}"),
        (record.mean_image is not None, "subtract the mean image"),
        (record.mean_file, f'subtract the mean image "{printable(record.mean_file)}"'),
        (any(record.mean), f"subtract {mean}"),
        (record.scale != (1,), f"multiply by {scale}"),
        (all(crop) and crop != resize, f"crop the centre {describe(crop)}"),
    ]
    return "; ".join(step for applies, step in steps if applies)


def override_record(model: Model, overrides: Overrides, notes: list[str]) -> None:
    """That of a deploy net's first input."""
    net = next(model.outlines())
    name, first = next(iter(net.inputs.items()), ("", 0))
    if not name or len(shape := net.shapes[first]) != 4:
        raise net.origin.error("its first input is not an image, so it has no preprocessing")
    layer = next(layer for layer in model.layers() if name in layer.param.top)
    record = overrides.applied(read_preprocessing(layer), shape[1])
    if cause := record.misfit(shape[1:]):
        raise layer.error(cause)
    last = max(net.outputs.values(), default=first)
    if net.producers[last].type != "DetectionOutput":
        overrides.check_labels(record, math.prod(net.shapes[last][1:2]), layer.origin)
    record.write(layer.param)
    notes[:] = [note for note in notes if not note.startswith(_heading(name))]
    notes.append(_heading(name) + _described(record, shape))


def exported_record(net: Net) -> tuple[Preprocessing, Shape] | None:
    """That of the net's first input, with any mean image, and the input's height and width."""
    first = next(iter(net.inputs.values()), None)
    if first is None or len(shape := net.shapes[first]) != 4:
        return None
    layer = net.producers[first].definition
    if not (record := read_preprocessing(layer)):
        return None
    if cause := record.misfit(shape[1:]):
        raise layer.error(f"{cause}; correct its preprocessing", "python_param")
    try:
        return record.with_mean_image(layer), shape[2:]
    except CaffeError as error:
        log.warning(f"{error}\nWithout its mean, the export records no preprocessing")
        return None
