"""ONNX Runtime, which computes a model's constants and judges its conversion."""

from collections.abc import Mapping

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, helper

from ...errors import excerpt
from .file import STANDARD

# The runtime trails the standard. What a later opset adds to an operator, it then refuses.
_NEWEST_OPSET = 28
_IR_VERSION = 10


class Failed(Exception):
    """Its text is the runtime's."""


def run_model(model: ModelProto, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    for each in model.opset_import:
        if each.domain in STANDARD:
            each.version = min(each.version, _NEWEST_OPSET)
    model.ir_version = min(model.ir_version, _IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what it would log, it also raises
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 1  # for one pass, starting more costs what they save
    names = [output.name for output in model.graph.output]
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))
    except Exception as error:  # its errors have no narrower base
        raise Failed(excerpt(" ".join(str(error).split()), 400)) from None


def run_node(
    node: NodeProto, opset: int, inputs: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    fed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "constant", fed, outputs)
    return run_model(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), inputs
    )
