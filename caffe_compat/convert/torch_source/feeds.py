"""The code that reads a net's data."""

from collections.abc import Iterator, Mapping
from itertools import count

from ...data.transform import transform_options
from ...layers.base import Layer
from ...layers.data import ImageSource
from ...layers.sources import DummyData
from ...proto.schema import DataParameter, ImageDataParameter, enum_name
from .calls import filling
from .steps import Steps
from .syntax import Code, call, function, literal

_IMAGE_TYPES = "Data", "ImageData"


def batches_functions(phases: Mapping[str, Steps], seeded: bool) -> Iterator[str]:
    """For each phase, a function that gives its batches."""
    numbers = count(1)  # of the layers, so that no two draw the same random numbers
    for phase, steps in phases.items():
        readers = []
        for (layer, tops), number in zip(steps.sources.items(), numbers, strict=False):
            names = (steps.described(top, steps.net.names[top]) for top in tops)
            readers.append((_reader(layer, ", ".join(names), number, seeded), len(tops)))
        # Images come with their labels, which `joined` drops if the layer has no top for them.
        is_whole = len(readers) == 1 and (len(tops) > 1 or layer.param.type not in _IMAGE_TYPES)
        body = [f"return {readers[0][0] if is_whole else call('joined', *readers)}"]
        about = "Endless batches, from number `start` on."
        yield function(f"{phase}_batches(start: int) -> Iterator[Sequence[Tensor]]", body, about)


def _reader(layer: Layer, tops: str, number: int, seeded: bool) -> Code:
    kind = layer.param.type
    if kind in _IMAGE_TYPES:
        return _image_batches(layer, number, seeded)
    if kind == "HDF5Data":
        options = layer.param.hdf5_data_param
        arguments = _path(layer, options.source), list(layer.param.top), options.batch_size
        seed = number if options.shuffle else None
        return call("hdf5_batches", *arguments, Code("start"), seed=seed)
    if isinstance(layer, DummyData):
        blanks = (call("torch.empty", shape) for shape in layer.shapes)
        batch = literal(list(map(Code, map(filling, layer.fillers, blanks))))
        return Code(f"iter(lambda: {batch}, None)")
    if kind in ("Input", "MemoryData", "Python"):
        return call("your_batches", tops)
    raise layer.error(f"a training script cannot read {kind}", "type")


def _image_batches(layer: Layer, number: int, seeded: bool) -> Code:
    options: DataParameter | ImageDataParameter
    if layer.param.type == "Data":
        options, skip = layer.param.data_param, 0  # Caffe's Data ignores rand_skip
        opener = Code(f"open_{enum_name(options, 'backend').lower()}")
        source = call("Datums", _path(layer, options.source), opener)
    else:
        options = layer.param.image_data_param
        listing, skip = call("Path", _path(layer, options.source)), options.rand_skip
        sizes = {"height": options.new_height, "width": options.new_width}
        source = call("ImageList", listing, options.root_folder, colour=options.is_color, **sizes)
    transform = transform_options(layer.definition)
    if layer.param.transform_param.HasField("mean_file"):
        transform["mean"] = call("read_mean", _path(layer, layer.param.transform_param.mean_file))
    seeds: Code | None = call("random_seeds", number, rand_skip=skip or None)
    if not (options.shuffle or skip or "mirror" in transform or "random_crop" in transform):
        seeds = None
    elif seeded and isinstance(layer, ImageSource):  # a stand-in for absent data has no seeds
        seeds = call("Position", **{k: v for k, v in vars(layer.position).items() if v})
    arguments = source, call("Transform", **transform), options.batch_size, Code("start")
    return call("image_batches", *arguments, shuffle=options.shuffle or None, seeds=seeds)


def _path(layer: Layer, name: str) -> str:
    """From the working directory, even if the net's file names it from its own folder."""
    return str(layer.definition.origin.locate(name) or name).replace("\\", "/")
