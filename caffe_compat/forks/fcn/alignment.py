"""Where each blob's pixels lie in an earlier one, from the kernels, strides and pads between."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from google.protobuf.message import Message

from ...layers.base import LAYER_TYPES, Layer
from ...layers.neuron import Neuron
from ...proto.definitions import LayerDefinition
from ...proto.schema import LayerParameter, is_repeated

_CROPS = ("AutoCrop", "CROP", "Crop")
_KEEP_PLACES = "BatchNorm Bias BN Concat Eltwise LRN MVN Scale Slice Softmax Split".split()  # noqa: SIM905


class Axis(NamedTuple):
    """Pixel i is at step * i + start."""

    step: Fraction = Fraction(1)
    start: Fraction = Fraction(0)


class Place(NamedTuple):
    """Where a blob's rows and columns lie in `anchor`, the last one that cannot be traced back."""

    anchor: str
    axes: tuple[Axis, ...] = (Axis(), Axis())


def aligning_offsets(crop: LayerDefinition, layers: Iterable[LayerDefinition]) -> list[int]:
    """The offsets that line up a Crop's first bottom with its second. It is one of `layers`.

    Raises ValueError if there are none.
    """
    places: dict[str, Place] = {}
    for layer in layers:
        if layer.origin.path == crop.origin.path:
            break
        try:
            place = _place_after(layer.param, places)
        except (ValueError, ZeroDivisionError):  # a layer's own faults are found when it is set up
            place = None
        places |= {top: place or Place(f"{layer.param.name} {top}") for top in layer.param.top}
    return _offsets(crop.param, places)


def _offsets(crop: LayerParameter, places: dict[str, Place]) -> list[int]:
    if crop.HasField("crop_param"):
        return (list(crop.crop_param.offset) * 2 or [0, 0])[-2:]
    x, reference = (places.get(name, Place(name)) for name in crop.bottom)
    if x.anchor != reference.anchor:
        raise ValueError("its bottoms do not come from one blob by layers that keep places")
    pairs = list(zip(x.axes, reference.axes, strict=True))
    if any(ours.step != theirs.step for ours, theirs in pairs):
        raise ValueError("its bottoms differ in scale")
    offsets = [(theirs.start - ours.start) / ours.step for ours, theirs in pairs]
    if any(offset < 0 or offset % 1 for offset in offsets):
        shown = " and ".join(f"{float(offset):g}" for offset in offsets)
        raise ValueError(f"its offsets would be {shown}, and must be whole, from 0 up")
    return list(map(int, offsets))


def _place_after(param: LayerParameter, places: dict[str, Place]) -> Place | None:
    if not param.bottom or not (place := places.get(param.bottom[0])):
        return None
    if param.type in _KEEP_PLACES or issubclass(LAYER_TYPES.get(param.type, Layer), Neuron):
        return place
    if param.type in _CROPS:
        moves = [Axis(start=Fraction(offset)) for offset in _offsets(param, places)]
    elif param.type == "Convolution":
        moves = _windows(param.convolution_param)
    elif param.type == "Pooling":
        moves = _windows(param.pooling_param)
    elif param.type == "Deconvolution":
        moves = [Axis(1 / step, -start / step) for step, start in _windows(param.convolution_param)]
    else:
        return None
    pairs = zip(place.axes, moves, strict=True)
    axes = tuple(Axis(a.step * b.step, a.step * b.start + a.start) for a, b in pairs)
    return Place(place.anchor, axes)


def _windows(options: Message) -> list[Axis]:
    """Where the centres of the windows are."""
    fields = {"kernel_size": 1, "stride": 1, "pad": 0, "dilation": 1}
    sizes = zip(*(_pair(options, field, default) for field, default in fields.items()), strict=True)
    return [Axis(Fraction(s), Fraction((k - 1) * d, 2) - p) for k, s, p, d in sizes]


def _pair(options: Message, field: str, default: int) -> list[int]:
    stated = {each.name: value for each, value in options.ListFields()}
    given = stated.get(field, default)
    both = list(given) * 2 if field in stated and is_repeated(options, field) else [given] * 2
    stem = field.removesuffix("_size")
    return [stated.get(f"{stem}_{side}", size) for side, size in zip("hw", both, strict=False)]
