"""Loading an ONNX file that may be damaged, or made to exhaust the machine."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto, numpy_helper
from onnx.checker import ValidationError
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor
from onnx.shape_inference import InferenceError

from ...errors import CaffeError, excerpt, summary
from ...files import Output, read_bytes
from ...graph.memory import in_units
from ...proto.binary import check_start, unreadable
from ..onnx import MAX_BYTES

STANDARD = "", "ai.onnx"  # the domain of ONNX's own operators
FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE
# How ONNX's library says that a model makes no sense.
DAMAGE = LookupError, RuntimeError, TypeError, ValueError, ValidationError, InferenceError
_OLDEST_OPSET = 7  # as in ONNX Runtime
_MOST_NODES = 100_000


def load(path: Path, output: Output) -> ModelProto:
    """With its external data, no functions, and float32 in place of other floats."""
    check_start(path)
    _check_size(path, path.stat().st_size)
    try:
        model = ModelProto.FromString(read_bytes(path))
        if not (model.graph.output and any(x.domain in STANDARD for x in model.opset_import)):
            raise DecodeError
        _check_text(model)
        _check_opset(model, path)
        _load_external_data(model, path, output)
        _check_node_count(model, path)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        _make_float32(model)
    except (DecodeError, RecursionError):
        raise unreadable(path, "model of ONNX's") from None
    except DAMAGE as error:
        raise damaged(path, error) from None
    return model


def damaged(path: Path, error: Exception) -> CaffeError:
    return CaffeError(f"{path}: the model is damaged: {summary(error)}")


def opset_of(model: ModelProto) -> int:
    return next(each.version for each in model.opset_import if each.domain in STANDARD)


def within(message: Any, kind: type = object) -> Iterator[Any]:
    """The messages of this kind, at any depth."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):  # listing its fields would copy its values
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if hasattr(value, "ListFields") else value:
                    yield from within(each, kind)


def _check_text(model: ModelProto) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    for message in within(model):
        fields = (x for x in message.DESCRIPTOR.fields if x.type == x.TYPE_STRING)
        for value in (getattr(message, x.name) for x in fields if x.name != "doc_string"):
            if isinstance(value, bytes) or any(isinstance(each, bytes) for each in value):
                raise DecodeError


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        cause = f"the model is {in_units(size)}, and a caffemodel holds {in_units(MAX_BYTES)}"
        raise CaffeError(f"{path}: {cause}")


def _check_opset(model: ModelProto, path: Path) -> None:
    opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
    if opset < _OLDEST_OPSET:
        hint = f"export it again, or raise it to {_OLDEST_OPSET} with onnx.version_converter"
        raise CaffeError(f"{path}: its opset, {opset}, is too old; {hint}")
    if opset > newest:
        hint = "pip install --upgrade onnx onnxruntime"
        raise CaffeError(f"{path}: its opset is {opset}, and onnx here knows {newest}; {hint}")


def _load_external_data(model: ModelProto, path: Path, output: Output) -> None:
    external = [x for x in within(model, TensorProto) if x.data_location == x.EXTERNAL]
    folder, size = path.parent.resolve(), path.stat().st_size
    for info in map(ExternalDataInfo, external):
        file, what = Path(os.path.realpath(folder / info.location)), excerpt(info.location, 200)
        if not file.is_relative_to(folder):
            raise CaffeError(f'{path}: its external data "{what}" lies outside its folder')
        if not file.is_file():
            raise CaffeError(f'{path}: its external data "{what}" is missing; put that beside it')
        output.spare(file)
        size += file.stat().st_size if info.length is None else info.length
    _check_size(path, size)
    for tensor in external:
        load_external_data_for_tensor(tensor, str(folder))


def _check_node_count(model: ModelProto, path: Path) -> None:
    """Functions that call one another can stand for any number of nodes and constants."""
    bodies = {(x.domain, x.name, x.overload): x for x in model.functions}

    def cost(part: Any) -> np.ndarray:
        """In nodes and in bytes, once inlined."""
        calls = ((x.domain, x.op_type, x.overload) for x in within(part, NodeProto))
        plain = np.array([1, 0])
        return sum((cost_of_call(x) if x in bodies else plain for x in calls), np.zeros(2))

    @cache
    def cost_of_call(key: tuple[str, str, str]) -> np.ndarray:
        return cost(bodies[key]) + np.array([1, bodies[key].ByteSize()])

    nodes, size = cost(model.graph)
    if nodes > _MOST_NODES:
        raise CaffeError(f"{path}: the model has more than {_MOST_NODES:,} nodes")
    _check_size(path, size)


def _make_float32(model: ModelProto) -> None:
    """Caffe computes in float32, so that is what the result is compared with."""
    others = [TensorProto.FLOAT16, TensorProto.BFLOAT16]
    if any(x.type.tensor_type.elem_type == TensorProto.DOUBLE for x in model.graph.input):
        others.append(TensorProto.DOUBLE)  # in other models, doubles are for arithmetic on sizes
    for message in within(model):
        if isinstance(message, TensorProto) and message.data_type in others:
            values = numpy_helper.to_array(message).astype(np.float32)
            message.CopyFrom(numpy_helper.from_array(values, message.name))
        elif isinstance(message, TypeProto.Tensor) and message.elem_type in others:
            message.elem_type = TensorProto.FLOAT
        elif isinstance(message, AttributeProto) and message.name in ("to", "output_dtype"):
            message.i = TensorProto.FLOAT if message.i in others else message.i
