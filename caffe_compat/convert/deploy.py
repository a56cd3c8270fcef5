"""A training net as it is used: Inputs for its data layers, and probabilities for its losses."""

import copy
from collections import Counter
from collections.abc import Sequence

from ..graph.graph import Graph
from ..graph.meanings import Interpreter
from ..graph.outline import InputShapes
from ..graph.prune import is_score, predicting
from ..graph.wiring import connect
from ..proto.binary import Shape
from ..proto.definitions import LayerDefinition
from ..proto.schema import TRAIN, LayerParameter
from .carry import record_input
from .input_shapes import input_shapes
from .model import Model, is_data_layer
from .recover import forget_global_stats


def deploy(
    model: Model,
    given: InputShapes,
    notes: list[str],
    may_guess: bool = False,
    part: Graph | None = None,
) -> Model:
    """`may_guess` accepts any size of absent data that suits the net and its weights.

    `part` has the layers to keep, if not all those that make the predictions.
    """
    layers, graph = _test_layers(model), part or predicting(wired(model), notes)
    kept = [node.definition for node in graph.nodes]
    _check_namesakes(model, layers, kept)
    if any(is_data_layer(layer.param) or is_score(layer.param) for layer in layers):
        _use_stored_statistics(kept, notes)
    sources = [layer for layer in kept if is_data_layer(layer.param) or layer.param.type == "Input"]
    sources = sources or [layer for layer in kept if layer.param.type == "DummyData"]
    inputs = [top for layer in sources for top in layer.param.top if top in graph.inputs]
    if not inputs:
        raise model.definition.origin.error("no layer of this net computes anything from an input")
    shapes = input_shapes(
        model.with_layers(kept), inputs, given, model.layers(TRAIN), notes, may_guess
    )
    for layer in sources:
        first = layer.param.top[0]
        record = record_input(layer, shapes[first], notes) if first in inputs else None
        _make_input(layer.param, {top: shapes[top] for top in layer.param.top if top in inputs})
        if record:
            record.write(layer.param)
    return model.with_layers(kept)


def wired(model: Model) -> Graph:
    """Copies of its TEST net's layers, connected without Splits."""
    copies = [LayerDefinition(copy.deepcopy(x.param), x.origin) for x in _test_layers(model)]
    # What a fork's layer infers from the others is written into it while they are all there.
    copies = list(map(Interpreter(model.definition, copies).settle, copies))
    return connect(copies, "", model.definition.origin, force_backward=False)


def _test_layers(model: Model) -> list[LayerDefinition]:
    layers = model.layers()
    if all(layer.param.bottom for layer in layers):
        layers[:0] = _stand_in_sources(model, layers)
    return layers


def _stand_in_sources(model: Model, layers: Sequence[LayerDefinition]) -> list[LayerDefinition]:
    """Training's data layers or, if the file was published without any, one for its open ends."""
    if sources := [layer for layer in model.layers(TRAIN) if not layer.param.bottom]:
        return sources
    for layer in model.definition.layers:
        if not layer.param.bottom:
            raise layer.error("its rules leave the net with no input; choose with -stage or -level")
    made, open_ends = set[str](), dict[str, None]()
    for layer in layers:
        open_ends |= dict.fromkeys(name for name in layer.param.bottom if name not in made)
        made.update(layer.param.top)
    unknown = LayerParameter(name="input", type="Input", top=open_ends)
    return [LayerDefinition(unknown, model.definition.origin)]


def _check_namesakes(
    model: Model, layers: Sequence[LayerDefinition], kept: Sequence[LayerDefinition]
) -> None:
    """Layers of one name take their weights in order, so dropping one could shift the others'."""
    stored = Counter(x.name for x in (model.weights.holders() if model.weights else ()))
    is_keyed = bool(model.weights and model.weights.has_module_keys)  # then repeats do not show
    staying, dropped = {layer.origin.path for layer in kept}, set()
    for layer in layers:
        param = layer.param
        is_shared = any(spec.name for spec in param.param)
        repeats = stored[param.name] > 1 or (is_keyed and stored[param.name.replace(".", "_")])
        if layer.origin.path not in staying:
            dropped.add((param.name, param.type))
        elif (param.name, param.type) in dropped and repeats and not is_shared:
            raise layer.error("it would take the weights of a dropped layer of its name")


def _use_stored_statistics(layers: Sequence[LayerDefinition], notes: list[str]) -> None:
    stated = (x.param for x in layers if x.param.batch_norm_param.HasField("use_global_stats"))
    batchwise = [param for param in stated if not param.batch_norm_param.use_global_stats]
    for param in batchwise:
        forget_global_stats(param)
    if batchwise:
        notes.append(f"Removed use_global_stats: false from {len(batchwise)} BatchNorm layer(s)")


def _make_input(param: LayerParameter, shapes: dict[str, Shape]) -> None:
    options = {"shape": [{"dim": shape} for shape in shapes.values()]}
    param.CopyFrom(LayerParameter(name=param.name, type="Input", top=shapes, input_param=options))
