"""The net that a project starts from, less its head."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..convert.absorb import Part
from ..convert.carry import doubt_weights, trained_record
from ..convert.deploy import deploy
from ..convert.formats import CLASSIFIERS, TORCHVISION, Kind, source_kind
from ..convert.model import Model, is_data_layer
from ..convert.recover import as_written, drop_unknown_fields, stored_model
from ..convert.target import Target
from ..data.preprocessing import Preprocessing, read_preprocessing
from ..errors import CaffeError, printable
from ..graph.graph import Graph, Node
from ..graph.passes import ancestors, without_splits
from ..graph.weights import matches, no_match, unfilled
from ..proto.binary import Shape, describe
from ..proto.definitions import LayerDefinition, read_net, without
from ..proto.schema import LayerParameter, PoolingParameter
from ..proto.weights.files import read_weights
from ..shipped_files import ROOT

_SIMPLENET, _SIMPLENET_SIDE = ROOT / "prototxt/simplenet/slim.prototxt", 32
_PRODUCTS = ("Convolution", "InnerProduct")
# What may lie between a classifier's last product and its scores.
_TAIL = ("Pooling", "Flatten", "Reshape", "ReLU", "Dropout", "Sigmoid", "Softmax", "Log", "Power")


@dataclass
class Base:
    image: str  # the blob that its layers start from
    shape: Shape  # channels, height and width
    parts: list[Part]  # only the trained ones have blobs
    features: str  # the blob for a new head to read
    needs_pooling: bool  # whether that head must first average over the image
    preprocessing: Preprocessing | None  # what its weights expect, if its files say
    names: set[str]  # of its layers and blobs, and of the layers that had weights

    @property
    def is_trained(self) -> bool:
        return any(part.blobs for part in self.parts)

    def new_name(self, name: str) -> str:
        while name in self.names:
            name = f"new_{name}"
        self.names.add(name)
        return name


def read_base(source: str | None, weights: str | None, side: int | None, notes: list[str]) -> Base:
    """`source` is a net, a caffemodel or a PyTorch classifier's name; without one, SimpleNet."""
    if source is None:
        side = side or _SIMPLENET_SIDE
        model = deploy(Model(read_net(_SIMPLENET), None), {"": (3, *[_SIMPLENET_SIDE] * 2)}, [])
        return _without_head(model, side, [])
    if source.startswith(CLASSIFIERS):
        return _from_pytorch(source, weights, side, notes)
    if not Path(source).exists():
        raise CaffeError(f"{source}: no such file; name PyTorch's as timm:NAME or torchvision:NAME")
    model = _deployed(_caffe_model(source, weights), side)
    drop_unknown_fields(model, notes)
    return _without_head(model, side, notes)


def _from_pytorch(source: str, weights: str | None, side: int | None, notes: list[str]) -> Base:
    from ..convert.torch_models import converted_classifier  # slow to import
    from ..convert.tracing.trace import Aim

    # Without that layer, a shuffle is a Convolution whose weights no filler makes.
    is_blank = source.startswith(TORCHVISION) and not weights
    aim = Aim(Target.of("caffe", ["ShuffleChannel"] * is_blank))
    converted = converted_classifier(source, weights, notes, (3, side, side) if side else None, aim)
    trained = converted.model.weights if converted.original.is_trained else None
    return _without_head(replace(converted.model, weights=trained), None, notes)


def _caffe_model(source: str, path: str | None) -> Model:
    kind, weights = source_kind(source, Kind.TEXT), read_weights(path) if path else None
    if kind is Kind.TEXT:
        return Model(read_net(source), weights)
    if kind is not Kind.WEIGHTS:
        raise CaffeError(f"{source}: --from takes a net; `convert` may make one of this file")
    model = stored_model(read_weights(source), weights)
    return model.with_layers(as_written(model.definition.layers))


def _deployed(model: Model, side: int | None) -> Model:
    """Where a training net's data is absent, its weights or `side` must tell the images' size."""
    try:
        return deploy(model, {}, [], may_guess=True)
    except CaffeError as error:
        for shape in ((3, side, side), (1, side, side)) if side else ():
            with suppress(CaffeError):
                return deploy(model, {"": shape}, [])
        if any(is_data_layer(layer.param) for layer in model.layers()):
            error.args += ("In place of --input-shape, give --size, or the deploy net as BASE.",)
        raise


def _stated_preprocessing(model: Model, image: str, shape: Shape) -> Preprocessing | None:
    """By the net's Input, or else by its weights."""
    doubt_weights(model)
    for layer in model.layers():
        if image in layer.param.top and (record := read_preprocessing(layer)):
            with suppress(CaffeError):  # another mean will do for one that is absent
                record = record.with_mean_image(layer)
            return record
    return trained_record(model, (1, *shape))


def _without_head(model: Model, side: int | None, notes: list[str]) -> Base:
    whole = without_splits(next(model.outlines()))
    features, head = _features(whole)
    needed = ancestors(whole, [features])
    image, shape = _image(whole, needed)
    preprocessing = _stated_preprocessing(model, image, shape)
    shape = (shape[0], side, side) if side else shape
    kept = [node for node in whole.nodes if node.bottoms and _is_needed(whole, node, needed)]
    options = {"shape": [{"dim": (2, *shape)}]}  # two, to find a net that is tied to its batch
    source = LayerParameter(name=image, type="Input", top=[image], input_param=options)
    layers = [LayerDefinition(_written(whole, x), x.definition.origin) for x in kept]
    for layer, node in zip(layers, kept, strict=True) if side else ():
        _pool_globally(layer.param, whole.shapes[node.tops[0]] if node.tops else ())
    model = model.with_layers([LayerDefinition(source, whole.origin), *layers])
    net = without_splits(next(model.outlines()))
    name = whole.names[features]
    batch, *found = net.shapes[net.last_values()[name]]
    if batch != 2:
        raise net.origin.error(
            "the net is tied to one batch size; give its Reshapes a first dim: 0"
        )
    notes.append(
        f'The new head replaces "{printable(head.definition.param.name)}"'
        if head
        else f'The net has no head, so the new one reads its output, "{printable(name)}"'
    )
    is_map = len(found) == 3 and found[1:] != [1, 1]
    needs_pooling = is_map and not (head and head.type == "InnerProduct")
    names = {*net.names, *(layer.name for layer in net.sequence)}
    names |= {layer.name for layer in model.weights.holders()} if model.weights else set()
    parts = _parts(net, model, notes)
    return Base(image, shape, parts, name, needs_pooling, preprocessing, names)


def _features(net: Graph) -> tuple[int, Node | None]:
    """The value that the net's head reads, and that head; or, if it has none, its output."""
    outputs = sorted(net.outputs.values())
    output = max(outputs, key=lambda value: (net.producers[value].type == "Softmax", value))
    node = last = net.producers[output]
    while node.type in _TAIL or (last.type == "Softmax" and _is_step(node)):
        node = net.producers[node.bottoms[0]]
    shape = net.shapes[output]
    is_image = len(shape) == 4 and shape[2:] in (net.shapes[x][2:] for x in net.inputs.values())
    is_features = len(shape) == 2 or (len(shape) == 4 and shape[1] >= max(shape[2:]))
    is_backbone = is_features and math.prod(shape[2:]) > 1 and last.type in ("ReLU", "Pooling")
    if node.type in _PRODUCTS and not is_image and not is_backbone:
        return node.bottoms[0], node
    if is_image or last.type == "Softmax" or not is_features:
        cause = f"the net ends here in {describe(shape)}, which is not what a classifier gives"
        raise last.definition.error(f"{cause}; cut it at its features with `convert --outputs`")
    return output, None


def _is_step(node: Node) -> bool:
    return len(node.bottoms) == 1 and node.type not in _PRODUCTS


def _image(net: Graph, needed: set[int]) -> tuple[str, Shape]:
    inputs = {name: net.shapes[value] for name, value in net.inputs.items() if value in needed}
    images = [(name, x[1:]) for name, x in inputs.items() if len(x) == 4 and x[1] in (1, 3)]
    if len(inputs) != 1 or not images:
        taken = " and ".join(map(describe, inputs.values())) or "nothing"
        raise net.origin.error(f"the net must take grey or colour images alone, but takes {taken}")
    return images[0]


def _is_needed(net: Graph, node: Node, needed: set[int]) -> bool:
    if node.type == "Silence":
        return all(not needed.isdisjoint(net.producers[value].tops) for value in node.bottoms)
    return not needed.isdisjoint(node.tops)


def _written(net: Graph, node: Node) -> LayerParameter:
    """A copy of its definition, less what building the net has put there."""
    param = without(node.definition.param, *["phase"] * (not node.layer.phase_is_fixed))
    param.bottom[:] = [net.names[value] for value in node.bottoms]
    return param


def _pool_globally(param: LayerParameter, top: Shape) -> None:
    """Let a Pooling that covers its whole bottom do so at any size."""
    old = param.pooling_param
    if param.type == "Pooling" and top[2:] == (1, 1) and not (old.pad or old.pad_h or old.pad_w):
        old.CopyFrom(PoolingParameter(pool=old.pool, global_pooling=True))


def _parts(net: Graph, model: Model, notes: list[str]) -> list[Part]:
    weights, parts = model.weights, []
    found = matches(net, weights) if weights else {}
    if weights and not any(found.values()):
        raise no_match(net, weights)
    for layer in unfilled(net, [weights]) if weights else ():
        notes.append(str(layer.definition.describe("not in the weights, so it starts afresh")))
    for node in net.nodes[1:]:
        layer, param = node.layer, _written(net, node)
        blobs: Sequence = layer.arrays_from(found[layer], net.name) if layer in found else ()
        shape = net.shapes[node.tops[0]][1:] if node.tops else ()
        parts.append(Part(param, [blob.numpy() for blob in blobs], layer, shape))
    return parts
