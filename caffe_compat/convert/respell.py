"""A Caffe net for a target: its layers as the target spells them, or a list of what it lacks."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..errors import CaffeError
from ..graph.graph import Graph, Node
from ..graph.passes import without_splits
from ..layers.pooling import Pooling
from ..ops.pooling import place_windows
from ..proto.definitions import LayerDefinition, without
from ..proto.schema import LayerParameter, enum_name
from .model import Model, is_data_layer
from .target import ROUNDING_DOWN, Target


def respell(model: Model, target: Target, notes: list[str]) -> Model:
    """The weights still fit."""
    layers = [replace(x, param=copy.deepcopy(x.param)) for x in model.definition.layers]
    if not target.has("DummyData") and any(x.param.type == "DummyData" for x in layers):
        layers = _without_cropped_pooling(layers, model)
    found = []
    for layer in layers:
        if obstacles := target.obstacles(layer.param):
            if other := next((x for x in _synonyms(layer.param) if not target.obstacles(x)), None):
                layer.param.CopyFrom(other)
            else:
                found += [(str(layer.describe("").place), each) for each in obstacles]
    if found:
        way = "convert it to ONNX and back, which builds most layers from the target's own"
        reads_data = any(is_data_layer(x.param) for x in layers) and not target.has("Data")
        raise CaffeError(*target.report(found), f"Or {'give --deploy' if reads_data else way}")
    definition = copy.copy(model.definition)
    definition.param = without(definition.param, "layer")
    definition.param.layer.extend(x.param for x in layers)
    pairs = zip(layers, definition.param.layer, strict=True)
    definition.layers = [replace(layer, param=param) for layer, param in pairs]
    if definition.param != model.definition.param:
        notes.append(f"Some layers were rewritten, as {target.title} spells them")
    return replace(model, definition=definition)


def _without_cropped_pooling(layers: list[LayerDefinition], model: Model) -> list[LayerDefinition]:
    """Caffe 1.0's way to round down is a Crop to the size of a DummyData."""
    net, gone = without_splits(next(model.outlines())), set[str]()
    named = {layer.param.name: layer.param for layer in layers}
    for crop in (node for node in net.nodes if node.type == "Crop" and _rounds_down(net, node)):
        pooling, size = (named[net.producers[value].layer.name] for value in crop.bottoms)
        pooling.top[:] = crop.definition.param.top
        pooling.pooling_param.ceil_mode = False
        gone |= {size.name, crop.layer.name}
    return [layer for layer in layers if layer.param.name not in gone]


def _rounds_down(net: Graph, crop: Node) -> bool:
    pooling, size = (net.producers[value] for value in crop.bottoms)
    layer, is_alone = pooling.layer, all(net.readers[value] == [crop] for value in crop.bottoms)
    if not (isinstance(layer, Pooling) and layer.kernel and size.type == "DummyData" and is_alone):
        return False
    bottom = net.shapes[pooling.bottoms[0]]
    windows = place_windows(bottom[2:], layer.kernel, layer.stride, layer.pad, False)
    is_floor = net.shapes[crop.tops[0]] == (*bottom[:2], *(axis.number for axis in windows))
    is_plain = len(pooling.tops) == len(size.tops) == 1
    return is_floor and is_plain and not any(crop.definition.param.crop_param.offset)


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
