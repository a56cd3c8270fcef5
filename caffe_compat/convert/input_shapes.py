"""The shapes of the Inputs that take the place of a net's data layers."""

from collections.abc import Sequence
from contextlib import suppress

from ..errors import CaffeError, printable
from ..graph.outline import InputShapes, Outline
from ..proto.binary import Shape, describe
from ..proto.definitions import LayerDefinition
from .model import Model, is_data_layer


def input_shapes(
    model: Model,
    names: Sequence[str],
    given: InputShapes,
    training: Sequence[LayerDefinition],
    notes: list[str],
    may_guess: bool,
) -> dict[str, Shape]:
    """The shapes of these tops. If data is absent, the `training` layers' crop may tell."""
    given = {name or names[0]: shape for name, shape in given.items()}
    for layer in model.definition.layers:
        param = layer.param
        is_shapeless = param.type == "Input" and not param.input_param.shape
        if is_shapeless or param.type == "HDF5Data":  # which can do without some of its tops
            param.top[:] = [top for top in param.top if top in names]
        if is_shapeless and (unknown := set(param.top) - set(given)):
            raise _ask_for_shape(layer, min(unknown), (1, 3, 224, 224))
    net, batched = _outline(model, given)
    tops = (value for node in net.nodes if not node.bottoms for value in node.tops)
    shapes = {net.names[value]: net.shapes[value] for value in tops}
    crops = {top: layer.param.transform_param.crop_size for top, layer in _images(training).items()}
    for top, layer in _images(model.definition.layers).items():
        if may_guess or not net.guessed or top in given or layer.param.transform_param.crop_size:
            continue
        if model.weights and len(list(batched.outlines(given=given))) == 1:
            break  # only one guess at the data fits the weights
        if not crops.get(top):
            raise _ask_for_shape(layer, top, shapes[top])
        given[top] = (*shapes[top][:2], crops[top], crops[top])
        cause = f"taken to be {describe(given[top])}, the crop of training"
        notes.append(str(layer.describe(cause)))
        return input_shapes(model, names, given, training, notes, may_guess)
    if net.guessed or not given:
        notes += map(str, net.assumptions)
    return shapes


def _images(layers: Sequence[LayerDefinition]) -> dict[str, LayerDefinition]:
    """The data layers, by their first tops."""
    return {top: x for x in layers if is_data_layer(x.param) for top in x.param.top[:1]}


def _outline(model: Model, given: InputShapes) -> tuple[Outline, Model]:
    """With a batch of 1, unless that is refused or changes the size of a learned blob."""
    single, stated = model.with_layers(model.definition.layers), None
    for layer in single.definition.param.layer:
        for field, options in layer.ListFields():
            if field.name.endswith("data_param") and hasattr(options, "batch_size"):
                options.batch_size = 1
    with suppress(CaffeError):
        stated = next(model.outlines(given=given))
    try:
        net = next(single.outlines(given=given))
    except CaffeError:
        if stated is None:
            raise
        return stated, model
    return (net, single) if stated is None or _learned(stated) == _learned(net) else (stated, model)


def _learned(net: Outline) -> list[Shape]:
    return [spec.shape for layer in net.sequence for spec in layer.blob_specs]


def _ask_for_shape(layer: LayerDefinition, top: str, example: Shape) -> CaffeError:
    flag = f"--input-shape {printable(top)}={','.join(map(str, example))}"
    return layer.error(f"there is no data here to show its shape; give that, as in {flag}")
