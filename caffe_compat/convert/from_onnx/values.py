"""The values of a running model: arrays for constants, and tensors for what comes from an input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper
from torch import Tensor

from ...graph.memory import in_units, machine_memory

Value = np.ndarray | Tensor

_LONGEST_OPTION = 4096  # a constant with more values is no shape, nor a list of axes or sizes
_CONSTANTS_BYTES = 2**30


class Invalid(Exception):
    """The node breaks ONNX's rules, or this machine's limits."""


@dataclass
class Budget:
    what: str
    limit: int
    spent: int = 0

    @classmethod
    def for_constants(cls, stored_bytes: int) -> "Budget":
        """A file of a few bytes can ask for any amount. Quantized weights grow a few times."""
        limit = min(_CONSTANTS_BYTES + 16 * stored_bytes, machine_memory() // 8)
        return cls("the constants that the model computes", limit)

    @classmethod
    def for_tensors(cls) -> "Budget":
        """A conversion holds a few passes at once."""
        return cls("the model's tensors", machine_memory() // 8)

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > self.limit:
            need, limit = in_units(min(self.spent, 2**99)), in_units(self.limit)
            raise Invalid(f"{self.what} would take {need}, and the limit is {limit}")


def output_types(
    node: NodeProto, opset: int, inputs: Mapping[str, Value]
) -> dict[str, TypeProto.Tensor] | None:
    """By ONNX's own inference, which checks the node too. None if a size depends on values."""
    is_traced = any(isinstance(x, Tensor) for x in inputs.values())
    types, options = {}, {}
    for name, x in inputs.items():
        is_single = isinstance(x, Tensor) or (is_traced and x.dtype == np.float64)
        element = TensorProto.FLOAT if is_single else helper.np_dtype_to_tensor_dtype(x.dtype)
        types[name] = helper.make_tensor_type_proto(element, x.shape)
        if not is_single and x.ndim < 2 and x.size <= _LONGEST_OPTION:
            options[name] = numpy_helper.from_array(x, name)
    try:
        schema, imports = (
            onnx.defs.get_schema(node.op_type, opset),
            [helper.make_opsetid("", opset)],
        )
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, options, None, imports)
    except Exception as error:  # they come from C++, as several kinds
        raise Invalid(" ".join(str(error).split())) from None
    tensors = {name: found.get(name, TypeProto()).tensor_type for name in node.output if name}
    if any(dim.dim_value < 0 for x in tensors.values() for dim in x.shape.dim):
        raise Invalid("its output would have a negative size")
    return tensors if all(map(_is_known, tensors.values())) else None


def _is_known(tensor: TypeProto.Tensor) -> bool:
    return tensor.HasField("shape") and all(x.HasField("dim_value") for x in tensor.shape.dim)


def shape_of(tensor: TypeProto.Tensor) -> list[int]:
    return [dim.dim_value for dim in tensor.shape.dim]


def bytes_of(tensor: TypeProto.Tensor) -> int:
    return helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize * math.prod(shape_of(tensor))
