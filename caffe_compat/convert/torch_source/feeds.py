"""The code that reads a net's data."""

from collections.abc import Callable

from ...layers.base import Layer
from ...layers.sources import DummyData
from ...proto.schema import TRAIN, Message, enum_name
from .emitters import filling
from .steps import Steps
from .syntax import Code, call, function, literal, unless


def batches_function(name: str, steps: Steps) -> str:
    body, readers = [], []
    for index, (layer, tops) in enumerate(steps.sources.items()):
        kind = layer.param.type
        if kind in _RECORDS:
            options, records = _RECORDS[kind](layer)
            variable = Code("records" if len(steps.sources) == 1 else f"records_{index}")
            body.append(f"{variable} = {records}")
            skip = options.rand_skip if kind == "ImageData" else 0  # Caffe's Data ignores it
            random = {"shuffle": options.shuffle, "rand_skip": skip}
            random["stream"] = index if any(random.values()) else 0
            stated = {key: value for key, value in random.items() if value}
            reader = call("batches", variable, options.batch_size, Code("start"), **stated)
        elif isinstance(layer, DummyData):
            blanks = (call("torch.empty", shape) for shape in layer.shapes)
            batch = literal(list(map(Code, map(filling, layer.fillers, blanks))))
            reader = Code(f"iter(lambda: {batch}, None)")
        elif kind in ("Input", "MemoryData"):
            wanted = ", ".join(steps.described(top, steps.net.wiring.names[top]) for top in tops)
            reader = call("your_batches", wanted)
        else:
            raise layer.error(f"a training script cannot read {kind}", "type")
        readers.append((reader, len(tops), kind in ("Data", "ImageData") and len(tops) == 1))
    if len(readers) == 1 and not readers[0][2]:
        body.append(f"return {readers[0][0]}")
    else:
        body.append(f"return {call('joined', *(reader[:2] for reader in readers))}")
    about = "Endless batches, from number `start` on."
    return function(f"{name}(start: int) -> Iterator[Sequence[Tensor]]", body, about)


def _path(layer: Layer, name: str) -> str:
    """From the working directory, even if the net's file names it from its own folder."""
    return str(layer.definition.origin.locate(name) or name).replace("\\", "/")


def _transform(layer: Layer) -> Code:
    options = layer.param.transform_param
    mean: object = list(options.mean_value) or None
    if options.HasField("mean_file"):
        mean = call("read_mean", _path(layer, options.mean_file))
    return call(
        "Transform",
        mean=mean,
        scale=unless(1, options.scale),
        crop_size=options.crop_size or None,
        random_crop=bool(options.crop_size and layer.param.phase == TRAIN) or None,
        mirror=options.mirror or None,
    )


def _database(layer: Layer) -> tuple[Message, str]:
    options, transform = layer.param.data_param, layer.param.transform_param
    opener = f"open_{enum_name(options, 'backend').lower()}"
    database = call(opener, Code(f"{call('Path', _path(layer, options.source))}.resolve()"))
    color = True if transform.force_color else False if transform.force_gray else None
    return options, call("Datums", database, _transform(layer), color=color)


def _image_list(layer: Layer) -> tuple[Message, str]:
    options = layer.param.image_data_param
    return options, call(
        "ImageList",
        _path(layer, options.source),
        _transform(layer),
        root=options.root_folder or None,
        color=unless(True, options.is_color),
        size=unless((0, 0), (options.new_height, options.new_width)),
    )


def _hdf5(layer: Layer) -> tuple[Message, str]:
    options = layer.param.hdf5_data_param
    return options, call("hdf5_files", _path(layer, options.source), list(layer.param.top))


# For each type, its options and an expression for its data set.
_RECORDS: dict[str, Callable[[Layer], tuple[Message, str]]] = {
    "Data": _database,
    "ImageData": _image_list,
    "HDF5Data": _hdf5,
}
