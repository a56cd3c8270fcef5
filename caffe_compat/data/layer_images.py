"""What a data layer reads, and the Preprocessing by which any other image would look the same."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import PurePath
from statistics import median_low

from ..errors import CaffeError
from ..proto.binary import Shape, read_mean
from ..proto.definitions import LayerDefinition
from ..proto.schema import enum_name
from .database import open_database
from .image_list import ImageList
from .names import CLASS_NAMES, DATABASE_NAME
from .preprocessing import Preprocessing, read_preprocessing
from .records import Records
from .standard import locate_data
from .transform import transform_options

CLASSIFYING = ("Data", "ImageData")  # the layers whose records are an image and its class
_SAMPLED = 16  # records, to learn their size


def layer_records(layer: LayerDefinition) -> Records:
    """Of a Data or ImageData layer."""
    block = "data_param" if layer.param.type == "Data" else "image_data_param"
    options = getattr(layer.param, block)
    path = locate_data(layer.origin.at(block).at("source"), options.source)
    if layer.param.type == "Data":
        return open_database(path, enum_name(options, "backend"))
    size = options.new_height, options.new_width
    return ImageList(path, options.root_folder, options.is_color, *size)


def layer_preprocessing(layer: LayerDefinition, shape: Shape) -> Preprocessing | None:
    """For an Input of this shape in the layer's place. None if the layer does other things too."""
    param, options = layer.param, layer.param.transform_param
    is_warped = param.type == "AnnotatedData" and _resizes_plainly(layer)
    if len(shape) != 4 or shape[1] not in (1, 3) or not (param.type in CLASSIFYING or is_warped):
        return None
    record = with_transform(read_preprocessing(layer) or _by_convention(layer, shape[1]), layer)
    if path := layer.origin.locate(options.mean_file):
        record = replace(record, mean_file="", mean_image=read_mean(path))
    if is_warped or not (options.crop_size or record.resize):
        return record
    stored = () if record.mean_image is None else record.mean_image.shape[1:]
    record = replace(record, resize=record.resize or stored or _stored_size(layer))
    seen = (options.crop_size,) if options.crop_size else _stored_size(layer) or record.resize
    return record.rescaled((seen * 2)[:2], shape[2:])


def with_transform(record: Preprocessing, layer: LayerDefinition) -> Preprocessing:
    options = layer.param.transform_param
    mean, scale = tuple(options.mean_value) or (0,), (options.scale,)
    return replace(record, mean=mean, mean_file=options.mean_file, mean_image=None, scale=scale)


def _resizes_plainly(layer: LayerDefinition) -> bool:
    """SSD's resize_param may also pad, or interpolate in other ways."""
    fields = {field.name: value for field, value in layer.param.transform_param.ListFields()}
    if (resize := fields.get("resize_param")) is None:
        return True
    return resize.resize_mode == resize.WARP and set(resize.interp_mode) <= {resize.LINEAR}


def _by_convention(layer: LayerDefinition, channels: int) -> Preprocessing:
    """Databases do not state their order. It is OpenCV's, except in CIFAR as it is published."""
    known = DATABASE_NAME.fullmatch(PurePath(layer.param.data_param.source).name)
    name = known[1] if known and not _is_from_files(layer) else ""
    order = "RGB" if name in CLASS_NAMES and name.startswith("cifar") else "BGR"
    return Preprocessing("grey" if channels == 1 else order, labels=CLASS_NAMES.get(name, ()))


def _is_from_files(layer: LayerDefinition) -> bool:
    """convert_imageset puts a file's name in each key."""
    with suppress(CaffeError):
        records = layer_records(layer)
        return not records.fetch([next(records.keys())])[0][0].isdigit()
    return False


def _stored_size(layer: LayerDefinition) -> Shape:
    """The records' height and width or, if those vary, their usual shorter side."""
    options = layer.param.image_data_param
    if options.new_height and options.new_width:
        return options.new_height, options.new_width
    try:
        records, colour = layer_records(layer), transform_options(layer).get("colour", "as stored")
        first = records.fetch(list(islice(records.keys(), _SAMPLED)))
        sizes = [records.decode(record, colour)[0].shape[1:] for record in first]
    except (CaffeError, ValueError):  # a net converts without its data
        return ()
    return sizes[0] if len(set(sizes)) == 1 else (median_low(map(min, sizes)),)
