"""Computing the nodes that read only constants, or the shapes of tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..tracing.builder import require
from .file import STANDARD
from .runtime import run_node
from .values import Budget, Invalid, Value, bytes_of, output_types

_RANDOM = "Random", "Bernoulli", "Multinomial"


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: x.decode(errors="replace") if isinstance(x, bytes) else x for k, x in values.items()}


def is_constant(node: NodeProto, inputs: Mapping[str, Value]) -> bool:
    """Whether its outputs are the same whatever the values of the model's inputs."""
    loops = any(each.HasField("g") for each in node.attribute)
    if loops or node.domain not in STANDARD or node.op_type.startswith(_RANDOM):
        return False
    read = [] if node.op_type in ("Shape", "Size") else list(inputs.values())
    if node.op_type == "CastLike" and node.input:
        read = [inputs.get(node.input[0], np.empty(0))]
    return all(isinstance(x, np.ndarray) for x in read)


def compute(
    node: NodeProto, opset: int, inputs: Mapping[str, Value], budget: Budget
) -> dict[str, np.ndarray]:
    """No output is made before its size is known, and found to fit."""
    kind, options = node.op_type, attributes(node)
    if kind == "Constant" and isinstance(tensor := options.get("value"), TensorProto):
        return {node.output[0]: numpy_helper.to_array(tensor)}
    types = output_types(node, opset, inputs)
    first = next(iter(inputs.values()), np.empty(0))
    if kind == "Shape":
        sizes = first.shape[options.get("start") : options.get("end")]
        return {node.output[0]: np.array(sizes, np.int64)}
    if kind == "Size":
        return {node.output[0]: np.array(np.prod(first.shape), np.int64)}
    arrays = {k: x if isinstance(x, np.ndarray) else np.zeros(0, "f") for k, x in inputs.items()}
    if any(x.dtype == object for x in arrays.values()):
        raise Invalid("it works on strings")
    if kind == "Identity":  # the same array, so that the layers which read it share it
        return dict.fromkeys(node.output, *arrays.values())
    if kind == "NonZero":  # which is how old exporters count
        budget.spend(8 * first.ndim * int(np.prod(first.shape)))
    else:
        require(types is not None, "with an output whose size cannot be foreseen")
        budget.spend(sum(map(bytes_of, (types or {}).values())))
    return run_node(node, opset, arrays)
