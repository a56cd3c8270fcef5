"""Where a model starts and ends, and the shapes that it is fed."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from ...errors import CaffeError, excerpt, printable
from ...proto.binary import Shape, describe
from ...proto.origin import suggestion
from ..job import Job
from .file import FLOATS, within


@dataclass(frozen=True)
class Input:
    shape: Shape
    free: Sequence[int]  # the axes whose size neither the model nor the user has fixed


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and those of any graphs inside it."""
    names = [name for x in within(node, NodeProto) for name in x.input]
    names += (x.name for graph in within(node, GraphProto) for x in graph.output)
    return list(filter(None, names))


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str], fed: Container[str]) -> list[int]:
    """Which nodes lead from `fed` to `outputs`, in an order that can run. Not every file's can.

    Of two that make a tensor, the first counts.
    """
    makers = {x: i for i in reversed(range(len(nodes))) for x in nodes[i].output if x not in fed}
    sources, waiting = dict[int, list[int]](), [makers[x] for x in outputs if x in makers]
    while waiting:
        if (i := waiting.pop()) not in sources:
            sources[i] = [makers[x] for x in reads(nodes[i]) if x in makers]
            waiting += sources[i]
    places: dict[int, int] = {}  # each keeps its own, unless it has to wait for a later one
    for i in TopologicalSorter(sources).static_order():
        places[i] = max([i, *(places[source] for source in sources[i])])
    return sorted(places, key=lambda i: places[i])


def cut(model: ModelProto, job: Job) -> dict[str, Input]:
    """Leave only what the job's outputs need after its inputs, and return the inputs left."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    fed = [x for x in graph.input if x.name not in stored]  # old files list their weights too
    known = {*(x.name for x in fed), *(name for node in graph.node for name in node.output)} - {""}
    for name in *job.inputs, *job.outputs, *filter(None, job.input_shapes):
        if name not in known:
            cause = f'it has no tensor "{printable(name)}"{suggestion(name, known)}'
            raise CaffeError(f"{job.source}: {cause}")
    if job.inputs:
        fed = [*_inner(model, fed, job), *(x for x in fed if x.name not in job.inputs)]
    outputs = list(dict.fromkeys(job.outputs or [x.name for x in graph.output]))
    read = _prune(graph, outputs, set(job.inputs))
    if unused := [name for name in job.inputs if name not in read]:
        raise CaffeError(f'{job.source}: no output depends on "{printable(unused[0])}"')
    # In our own export, a recorded layer may read an input that no operator does.
    if not (fed := [x for x in fed if x.name in read or (_declared(x) and not job.cuts)]):
        kinds = ", ".join(sorted({node.op_type for node in graph.node}))
        raise CaffeError(f"{job.source}: it reads no input; {excerpt(kinds)} give only constants")
    given = _given(fed, job)
    inputs = {x.name: _input(x, given.get(x.name), graph, job) for x in fed}
    for field in "input", "output", "value_info":
        graph.ClearField(field)
    graph.input.extend(helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in inputs)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    model.ir_version = max(model.ir_version, 4)  # from which on weights need not be inputs
    return inputs


def _inner(model: ModelProto, fed: Sequence[ValueInfoProto], job: Job) -> list[ValueInfoProto]:
    """The tensors that are to become inputs, with the shapes that ONNX infers for them."""
    for info in fed:
        shape = job.input_shapes.get(info.name) or _declared(info)
        if shape and info.name not in job.inputs:
            for dim, size in zip(_dims(info)[::-1], shape[::-1], strict=False):
                dim.dim_value = size
    model.graph.ClearField("value_info")
    inferred = onnx.shape_inference.infer_shapes(model).graph
    found = {x.name: x for x in (*inferred.value_info, *inferred.output, *fed)}
    unknown = [helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in job.inputs]
    return [found.get(info.name, info) for info in unknown]


def _prune(graph: GraphProto, outputs: Sequence[str], inputs: set[str]) -> set[str]:
    """Returns the tensors that are still read."""
    kept = set(needed(list(graph.node), outputs, inputs))
    read = set(outputs).union(*(reads(graph.node[i]) for i in kept))
    for i, node in reversed(list(enumerate(graph.node))):
        node.output[:] = [f"{name}/cut" if name in inputs else name for name in node.output]
        if i not in kept:
            del graph.node[i]
        elif node.op_type == "Dropout" and read.isdisjoint(node.output[1:]):
            del node.output[1:]  # its mask, whose shape old opsets leave open
    for i, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in read:
            del graph.initializer[i]
    return read


def _given(fed: Sequence[ValueInfoProto], job: Job) -> Mapping[str, Shape]:
    names = [info.name for info in fed]
    for name in job.input_shapes:
        if name and name not in names and not job.inputs:
            cause = f'"{printable(name)}" is none of its inputs: {printable(", ".join(names))}'
            raise CaffeError(f"{job.source}: {cause}")
    return {name or names[0]: shape for name, shape in job.input_shapes.items()}


def _dims(info: ValueInfoProto) -> list[onnx.TensorShapeProto.Dimension]:
    return list(info.type.tensor_type.shape.dim)


def _declared(info: ValueInfoProto) -> Shape:
    """The shape of the Input that our export was made from."""
    match = re.fullmatch(r"Declared as ([1-9]\d{0,9}( x [1-9]\d{0,9})*)", str(info.doc_string))
    return tuple(map(int, match[1].split(" x "))) if match else ()


def _input(info: ValueInfoProto, given: Shape | None, graph: GraphProto, job: Job) -> Input:
    name, tensor = printable(info.name), info.type.tensor_type
    if tensor.elem_type not in FLOATS and not (tensor.elem_type and _is_cast(info.name, graph)):
        cause = "is no tensor of floats, as each of Caffe's blobs is"
        raise CaffeError(f"{job.source}: {_described(info, graph)} {cause}")
    if not given and any(dim.HasField("dim_value") and not dim.dim_value for dim in _dims(info)):
        cause = "is empty; give it a size with --input-shape"
        raise CaffeError(f"{job.source}: {_described(info, graph)} {cause}")
    sizes = [max(dim.dim_value, 0) for dim in _dims(info)]
    free = [axis for axis, size in enumerate(sizes) if not size]
    if len(declared := _declared(info)) == len(sizes):
        sizes = [size or other for size, other in zip(sizes, declared, strict=True)]
    if sizes and not sizes[0]:
        sizes[0] = 1
    if given and tensor.HasField("shape") and len(sizes) - len(given) not in (0, 1):
        raise CaffeError(f'{job.source}: "{name}" has {len(sizes)} axes, unlike {describe(given)}')
    shape = (*sizes[: -len(given)], *given) if given else tuple(sizes)
    if not (given or tensor.HasField("shape")) or not all(shape):
        example = ",".join(str(size or 224) for size in sizes or (1, 3, 0, 0))
        hint = f"give it, as in --input-shape {name}={example}"
        raise CaffeError(f'{job.source}: the model leaves the shape of "{name}" open; {hint}')
    return Input(shape, [axis for axis in free if not (given and axis)])


def _is_cast(name: str, graph: GraphProto) -> bool:
    """Pixels that come as bytes, only to be cast to floats, may as well come as those."""
    return all(
        _is_cast(node.output[0], graph)
        if node.op_type == "Transpose"
        else any(x.name == "to" and x.i in FLOATS for x in node.attribute)
        for node in graph.node
        if name in node.input
    )


def _described(info: ValueInfoProto, graph: GraphProto) -> str:
    kinds = sorted({node.op_type for node in graph.node if info.name in node.input})
    return printable(f'"{info.name}", the input of {" and ".join(kinds) or "the model"},')
