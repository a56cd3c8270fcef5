"""A traced graph tidied, and given the net's names and free sizes."""

from collections.abc import Iterable, Iterator, Sequence

from onnxscript import ir

from ...graph.graph import Node
from ...graph.net import Net
from ...proto.binary import describe
from .composites import record
from .sizes import Sizes
from .trace import tensors_of


def tidy(model: ir.Model, net: Net, steps: Sequence[Node], sizes: Sizes) -> None:
    """Make a model that gives the tops of all steps into one that gives the net's outputs."""
    graph = model.graph
    tensors = {value: _source(tensor) for value, tensor in tensors_of(graph, net, steps).items()}
    graph.outputs.clear()
    for name, value in net.outputs.items():
        shared = any(t is tensors[value] and net.names[v] != name for v, t in tensors.items())
        tensors[value] = _as_output(graph, tensors[value], shared)
    for node in graph:
        if node.op_type == "Reshape" and not _is_constant(node.inputs[1]):
            _fix_target(graph, node)
    ir.passes.Sequential(
        ir.passes.common.RemoveUnusedNodesPass(),
        ir.passes.common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        ir.passes.common.RemoveUnusedOpsetsPass(),
        ir.passes.common.ClearMetadataAndDocStringPass(),  # paths and stack traces
    )(model)
    _name(graph, net, steps, tensors)
    model.metadata_props.update(record(graph, steps, tensors))
    _label_sizes(graph, net, sizes)
    made = (tensor for node in graph for tensor in node.outputs)
    for tensor in *graph.inputs, *graph.initializers.values(), *made:
        tensor.metadata_props.clear()
        if not (tensor.is_graph_input() or tensor.is_graph_output()):
            tensor.shape = tensor.type = None  # they may hold for the declared sizes only
    graph.name = net.name or "net"
    model.producer_name, model.producer_version = "caffe-compat", None


def _label_sizes(graph: ir.Graph, net: Net, sizes: Sizes) -> None:
    for value, tensor in _ends(graph, net):
        declared = net.shapes[value]
        tensor.shape = ir.Shape(
            # A size that was traced as a symbol, but is not free, depends on the data.
            sizes.free.get((value, axis), size if size == traced else None)
            for axis, (size, traced) in enumerate(zip(declared, tensor.shape or (), strict=True))
        )
        if tensor.is_graph_input():
            tensor.doc_string = f"Declared as {describe(declared)}"


def _ends(graph: ir.Graph, net: Net) -> Iterator[tuple[int, ir.Value]]:
    """The values of the net's inputs and outputs, with their tensors."""
    yield from zip(net.inputs.values(), graph.inputs, strict=True)
    yield from zip(net.outputs.values(), graph.outputs, strict=True)


def _source(tensor: ir.Value) -> ir.Value:
    while (node := tensor.producer()) and node.op_type == "Identity" and node.inputs[0]:
        tensor = node.inputs[0]
    return tensor


def _is_constant(tensor: ir.Value | None) -> bool:
    return tensor is not None and ir.convenience.get_const_tensor(tensor) is not None


def _as_output(graph: ir.Graph, tensor: ir.Value, shared: bool) -> ir.Value:
    """An output needs a tensor of its own to name, which an operator has made."""
    if shared or tensor.is_graph_input() or _is_constant(tensor):
        copy = ir.Value(shape=tensor.shape, type=tensor.type)
        graph.append(ir.node("Identity", [tensor], outputs=[copy]))
        tensor = copy
    graph.outputs.append(tensor)
    return tensor


def _fix_target(graph: ir.Graph, reshape: ir.Node) -> None:
    """Write a computed shape as a constant, if 0 to copy a size and one -1 can say the same."""
    old, new = (list((t and t.shape) or ()) for t in (reshape.inputs[0], reshape.outputs[0]))
    sizes = [
        size if isinstance(size, int) else 0 if size.value and [size] == old[k : k + 1] else -1
        for k, size in enumerate(new)
    ]
    if sizes and sizes.count(-1) <= 1:
        target = ir.node("Constant", [], {"value": ir.tensor(sizes, ir.DataType.INT64)})
        graph.insert_before(reshape, target)
        reshape.replace_input_with(1, target.outputs[0])
        reshape.attributes.pop("allowzero", None)


def _name(graph: ir.Graph, net: Net, steps: Sequence[Node], tensors: dict[int, ir.Value]) -> None:
    """A blob's name goes to an input, else to its last value. The rest are named by their layer."""
    names, node_names = _Names(net.names), _Names(each.name for each in net.sequence)
    last = {name: value for value, name in enumerate(net.names) if value in tensors}
    for value, tensor in *_ends(graph, net), *((v, tensors[v]) for v in sorted(last.values())):
        names.give(tensor, net.names[value])
    for step in steps:
        waiting = [tensors[value] for value in step.tops]
        while waiting:
            tensor = waiting.pop()
            node = tensor.producer()
            names.give(tensor, f"{step.layer.name}/{node.op_type if node else 'constant'}")
            if node and node_names.give(node, step.layer.name):
                waiting += filter(None, [*node.outputs, *reversed(node.inputs)])
    initializers = list(graph.initializers.values())
    graph.initializers.clear()
    for item, name in (names.given | node_names.given).items():
        item.name = name
    for initializer in initializers:
        graph.register_initializer(initializer)


class _Names:
    """ONNX wants names to be distinct, and reads an empty one as an absent input."""

    def __init__(self, stems: Iterable[str]) -> None:
        self._stems = set(stems)  # a numbered name must not take one of these
        self.given: dict[ir.Value | ir.Node, str] = {}
        self._counts = {"": 1}

    def give(self, item: ir.Value | ir.Node, stem: str) -> bool:
        """False if the item has a name already."""
        if item in self.given:
            return False
        name = stem
        while name in self._counts or (name != stem and name in self._stems):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self.given[item], self._counts[name] = name, 1
        return True
