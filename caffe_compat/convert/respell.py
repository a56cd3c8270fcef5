"""A Caffe net for a target: its layers as the target spells them, or a list of what it lacks."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..errors import CaffeError
from ..proto.definitions import without
from ..proto.schema import LayerParameter, enum_name
from .model import Model
from .target import ROUNDING_DOWN, Target

_THROUGH_ONNX = "Or convert it to ONNX and back, which builds most layers from the target's own"


def respell(model: Model, target: Target, notes: list[str]) -> Model:
    """The weights still fit."""
    definition, found, count = copy.copy(model.definition), [], 0
    definition.param = copy.deepcopy(definition.param)
    pairs = zip(definition.layers, definition.param.layer, strict=True)
    definition.layers = [replace(layer, param=param) for layer, param in pairs]
    for layer in definition.layers:
        if not (obstacles := target.obstacles(layer.param)):
            continue
        if other := next((x for x in _synonyms(layer.param) if not target.obstacles(x)), None):
            layer.param.CopyFrom(other)
            count += 1
        else:
            found += [(str(layer.describe("").place), each) for each in obstacles]
    if found:
        raise CaffeError(*target.report(found), _THROUGH_ONNX)
    if count:
        notes.append(f"Rewrote {count} layer(s) as {target.title} spells them")
    return replace(model, definition=definition)


def _synonyms(layer: LayerParameter) -> Iterator[LayerParameter]:
    convolution, clip = layer.convolution_param, layer.clip_param
    if layer.type == "Pooling":
        options = layer.pooling_param
        rounds_up = options.ceil_mode and enum_name(options, "round_mode") == "CEIL"
        for rounding in [{}] if rounds_up else ROUNDING_DOWN:
            other = copy.deepcopy(layer)
            other.pooling_param.CopyFrom(without(options, "ceil_mode", "round_mode"))
            other.MergeFrom(LayerParameter(pooling_param=rounding))
            yield other
    elif layer.type == "Clip" and (clip.min, clip.max) == (0, 6):
        yield _retyped(layer, "clip_param", type="ReLU6")
    elif layer.type == "ReLU6" and not layer.relu6_param.negative_slope:
        yield _retyped(layer, "relu6_param", type="Clip", clip_param={"min": 0, "max": 6})
    elif layer.type == "DepthwiseConvolution" or (
        layer.type == "ConvolutionDepthwise" and convolution.group == convolution.num_output
    ):
        yield _retyped(layer, type="Convolution")


def _retyped(layer: LayerParameter, *dropped: str, **fields: Any) -> LayerParameter:
    other = without(layer, *dropped)
    other.MergeFrom(LayerParameter(**fields))
    return other
