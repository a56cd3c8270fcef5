"""The net stored in a caffemodel, as its author wrote it."""

from collections.abc import Sequence
from statistics import mode

from ..errors import CaffeError
from ..graph.prune import is_score
from ..graph.wiring import unsplit
from ..layers.base import LAYER_TYPES
from ..proto.definitions import LayerDefinition, NetDefinition
from ..proto.origin import Origin, Source
from ..proto.schema import TEST, LayerParameter
from ..proto.weights.stored import Weights
from .model import Model


def stored_model(weights: Weights, replacement: Weights | None = None) -> Model:
    """The layers that Caffe built, its Splits too, freed from the phase in which it saved them."""
    net, layers = weights.parts()
    net.layer.extend(param for param, _ in layers)
    if not net.layer or not all(param.type for param in net.layer):
        raise CaffeError(
            f"{weights.path}: it does not hold a net of BVLC Caffe's, but weights at most; "
            "convert their prototxt, with this file as -weights"
        )
    phase = mode(x.phase if x.HasField("phase") else None for x in net.layer)
    for param in net.layer:
        param.ClearField("blobs")
        if param.phase == phase:
            param.ClearField("phase")
            if param.batch_norm_param.use_global_stats == (phase == TEST):
                forget_global_stats(param)
    model = Model(NetDefinition(net, Origin(Source(str(weights.path)))), replacement or weights)
    return model.with_layers(model.definition.layers)


def forget_global_stats(param: LayerParameter) -> None:
    """Leave it to the phase whether a BatchNorm uses its stored statistics."""
    if param.batch_norm_param.HasField("use_global_stats"):
        param.batch_norm_param.ClearField("use_global_stats")
        if not param.batch_norm_param.ByteSize():
            param.ClearField("batch_norm_param")


def as_written(layers: Sequence[LayerDefinition]) -> list[LayerDefinition]:
    """Copies, without the Splits and loss weights that Caffe adds when it builds a net."""
    written = [LayerDefinition(x, layers[i].origin) for i, x in unsplit([x.param for x in layers])]
    for param in (layer.param for layer in written if layer.param.type in LAYER_TYPES):
        weight = int(LAYER_TYPES[param.type].is_loss)
        if param.loss_weight[:1] == [weight] and not any(param.loss_weight[1:]):
            param.ClearField("loss_weight")
    return written


def drop_unknown_fields(model: Model, notes: list[str]) -> None:
    """A fork's options have no names here. Only a loss's or accuracy's change no prediction."""
    for layer in model.definition.layers:
        size = layer.param.ByteSize()
        layer.param.DiscardUnknownFields()
        if layer.param.ByteSize() == size:
            continue
        if not is_score(layer.param):
            raise layer.error("it has options from a fork of Caffe; use the published prototxt")
        notes.append(str(layer.describe("its options from a fork of Caffe are left out")))
