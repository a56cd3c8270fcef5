"""An ONNX graph as a PyTorch module, for the tracer to lower to Caffe's layers."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper
from torch import Tensor, nn

from ...errors import CaffeError, excerpt, printable
from ..onnx.composites import KEY
from ..target import Target
from ..tracing.builder import Unsupported, require
from ..tracing.tracer import Scope
from .composites import recorded, recorded_layer, with_restored
from .constants import attributes, compute, is_constant
from .ends import reads
from .file import FLOATS, STANDARD, opset_of, within
from .marks import label, stand_in
from .operators import OPERATORS
from .runtime import Failed
from .values import Budget, Invalid, Opaque, Types, Value, output_types, shape_of

Values = dict[str, Value]

_MOST_INDICES = 2**20
# How ONNX's libraries and torch say that a node's inputs or attributes make no sense.
_FAULTS = Invalid, Failed, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError


class Interpreter(nn.Module):
    """It goes on past a node that it cannot put as torch's calls, so that all such are listed."""

    def __init__(self, model: ModelProto, source: str, target: Target | None) -> None:
        """With a `target`, layers that the model records take the place of their operators."""
        super().__init__()
        self._source, self._opset, self._graph = source, opset_of(model), model.graph
        self._constants: dict[str, Any] = _stored(model.graph)
        self._tensors: dict[int, tuple[np.ndarray, Tensor]] = {}  # by the array's id
        self._folding = Budget.for_constants(sum(x.nbytes for x in self._constants.values()))
        self._running = Budget.for_tensors()
        _name(list(within(model.graph, NodeProto)))
        found = list(recorded(model, self._constants, source)) if target else []
        nodes, self.restored = with_restored(model, found, target or Target())
        self._read = {x.name for x in model.graph.output}.union(*map(reads, nodes))
        every = _name([inner for outer in nodes for inner in within(outer, NodeProto)])
        self._nodes = [node for node in nodes if not self._folds(node)]
        self._folded = self._folding.spent
        self._modules |= {x.name: Scope(x.op_type) for x in every}  # add_module takes no dots

    def _folds(self, node: NodeProto) -> bool:
        """Compute, once for all passes, a node that depends on no input."""
        inputs: Any = {name: self._constants.get(name) for name in node.input if name}
        if any(x is None for x in inputs.values()) or not is_constant(node, inputs):
            return False
        with self._blaming(node), suppress(Unsupported):  # a pass will refuse it
            self._constants |= compute(node, self._opset, inputs, self._folding)
            return True
        return False

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        self._folding.spent, self._running.spent = self._folded, 0
        names = (info.name for info in self._graph.input)
        values = self._constants | dict(zip(names, inputs, strict=True))
        for node in self._nodes:
            self._run(node, values)
        return [self._output(info.name, values) for info in self._graph.output]

    def _output(self, name: str, values: Values) -> Tensor:
        value = self._value(name, values, "an output")
        if isinstance(value, np.ndarray):
            makers = [f", from {x.op_type}," for x in self._graph.node if name in x.output]
            cause = f'the output "{name}"{"".join(makers)} is a constant'
            return stand_in(printable(cause), (), self._any_input(values))
        return value if isinstance(value, Tensor) else value.trace

    def _any_input(self, values: Values) -> Any:
        return values[self._graph.input[0].name]

    def _value(self, name: str, values: Values, role: str) -> Value:
        if name not in values:
            cause = f'the model is damaged: "{name}" is {role}, but nothing has made it'
            raise CaffeError(f"{self._source}: {printable(cause)}")
        return values[name]

    def _run(self, node: NodeProto, values: Values) -> None:
        role = f'an input of "{node.name}"'
        inputs = {name: self._value(name, values, role) for name in node.input if name}
        step: Any = self._modules[node.name]
        with self._blaming(node):
            values |= step(self._outputs, node, inputs, values)

    def _outputs(self, node: NodeProto, inputs: Values, values: Values) -> Mapping[str, Value]:
        types, is_sequel = None, any(isinstance(x, Opaque) for x in inputs.values())
        try:
            if is_constant(node, inputs):
                return compute(node, self._opset, inputs, self._folding)
            if node.op_type == "If" and isinstance(condition := values[node.input[0]], np.ndarray):
                return self._branch(node, "then" if condition.item() else "else", values)
            types = output_types(node, self._opset, inputs)
            self._running.spend_on(types)
            require(self._is_known(node), _advice(node))
            if not is_sequel:
                results = self._called(node, inputs, types)
                return {name: label(x, name) for name, x in zip(node.output, results, strict=False)}
            cause = ""
        except Unsupported as refusal:
            cause = printable(f"{node.op_type} {refusal}".strip())
        return self._stand_ins(node, cause, types or {}, values)

    def _is_known(self, node: NodeProto) -> bool:
        is_standard = node.domain in STANDARD and node.op_type in (*OPERATORS, "Shape", "Size")
        return is_standard or (node.domain == KEY and node.output[0] in self.restored)

    def _branch(self, node: NodeProto, which: str, values: Values) -> Values:
        graph = next((x.g for x in node.attribute if x.name == f"{which}_branch"), GraphProto())
        inner = values | _stored(graph)
        for each in graph.node:
            self._run(each, inner)
        return {name: inner[x.name] for name, x in zip(node.output, graph.output, strict=True)}

    def _called(self, node: NodeProto, inputs: Values, types: Types | None) -> Sequence[Tensor]:
        operands = [self._operand(inputs[name]) if name else None for name in node.input]
        if node.domain == KEY:
            return recorded_layer(self.restored[node.output[0]], *operands)
        if types is None:
            raise Unsupported("with sizes that depend on the input's values")
        first = types[node.output[0]]
        require(first.elem_type in FLOATS, f"giving {TensorProto.DataType.Name(first.elem_type)}")
        require(all(all(shape_of(x)) for x in types.values()), "giving an empty tensor")
        operator, options = OPERATORS[node.op_type], attributes(node)
        parameters = inspect.signature(operator).parameters
        unknown = options.keys() - parameters.keys()
        require(not unknown, f"with {', '.join(sorted(unknown))}")
        facts = {"opset": self._opset, "shapes": list(map(shape_of, types.values()))}
        result = operator(*operands, **options, **{k: facts[k] for k in facts if k in parameters})
        results = [result] if isinstance(result, Tensor) else result
        require(self._read.isdisjoint(node.output[len(results) :]), "with more outputs than one")
        return results

    def _operand(self, value: Any) -> Any:
        """Integers are sizes, axes or indices, and go as lists."""
        if isinstance(value, Tensor):
            return value
        if value.dtype.kind in "iub":
            require(value.size <= _MOST_INDICES, f"with more than {_MOST_INDICES:,} indices")
            return value.tolist()
        if id(value) not in self._tensors:  # the layers that read one tensor share it
            self._tensors[id(value)] = value, torch.from_numpy(value.astype(np.float32))
        return self._tensors[id(value)][1]

    def _stand_ins(self, node: NodeProto, cause: str, types: Types, values: Values) -> Values:
        read = (values.get(name) for name in reads(node))
        traces = [x.trace if isinstance(x, Opaque) else x for x in read]
        bottoms = [x for x in traces if isinstance(x, Tensor)] or [self._any_input(values)]
        made: Values = {}
        for name in filter(None, node.output):
            tensor = types.get(name)
            if tensor and tensor.elem_type in FLOATS and all(shape_of(tensor)):
                made[name] = stand_in(cause, shape_of(tensor), *bottoms)
            else:
                made[name] = Opaque(stand_in(cause, (), *bottoms), tensor)
        return made

    @contextmanager
    def _blaming(self, node: NodeProto) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            where = printable(f'"{node.name}" ({node.op_type})')
            raise CaffeError(f"{self._source}: {where}: {excerpt(str(error), 400)}") from None


def _advice(node: NodeProto) -> str:
    if "Quantize" in node.op_type or node.op_type.startswith(("QLinear", "QGemm")):
        return "(convert the model as it was before quantization)"
    return "" if node.domain in STANDARD else f"of {node.domain}"


def _stored(graph: GraphProto) -> dict[str, Any]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def _name(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """ONNX lets a node have no name, or another's. Then it takes its first output's."""
    stated, taken = {node.name for node in nodes}, {""}
    for i, node in enumerate(nodes):
        if node.name in taken:
            name = next(filter(None, node.output), node.op_type)
            node.name = f"{name}_{i}" if name in stated or name in taken else name
        taken.add(node.name)
    return nodes
