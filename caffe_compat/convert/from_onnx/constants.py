"""Computing the nodes that read only constants, or the shapes of tensors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..tracing.builder import require
from .file import STANDARD
from .runtime import run_node
from .values import Budget, Opaque, Value, has_graphs, output_types

_RANDOM = "Random", "Bernoulli", "Multinomial"


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: x.decode(errors="replace") if isinstance(x, bytes) else x for k, x in values.items()}


def is_constant(node: NodeProto, inputs: Mapping[str, Value]) -> bool:
    """Whether its outputs are the same whatever the values of the model's inputs."""
    if has_graphs(node) or node.domain not in STANDARD or node.op_type.startswith(_RANDOM):
        return False
    if any(isinstance(x, Opaque) for x in inputs.values()):
        return False
    read = {"Shape": [], "Size": [], "CastLike": node.input[:1]}.get(node.op_type, node.input)
    return all(isinstance(inputs[name], np.ndarray) for name in read if name)


def compute(
    node: NodeProto, opset: int, inputs: Mapping[str, Any], budget: Budget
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
        return {node.output[0]: np.array(math.prod(first.shape), np.int64)}
    arrays = {k: x if isinstance(x, np.ndarray) else np.zeros(0, "f") for k, x in inputs.items()}
    has_strings = any(x.elem_type == TensorProto.STRING for x in (types or {}).values())
    require(not has_strings, "giving strings")  # whose lengths no shape tells
    if kind == "Identity":  # the same array, so that the layers which read it share it
        return {node.output[0]: first}
    if kind == "NonZero":  # which is how old exporters count
        budget.spend(8 * first.ndim * first.size)
    else:
        require(types is not None, "with an output whose size cannot be foreseen")
        budget.spend_on(types)
    return run_node(node, opset, arrays)
