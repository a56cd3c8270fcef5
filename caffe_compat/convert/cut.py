"""`--inputs` and `--outputs`: a model cut at named blobs, and the shapes of its new inputs."""

from collections.abc import Sequence
from dataclasses import replace

from ..data.preprocessing import read_preprocessing
from ..errors import CaffeError, excerpt, printable
from ..graph.cut import Ends, cut
from ..graph.graph import Graph, Node
from ..graph.outline import InputShapes
from ..graph.passes import downstream
from ..graph.prune import predicting
from ..layers.base import LAYER_TYPES
from ..proto.binary import Shape, describe
from ..proto.origin import suggestion
from .deploy import deploy, wired
from .formats import Kind, target_kind
from .job import Job
from .model import Model, is_data_layer

_LAYER = "layer:"  # before a name that a blob has too


def cut_model(model: Model, job: Job) -> Model:
    """A part of its deploy net, which here also has whatever else is named."""
    graph = wired(model)
    named = {name.removeprefix(_LAYER) for name in (*job.inputs, *job.outputs)}
    wanted = [x for x in graph.nodes if not named.isdisjoint([_name(x), *x.definition.param.top])]
    whole = predicting(graph, [] if job.outputs else job.notes, also=wanted)
    starts = _find(whole, job.inputs, "--inputs", graph)
    inputs = {name: value for name, value in starts.items() if not _is_input(whole, name, value)}
    outputs = _find(whole, job.outputs, "--outputs", graph) or _ends_after(whole, starts)
    _check_ends(whole, starts, outputs)
    part = _readable(cut(whole, inputs, outputs))
    if unused := [name for name in starts if name not in part.inputs]:
        cause = f"--inputs: no output is computed from {_listed(unused)}"
        raise whole.origin.error(cause + "; name some with --outputs" * (not job.outputs))
    if target_kind(job.output.target) is Kind.EXPORT:
        _refuse_python(part)
    if starts and (others := [name for name in part.inputs if name not in starts]):
        job.notes.append(f"The outputs also need the net's own {_listed(others)}")
    first = next(iter(starts), next(iter(part.inputs), ""))
    given = {name or first: shape for name, shape in job.input_shapes.items()}
    for name in inputs:
        given[name] = _shape(model, whole, name, inputs, given, job.notes)
    cut_away = {whole.names[value] for x in whole.nodes if not x.bottoms for value in x.tops}
    given = {x: shape for x, shape in given.items() if x in part.inputs or x not in cut_away}
    result = deploy(model, given, job.notes, part=part)
    if _class_scores(graph).isdisjoint(whole.names[value] for value in outputs.values()):
        _forget_labels(result)
    return result


def offer_to_cut(model: Model) -> None:
    """No export has Python layers. Say so before one is imported, and how to do without it."""
    if any(layer.param.type == "Python" and layer.param.bottom for layer in model.layers()):
        _refuse_python(predicting(wired(model), []))


def _refuse_python(graph: Graph) -> None:
    for node in graph.nodes:
        if node.type == "Python" and node.bottoms and node.tops:
            computed = (graph.names[v] for v in node.bottoms if graph.producers[v].bottoms)
            sides = {"--outputs": computed, "--inputs": node.definition.param.top}
            flags = [f"{x} {names}" for x, side in sides.items() if (names := ",".join(side))]
            cause = "a Python layer cannot be exported; cut the net there, with "
            raise node.definition.error(cause + printable(" or ".join(flags)))


def _find(graph: Graph, names: Sequence[str], flag: str, source: Graph) -> dict[str, int]:
    """A blob as its last in-place layer leaves it, or else a layer's top."""
    blobs = graph.last_values()
    if flag == "--inputs":  # but an input as it is given
        blobs |= {graph.names[v]: v for node in graph.nodes if not node.bottoms for v in node.tops}
    layers, found = {_name(node): node for node in graph.nodes if node.tops}, {}
    for name in names:
        if name in blobs:
            found[name] = blobs[name]
        elif not (node := layers.get(name.removeprefix(_LAYER))):
            known = [*source.names, *map(_name, source.nodes), *blobs]
            cause = f'{flag}: the TEST net has no blob or layer "{excerpt(name)}"'
            hint = suggestion(name, set(known) - {name}) or "; `summary` lists them"
            raise CaffeError(graph.origin.describe(cause).hinting(hint))
        elif len(tops := node.definition.param.top) != 1:
            raise node.definition.error(f"{flag}: name one of its tops: {_listed(tops)}")
        else:
            found[_name(node)] = node.tops[0]
    return found


def _is_input(graph: Graph, name: str, value: int) -> bool:
    """Whether the net starts there already, with a layer whose shapes and options we can read."""
    node = graph.producers[value]
    is_read = node.type in LAYER_TYPES and not node.definition.origin.deferred
    is_data = is_data_layer(node.definition.param) and is_read and node.type != "Python"
    return name == graph.names[value] and (is_data or node.type == "Input")


def _ends_after(graph: Graph, inputs: Ends) -> dict[str, int]:
    """The net's outputs that are computed from these, each under a name that no input has."""
    after = downstream(graph, lambda node: not set(inputs.values()).isdisjoint(node.bottoms))
    ends = {name: v for name, v in graph.outputs.items() if graph.producers[v] in after}
    ends = {name: value for name, value in ends.items() if value not in inputs.values()}
    return {_name(graph.producers[v]) if name in inputs else name: v for name, v in ends.items()}


def _check_ends(graph: Graph, inputs: Ends, outputs: Ends) -> None:
    for name, value in outputs.items():
        if value in inputs.values() or not graph.producers[value].bottoms:
            raise graph.origin.error(f"--outputs: {_listed([name])} is an input")
        if name in inputs:
            cause = f"an input and an output would both be called {_listed([name])}"
            raise graph.origin.error(f"{cause}; name the output by its last layer")


def _readable(graph: Graph) -> Graph:
    """Options that we lack were passed over in reading, and matter only in the layers that stay."""
    if faults := [fault for node in graph.nodes for fault in node.definition.origin.deferred]:
        raise CaffeError(*faults)
    return graph


def _shape(
    model: Model, whole: Graph, name: str, inputs: Ends, given: InputShapes, notes: list[str]
) -> Shape:
    """As it is given, or else as the layers before it make it. C,H,W takes their batch size."""
    stated = given.get(name, ())
    if stated and len(stated) != 3:
        return stated
    known = {other: value for other, value in inputs.items() if other in given and other != name}
    front = cut(whole, known, {name: inputs[name]})
    try:
        for node in _readable(front).nodes:
            if node.type == "Python":
                cause = "it is cut away, so its code is not run to find shapes"
                raise node.definition.error(cause)
        shapes = {other: shape for other, shape in given.items() if other in front.inputs}
        net = next(deploy(model, shapes, [], part=front).outlines())
    except CaffeError as error:
        if stated:
            return stated
        hint = f"Give the shape of {_listed([name])} with --input-shape {printable(name)}=N,C,H,W"
        raise CaffeError(*error.faults, hint) from None
    shape = net.shapes[net.outputs[name]]
    if stated:
        return (*shape[:1], *stated) if len(shape) == 4 else stated
    sizes = (f"{_listed([other])} of {describe(net.shapes[v])}" for other, v in net.inputs.items())
    notes.append(f"{_listed([name])} is {describe(shape)}, for {' and '.join(sizes)}")
    return shape


def _class_scores(graph: Graph) -> set[str]:
    """The blobs that a net's labels may describe: its predictions, and the scores behind them."""
    net = predicting(graph, [])
    last = (net.producers[value] for value in net.outputs.values())
    behind = (net.names[x.bottoms[0]] for x in last if x.type in ("Softmax", "Sigmoid"))
    return {*net.outputs, *behind}


def _forget_labels(model: Model) -> None:
    for layer in model.definition.layers:
        if record := read_preprocessing(layer):
            replace(record, labels=()).write(layer.param)


def _name(node: Node) -> str:
    return node.definition.param.name


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{printable(name)}"' for name in names)
