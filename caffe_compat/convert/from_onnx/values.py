"""The values of a running model: arrays for constants, and tensors for what comes from an input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper
from torch import Tensor

from ...graph.memory import in_units, machine_memory
from .file import STANDARD


@dataclass(frozen=True)
class Opaque:
    """What a refused node gives, if that is no tensor of floats or has no known shape."""

    trace: Tensor  # by which the tracer sees what depends on it
    type: TypeProto.Tensor | None


Value = np.ndarray | Tensor | Opaque
Types = Mapping[str, TypeProto.Tensor]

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
        limit = min(_CONSTANTS_BYTES + 16 * stored_bytes, machine_memory() // 3)
        return cls("the constants that the model computes", limit)

    @classmethod
    def for_tensors(cls) -> "Budget":
        """A conversion holds a few passes at once."""
        return cls("the model's tensors", machine_memory() // 3)

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > self.limit:
            need, limit = in_units(min(self.spent, 2**99)), in_units(self.limit)
            raise Invalid(f"{self.what} would take {need}, and the limit is {limit}")

    def spend_on(self, types: Types | None) -> None:
        for tensor in (types or {}).values():
            size = helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
            self.spend(size * math.prod(shape_of(tensor)))


def output_types(node: NodeProto, opset: int, inputs: Mapping[str, Value]) -> Types | None:
    """By ONNX's own inference, which checks the node too. None if that cannot tell the sizes."""
    is_blind = any(isinstance(x, Opaque) and x.type is None for x in inputs.values())
    if is_blind or node.domain not in STANDARD or has_graphs(node):
        return None
    is_traced = any(isinstance(x, Tensor) for x in inputs.values())
    types = {name: _type(x, is_traced) for name, x in inputs.items()}
    options = {
        name: numpy_helper.from_array(x, name)
        for name, x in inputs.items()
        if isinstance(x, np.ndarray) and x.ndim < 2 and x.size <= _LONGEST_OPTION
    }
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
        imports = [helper.make_opsetid("", opset)]
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, options, None, imports)
    except Exception as error:  # they come from C++, as several kinds
        raise Invalid(" ".join(str(error).split())) from None
    tensors = {name: found.get(name, TypeProto()).tensor_type for name in node.output if name}
    if any(dim.dim_value < 0 for x in tensors.values() for dim in x.shape.dim):
        raise Invalid("its output would have a negative size")
    return tensors if all(map(_is_known, tensors.values())) else None


def has_graphs(node: NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _type(x: Value, narrows: bool) -> TypeProto:
    """If it `narrows`, doubles count as floats, which is what tensors hold."""
    if isinstance(x, Opaque):
        return TypeProto(tensor_type=x.type)
    if isinstance(x, Tensor) or (narrows and x.dtype == np.float64):
        return helper.make_tensor_type_proto(TensorProto.FLOAT, x.shape)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _is_known(tensor: TypeProto.Tensor) -> bool:
    return tensor.HasField("shape") and all(x.HasField("dim_value") for x in tensor.shape.dim)


def shape_of(tensor: TypeProto.Tensor) -> tuple[int, ...]:
    return tuple(dim.dim_value for dim in tensor.shape.dim)
