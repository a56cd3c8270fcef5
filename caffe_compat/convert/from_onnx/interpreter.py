"""An ONNX graph as a PyTorch module, for the tracer to lower to Caffe's layers."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper
from torch import Tensor, nn

from ...errors import CaffeError, excerpt, printable
from ..tracing.builder import Unsupported, require
from .constants import attributes, compute, is_constant
from .ends import reads
from .file import STANDARD, opset_of, within
from .marks import label, stand_in
from .operators import OPERATORS
from .runtime import Failed
from .values import Budget, Invalid, Value, bytes_of, output_types, shape_of

Values = dict[str, Value | None]  # None follows from a refused node, and has no known shape

_MOST_INDICES = 2**20
# How ONNX's libraries and torch say that a node's inputs or attributes make no sense.
_FAULTS = Invalid, Failed, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError


class Step(nn.Module):
    """A node. The tracer names layers, and places refusals, by the module that is running."""

    def __init__(self, node: NodeProto, opset: int) -> None:
        super().__init__()
        self.node, self.opset = node, opset

    def _get_name(self) -> str:
        return self.node.op_type

    def forward(self, *inputs: Any) -> Sequence[Tensor]:
        operator, options = OPERATORS[self.node.op_type], attributes(self.node)
        signature = inspect.signature(operator)
        facts = {"opset": self.opset, "outputs": len(self.node.output)}
        options |= {name: fact for name, fact in facts.items() if name in signature.parameters}
        unknown = options.keys() - signature.parameters.keys()
        require(not unknown, f"with {', '.join(sorted(unknown))}")
        result = operator(*inputs, **options)
        return [result] if isinstance(result, Tensor) else result


class Interpreter(nn.Module):
    """What it cannot put as torch's calls it gathers in `refusals`, and passes over."""

    def __init__(self, model: ModelProto, source: str) -> None:
        super().__init__()
        self.refusals: dict[str, tuple[NodeProto, str]] = {}  # with the cause, by the node's name
        self._source, self._opset, self._graph = source, opset_of(model), model.graph
        self._constants: Values = _stored(model.graph)
        self._tensors: dict[int, tuple[np.ndarray, Tensor]] = {}  # by the array's id
        self._folding = Budget.for_constants(model.ByteSize())
        self._running = Budget.for_tensors()
        self._read = {x.name for x in model.graph.output}.union(*map(reads, model.graph.node))
        for node in _named(list(within(model.graph, NodeProto))):
            self._modules[node.name] = Step(node, self._opset)  # add_module takes no dots
        self._nodes = [node for node in model.graph.node if not self._folds(node)]
        self._folded = self._folding.spent

    def _get_name(self) -> str:
        return self._graph.name

    def _folds(self, node: NodeProto) -> bool:
        """Compute, once for all passes, a node that depends on no input."""
        inputs: Any = {name: self._constants.get(name) for name in node.input if name}
        if any(x is None for x in inputs.values()) or not is_constant(node, inputs):
            return False
        self._run(node, self._constants)
        return True

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        values = self._constants | {
            i.name: x for i, x in zip(self._graph.input, inputs, strict=True)
        }
        self._folding.spent, self._running.spent = self._folded, 0
        for node in self._nodes:
            self._run(node, values)
        outputs = [self._value(x.name, values, "an output") for x in self._graph.output]
        for info, output in zip(self._graph.output, outputs, strict=True):
            if isinstance(output, np.ndarray):
                maker = next((x for x in self._graph.node if info.name in x.output), NodeProto())
                self.refusals[maker.name] = maker, "as an output, since that is a constant"
        return [x if isinstance(x, Tensor) else inputs[0] for x in outputs]

    def _value(self, name: str, values: Values, role: str) -> Value | None:
        if name not in values:
            cause = f'the model is damaged: "{printable(name)}" is {role}, but nothing has made it'
            raise CaffeError(f"{self._source}: {cause}")
        return values[name]

    def _run(self, node: NodeProto, values: Values) -> None:
        role = f'an input of "{printable(node.name)}"'
        inputs: Any = {name: self._value(name, values, role) for name in node.input if name}
        values |= dict.fromkeys(node.output)
        with self._blaming(node):
            if any(x is None for x in inputs.values()):
                require(_is_known(node) or node.op_type in ("Shape", "Size"), "")
            elif is_constant(node, inputs):
                values |= compute(node, self._opset, inputs, self._folding)
            elif node.op_type == "If" and isinstance(inputs[node.input[0]], np.ndarray):
                branch = "then_branch" if inputs[node.input[0]].item() else "else_branch"
                self._branch(node, attributes(node)[branch], values)
            else:
                self._apply(node, inputs, values)

    def _branch(self, node: NodeProto, graph: GraphProto, values: Values) -> None:
        inner = values | _stored(graph)
        for each in graph.node:
            self._run(each, inner)
        values |= {name: inner[x.name] for name, x in zip(node.output, graph.output, strict=True)}

    def _apply(self, node: NodeProto, inputs: Mapping[str, Value], values: Values) -> None:
        is_plain = node.domain in STANDARD and not any(x.HasField("g") for x in node.attribute)
        traced = [x for x in inputs.values() if isinstance(x, Tensor)]
        require(is_plain and traced, "")
        types = output_types(node, self._opset, inputs)
        self._running.spend(sum(map(bytes_of, (types or {}).values())))
        try:
            require(_is_known(node), "")
            require(types is not None, "with sizes that depend on the input's values")
            operands = (self._operand(inputs[name]) if name else None for name in node.input)
            results = self._call(node, operands)
            unmade = self._read.intersection(node.output[len(results) :])
            require(not unmade, "with more outputs than the first")
        except Unsupported:
            for name, tensor in (types or {}).items():
                if tensor.elem_type == TensorProto.FLOAT:  # so that later nodes are judged too
                    values[name] = stand_in(traced[0], shape_of(tensor))
            raise
        for name, result in zip(node.output, results, strict=False):
            values[name] = label(result, name)

    def _call(self, node: NodeProto, operands: Iterable[Any]) -> Sequence[Tensor]:
        step: Any = self._modules[node.name]
        return step(*operands)

    def _operand(self, value: Value) -> Any:
        """Integers are sizes, axes or indices, and go as lists."""
        if isinstance(value, Tensor):
            return value
        if value.dtype.kind in "iub":
            require(value.size <= _MOST_INDICES, f"with more than {_MOST_INDICES:,} indices")
            return value.tolist()
        if id(value) not in self._tensors:  # the layers that read one tensor share it
            self._tensors[id(value)] = value, torch.from_numpy(value.astype(np.float32))
        return self._tensors[id(value)][1]

    @contextmanager
    def _blaming(self, node: NodeProto) -> Iterator[None]:
        try:
            yield
        except Unsupported as cause:
            self.refusals[node.name] = node, str(cause)
        except _FAULTS as error:
            where = printable(f'"{node.name}" ({node.op_type})')
            raise CaffeError(f"{self._source}: {where}: {excerpt(str(error), 400)}") from None


def _is_known(node: NodeProto) -> bool:
    return node.domain in STANDARD and node.op_type in OPERATORS


def _stored(graph: GraphProto) -> Values:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def _named(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """ONNX lets a node have no name, or another's. Then it takes its first output's."""
    stated, taken = {node.name for node in nodes}, {""}
    for i, node in enumerate(nodes):
        if node.name in taken:
            name = next(filter(None, node.output), node.op_type)
            node.name = f"{name}_{i}" if name in stated or name in taken else name
        taken.add(node.name)
    return nodes
