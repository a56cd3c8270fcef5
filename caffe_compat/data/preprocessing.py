"""How an image file becomes a net's input, and its classes' names: a record that the net carries.

It is YAML in the `python_param.param_str` of the Input layer, which Caffe parses and ignores. A
data layer may carry one too, for what its own options cannot say. ONNX holds it as JSON.
"""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import yaml

from ..errors import CaffeError, excerpt
from ..proto.binary import Shape, describe, read_mean
from ..proto.definitions import LayerDefinition
from ..proto.origin import suggestion
from ..proto.schema import LayerParameter
from .pixels import crop_centre, read_pixels
from .standard import locate_data

VERSION = 1
KEY = "preprocessing"  # the record's first field, which holds its version; and its name in ONNX
CHANNELS = ("BGR", "RGB", "grey")
INTERPOLATIONS = ("nearest", "linear", "cubic", "area")  # in the order of OpenCV's numbers
_MAX_SIDE = 2**14


@dataclass(frozen=True)
class Preprocessing:
    """Decode to 0..255, resize, crop the centre to the Input's size, subtract, and multiply.

    `mean` and `scale` have one value, or one for each channel in the order of `channels`.
    """

    channels: str = "BGR"
    resize: tuple[int, ...] = ()  # height and width, or the shorter side; by default the Input's
    interpolation: str = "linear"
    mean: tuple[float, ...] = (0,)
    mean_file: str = ""  # in place of `mean`
    mean_image: np.ndarray | None = field(default=None, compare=False)  # or the image itself
    scale: tuple[float, ...] = (1,)
    labels: tuple[str, ...] = ()

    @classmethod
    def normalizing(
        cls, mean: Sequence[float], std: Sequence[float], **others: Any
    ) -> "Preprocessing":
        """PyTorch's way: RGB, with a mean and a deviation for pixels from 0 to 1."""
        means, scales = tuple(255 * x for x in mean), tuple(1 / (255 * x) for x in std)
        return cls("grey" if len(mean) == 1 else "RGB", mean=means, scale=scales, **others)

    def write(self, layer: LayerParameter) -> None:
        """Into an Input or a data layer."""
        is_large = self.mean_image is not None  # YAML would take seconds over it
        layer.python_param.param_str = json.dumps(self.fields()) if is_large else self.text()

    def text(self) -> str:
        fields, default = self.fields(), Preprocessing(channels="").fields()
        stated = {name: x for name, x in fields.items() if name == KEY or x != default.get(name)}
        return "".join(_line(name, value) for name, value in stated.items())

    def metadata(self, shape: Shape) -> dict[str, str]:
        """ONNX's `metadata_props`, for an input of this height and width. Nothing is left out."""
        mean, _ = self.mean_and_scale(shape)
        stated = self if mean[0].size > 1 else replace(self, mean=tuple(mean.flat), mean_image=None)
        fields = stated.fields() | {"resize": list(self.resize or shape), "crop": list(shape)}
        return {KEY: json.dumps(fields)}

    def fields(self) -> dict[str, Any]:
        fields = {KEY: VERSION, "channels": self.channels, "resize": list(self.resize)}
        fields |= {"interpolation": self.interpolation, "mean": _shortest(self.mean)}
        if self.mean_image is not None:
            values = base64.b64encode(self.mean_image.astype("<f4").tobytes()).decode()
            fields |= {"mean_shape": list(self.mean_image.shape), "mean_image": values}
        elif self.mean_file:
            fields["mean_file"] = self.mean_file
        return fields | {"scale": _shortest(self.scale), "labels": list(self.labels)}

    @classmethod
    def parse(cls, text: str) -> "Preprocessing":
        """From `text` or `metadata`. Raises ValueError."""
        try:
            is_json = text.startswith("{")
            fields = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise ValueError('expected lines such as "mean: [104, 117, 123]\\n"')
        if (version := _words(KEY, fields.pop(KEY, ""))) != (str(VERSION),):
            cause = f"it is of version {excerpt(' '.join(version))}, and this release reads"
            raise ValueError(f"{cause} {VERSION}; upgrade caffe-compat")
        return _from_words({name: _words(name, value) for name, value in fields.items()})

    def with_mean_image(self, layer: LayerDefinition) -> "Preprocessing":
        """With its `mean_file` read, which is first looked for beside the layer's file."""
        if not self.mean_file:
            return self
        beside = layer.origin.beside(self.mean_file)
        path = beside if beside.is_file() else locate_data(layer.origin, self.mean_file)
        return replace(self, mean_file="", mean_image=read_mean(path))

    def rescaled(self, old: Shape, new: Shape) -> "Preprocessing":
        """For an Input of another height and width, which is to see the same part of an image."""
        if len(self.resize) == 1:
            old, new = (max(old),), (max(new),)
        sides = zip(self.resize, old, new, strict=False)
        return replace(self, resize=tuple(round(side * b / a) for side, a, b in sides))

    def misfit(self, shape: Shape) -> str:
        """Why it cannot give channels x height x width, or nothing."""
        if len(shape) != 3:
            return f"the net takes {describe(shape)}, which is not an image"
        channels, height, width = shape
        least = (self.resize * 2)[:2] or (height, width)
        if (
            channels != (1 if self.channels == "grey" else 3)
            or height > least[0]
            or width > least[1]
        ):
            given = f"{self.channels} images of {describe(least)}"
            return f"the net takes {describe(shape)}, which {given} cannot give"
        if (image := self.mean_image) is not None and len(image) not in (1, channels):
            return f"the net takes {describe(shape)}, but its mean is {describe(image.shape)}"
        return ""

    def pixels(self, encoded: bytes, size: Shape) -> np.ndarray:
        """An image file, resized and cropped to this height and width. Raises ValueError."""
        return read_pixels(encoded, self.channels, self.resize or size, self.interpolation, size)

    def mean_and_scale(self, size: Shape) -> tuple[np.ndarray, np.ndarray]:
        """To apply to `pixels`. A mean file must have been read."""
        mean, scale = (np.array(x, np.float32)[:, None, None] for x in (self.mean, self.scale))
        if (image := self.mean_image) is None:
            return mean, scale
        if image.shape[1:] == ((self.resize * 2)[:2] or size):
            return crop_centre(image, size), scale
        return image.mean((1, 2), keepdims=True), scale  # as in Caffe's example


def has_preprocessing(layer: LayerParameter) -> bool:
    is_source = not layer.bottom and layer.type != "Python"
    return is_source and layer.python_param.param_str.lstrip('{" \n').startswith(KEY)


def read_preprocessing(layer: LayerDefinition) -> Preprocessing | None:
    if not has_preprocessing(layer.param):
        return None
    try:
        return Preprocessing.parse(layer.param.python_param.param_str)
    except ValueError as cause:
        fault = layer.describe(f"in its preprocessing, {cause}", "python_param", "param_str")
        raise CaffeError(fault) from None


def _line(name: str, value: Any) -> str:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    flow = None if isinstance(value, list) else False  # brackets round a list, and nothing else
    return yaml.safe_dump({name: value}, default_flow_style=flow, allow_unicode=True)


def _shortest(values: Sequence[float]) -> list[float]:
    """With no more digits than tell 32-bit floats apart."""
    numbers = (float(str(np.float32(value))) for value in values)
    return [int(x) if x.is_integer() else x for x in numbers]


def _words(name: str, value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(each, list | dict) for each in values):
        raise ValueError(f"{excerpt(name)} takes a value or a list of values")
    return tuple(map(str, values))


def _from_words(fields: dict[str, tuple[str, ...]]) -> Preprocessing:
    known = [*Preprocessing.__annotations__, "mean_shape", "crop"]
    for name in fields.keys() - known:
        raise ValueError(f'there is no field "{excerpt(name)}"{suggestion(name, known)}')
    channels = _choice("channels", fields.get("channels", ("BGR",)), CHANNELS)
    counts = {1, 1 if channels == "grey" else 3}
    record = Preprocessing(
        channels,
        _sizes("resize", fields.get("resize", ()), 2),
        _choice("interpolation", fields.get("interpolation", ("linear",)), INTERPOLATIONS),
        _numbers("mean", fields.get("mean", ("0",)), counts),
        "".join(fields.get("mean_file", ())),
        _mean_image(fields) if "mean_image" in fields else None,
        _numbers("scale", fields.get("scale", ("1",)), counts),
        fields.get("labels", ()),
    )
    if any(record.mean) + ("mean_file" in fields) + ("mean_image" in fields) > 1:
        raise ValueError("give only one of mean, mean_file and mean_image")
    return record


def _choice(name: str, words: Sequence[str], choices: Sequence[str]) -> str:
    if (word := ", ".join(words)) not in choices:
        raise ValueError(f'{name} takes one of {", ".join(choices)}, not "{excerpt(word)}"')
    return word


def _sizes(name: str, words: Sequence[str], most: int) -> tuple[int, ...]:
    if len(words) > most or not all(x.isdecimal() and 0 < float(x) <= _MAX_SIDE for x in words):
        raise ValueError(f"{name} takes up to {most} whole numbers from 1 to {_MAX_SIDE}")
    return tuple(map(int, words))


def _numbers(name: str, words: Sequence[str], counts: set[int]) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        numbers = ()
    if len(numbers) not in counts or not all(abs(x) < 1e38 for x in numbers):
        raise ValueError(f"{name} takes one number, or one for each channel")
    return numbers


def _mean_image(fields: dict[str, tuple[str, ...]]) -> np.ndarray:
    shape = _sizes("mean_shape", fields.get("mean_shape", ()), 3)
    values = base64.b64decode("".join(fields["mean_image"]))
    if len(shape) != 3 or len(values) != 4 * math.prod(shape):
        raise ValueError(f"mean_image does not hold the floats of mean_shape {describe(shape)}")
    return np.frombuffer(values, "<f4").reshape(shape).copy()
