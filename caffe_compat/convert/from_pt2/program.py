"""An exported graph as a module, with a submodule for each of the original's that it ran."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from torch import Tensor, nn
from torch.fx.node import map_aggregate

from ...errors import CaffeError, excerpt
from ..tracing.tracer import Scope
from .archive import Graph, Name, Node
from .operators import function_of

Values = dict[str, Any]


class Program(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph, self._scopes = graph, dict[str, nn.Module]({"": self})
        for call in sorted({x for node in graph.nodes for x in node.calls}, key=lambda x: x.path):
            if call.path not in self._scopes:
                parent = max((x for x in self._scopes if call.path.startswith(f"{x}.")), default="")
                scope = self._scopes[call.path] = Scope(call.kind)
                self._scopes[parent]._modules[call.path.removeprefix(f"{parent}.")] = scope

    def _get_name(self) -> str:
        return self._graph.name

    def forward(self, *inputs: Tensor) -> Any:
        values = dict(self._graph.constants)
        for (name, each), x in zip(self._graph.inputs.items(), inputs, strict=True):
            fixed = ((axis, size) for axis, size in each.fixed.items() if axis)
            if x.ndim != len(each.shape) or any(x.shape[axis] != size for axis, size in fixed):
                raise ValueError(f"it was exported for an input of {list(each.shape)}")
            values[name] = x
        self._run(self._graph.nodes, values, 1)
        return _looked_up(self._graph.outputs, values)

    def _run(self, nodes: Sequence[Node], values: Values, depth: int) -> Any:
        """Returns the last result."""
        result = None
        for calls, group in groupby(nodes, lambda node: node.calls[depth : depth + 1]):
            if calls and calls[0].path:
                result = self._scopes[calls[0].path](self._run, [*group], values, depth + 1)
            else:
                result = [self._compute(node, values) for node in group][-1]
        return result

    def _compute(self, node: Node, values: Values) -> Any:
        if not (function := function_of(node.operator)):
            unknown = {x.operator for x in self._graph.nodes if not function_of(x.operator)}
            names = ", ".join(excerpt(name.removeprefix("torch.ops.")) for name in sorted(unknown))
            raise CaffeError(f"{self._graph.name}: Caffe has no counterpart of {names}")
        arguments, keywords = _looked_up((node.arguments, node.keywords), values)
        result = function(*arguments, **keywords)
        results = result if isinstance(result, tuple) and len(node.outputs) > 1 else [result]
        for output, value in zip(node.outputs, results, strict=False):
            is_list = isinstance(output, list)
            pairs = zip(output, value, strict=True) if is_list else [(output, value)]
            values |= {name.text: x for name, x in pairs if isinstance(name, Name)}
        return result


def _looked_up(structure: Any, values: Values) -> Any:
    try:
        return map_aggregate(structure, lambda x: values[x.text] if isinstance(x, Name) else x)
    except KeyError as error:
        raise ValueError(f"it reads {excerpt(str(error))}, which is not computed") from None
