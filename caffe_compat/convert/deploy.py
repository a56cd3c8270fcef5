"""A training net as it is used: Inputs for its data layers, and probabilities for its losses."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import CaffeError, printable
from ..graph.outline import InputShapes, Outline
from ..proto.binary import Shape, describe
from ..proto.definitions import LayerDefinition
from ..proto.schema import TRAIN, LayerParameter, Message
from .model import Model, is_data_layer
from .prune import is_score, predicting
from .recover import forget_global_stats


def deploy(model: Model, given: InputShapes, notes: list[str], may_guess: bool = False) -> Model:
    """`may_guess` accepts any size of absent data that suits the net and its weights."""
    layers = model.layers()
    if all(layer.param.bottom for layer in layers):
        layers[:0] = _stand_in_sources(model, layers)
    kept, needed = predicting(layers, notes)
    _check_namesakes(model, layers, kept)
    if any(is_data_layer(layer.param) or is_score(layer.param) for layer in layers):
        _use_stored_statistics(kept, notes)
    sources = [layer for layer in kept if is_data_layer(layer.param) or layer.param.type == "Input"]
    sources = sources or [layer for layer in kept if layer.param.type == "DummyData"]
    inputs = [top for layer in sources for top in layer.param.top if top in needed]
    if not inputs:
        raise model.definition.origin.error("no layer of this net computes anything from an input")
    given = {name or inputs[0]: shape for name, shape in given.items()}
    for layer in sources:
        _read_one_item(layer.param, inputs)
        if _is_shapeless(layer.param) and (unknown := set(layer.param.top) - set(given)):
            raise _ask_for_shape(layer, min(unknown), (1, 3, 224, 224))
    outline = _outline(model.with_layers(kept), given, notes, may_guess)
    shapes = _input_shapes(outline, inputs)
    for layer in sources:
        notes += _preprocessing(layer.param)
        _make_input(layer.param, {top: shapes[top] for top in layer.param.top if top in inputs})
    return model.with_layers(kept)


def _stand_in_sources(model: Model, layers: Sequence[LayerDefinition]) -> list[LayerDefinition]:
    """Training's data layers or, if the file was published without any, one for its open ends."""
    made, open_ends = set[str](), dict[str, None]()
    for layer in layers:
        open_ends |= dict.fromkeys(name for name in layer.param.bottom if name not in made)
        made.update(layer.param.top)
    unknown = LayerParameter(name="input", type="Input", top=open_ends)
    sources = [layer for layer in model.layers(TRAIN) if not layer.param.bottom]
    return sources or [LayerDefinition(unknown, model.definition.origin)]


def _check_namesakes(
    model: Model, layers: Sequence[LayerDefinition], kept: Sequence[LayerDefinition]
) -> None:
    """Layers of one name take their weights in order, so dropping one could shift the others'."""
    stored = (
        Counter(layer.name for layer in model.weights.holders()) if model.weights else Counter()
    )
    staying, dropped = {layer.origin.path for layer in kept}, set()
    for layer in layers:
        key = layer.param.name, layer.param.type, *(spec.name for spec in layer.param.param)
        if layer.origin.path not in staying:
            dropped.add(key[:2])
        elif key[:2] in dropped and stored[key[0]] > 1 and not any(key[2:]):
            raise layer.error("it would take the weights of a dropped layer of its name")


def _use_stored_statistics(layers: Sequence[LayerDefinition], notes: list[str]) -> None:
    options = ((layer.param, layer.param.batch_norm_param) for layer in layers)
    batchwise = [p for p, x in options if x.HasField("use_global_stats") and not x.use_global_stats]
    for param in batchwise:
        forget_global_stats(param)
    if batchwise:
        notes.append(f"Removed use_global_stats: false from {len(batchwise)} BatchNorm layer(s)")


def _read_one_item(param: Message, inputs: Sequence[str]) -> None:
    for field, options in param.ListFields():
        if field.name.endswith("data_param") and hasattr(options, "batch_size"):
            options.batch_size = 1
    if param.type == "HDF5Data" or _is_shapeless(param):  # its tops are independent
        param.top[:] = [top for top in param.top if top in inputs]


def _outline(model: Model, given: InputShapes, notes: list[str], may_guess: bool) -> Outline:
    outlines = model.outlines(given=given)
    best = next(outlines)
    data = [layer for layer in model.definition.layers if is_data_layer(layer.param)]
    unsized = [
        x for x in data if not x.param.transform_param.crop_size and x.param.top[0] not in given
    ]
    if best.guessed and unsized and not may_guess and (not model.weights or next(outlines, None)):
        top = unsized[0].param.top[0]
        raise _ask_for_shape(unsized[0], top, _input_shapes(best, [top])[top])
    if best.guessed or not given:
        notes += best.assumptions
    return best


def _is_shapeless(param: Message) -> bool:
    return param.type == "Input" and not param.input_param.shape


def _ask_for_shape(layer: LayerDefinition, top: str, example: Shape) -> CaffeError:
    flag = f"--input-shape {printable(top)}={','.join(map(str, example))}"
    return layer.error(f"there is no data here to show its shape; give that, as in {flag}")


def _input_shapes(net: Outline, names: Sequence[str]) -> dict[str, Shape]:
    tops = (value for node in net.nodes if not node.bottoms for value in node.tops)
    return {net.wiring.names[v]: net.shapes[v] for v in tops if net.wiring.names[v] in names}


def _make_input(param: Message, shapes: dict[str, Shape]) -> None:
    options = {"shape": [{"dim": shape} for shape in shapes.values()]}
    param.CopyFrom(LayerParameter(name=param.name, type="Input", top=shapes, input_param=options))


def _preprocessing(param: Message) -> Iterator[str]:
    """What the data layer did, which is now the caller's to do."""
    options, images = param.transform_param, param.image_data_param
    size, mean = (images.new_height, images.new_width), options.mean_value
    steps = [
        (all(size), f"resize to {describe(size)}"),
        (options.mean_file, f'subtract the mean image "{printable(options.mean_file)}"'),
        (mean, f"subtract {', '.join(f'{value:g}' for value in mean)}"),
        (options.scale != 1, f"multiply by {options.scale:g}"),
        (options.crop_size, f"crop the centre {describe([options.crop_size] * 2)}"),
    ]
    if done := [step for applies, step in steps if applies]:
        yield (
            f'Prepare "{printable(param.top[0])}" as its data layer did: {"; ".join(done)}. '
            "Caffe's images start as BGR, from 0 to 255"
        )
