"""A record, in an export's metadata, of the layers that ONNX can only spell out or precompute.

Runtimes ignore it. Reading the file puts each layer back in place of its operators.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from google.protobuf import text_format

from ...graph.graph import Node
from ...proto.definitions import without
from ...proto.schema import LayerParameter

KEY, VERSION = "caffe_layers", 1

_SPELT_OUT = {
    *("ArgMax", "BNLL", "BatchReindex", "Crop", "Embed", "Exp", "Filter", "Im2col", "LRN", "LSTM"),
    *("Log", "MVN", "RNN", "Reduction", "SPP", "Slice", "Swish", "Threshold"),
    *("AutoCrop", "Axpy", "Correlation", "DetectionOutput", "Downsample", "Interp", "Lstm", "Mish"),
    *("Normalize", "PSROIPooling", "PriorBox", "Proposal", "ROIAlign", "ROIPooling", "Reorg"),
    *("Resample", "Reverse", "ShuffleChannel", "Upsample"),
    *("YoloDetectionOutput", "Yolov3DetectionOutput"),
}
_JOINING = {"Concat", "Flatten", "Reshape"}  # recorded only where they gather constants
_REPEATING = {"Convolution", "Deconvolution"}  # recorded only if they have several bottoms
# None of these runs code or uses files, so any record may name them.
TYPES = _SPELT_OUT | _JOINING | _REPEATING


@dataclass(frozen=True)
class Composite:
    layer: str  # as in a prototxt, with the names of tensors for its bottoms and tops
    blobs: Sequence[tuple[str, bool]]  # each one's initializer, and whether that is transposed


def record(graph: Any, steps: Sequence[Node], tensors: Mapping[int, Any]) -> dict[str, str]:
    """The metadata of a finished graph of onnxscript's, given the tensor of each value."""
    found, constants = [], set[str]()
    for step in steps:
        bottoms, tops = ([tensors[v].name for v in part] for part in (step.bottoms, step.tops))
        gathers = step.type in _JOINING and constants.issuperset(bottoms)
        repeats = step.type in _REPEATING and len(bottoms) > 1
        if not (gathers or repeats or step.type in _SPELT_OUT) or set(bottoms) & set(tops):
            continue
        if gathers or step.type == "PriorBox":
            constants.update(tops)
        layer = bare(step.layer.param)
        layer.bottom[:], layer.top[:] = bottoms, tops
        if layer.type == "Crop" and not layer.crop_param.offset:
            layer.crop_param.offset.append(0)  # without it, some forks would centre the crop
        blobs = [_initializer(graph, blob.detach().numpy()) for blob in step.layer.blobs]
        if all(blobs):
            text = text_format.MessageToString(layer, as_one_line=True)
            found.append(asdict(Composite(text, list(filter(None, blobs)))))
    return {KEY: json.dumps({"version": VERSION, "layers": found})} if found else {}


def bare(layer: LayerParameter) -> LayerParameter:
    """With only what decides its tops."""
    training = "param", "loss_weight", "propagate_down"
    layer = without(layer, "blobs", "include", "exclude", "phase", *training)
    if layer.HasField("detection_output_param"):
        layer.detection_output_param.ClearField("save_output_param")
    return layer


def _initializer(graph: Any, blob: np.ndarray) -> tuple[str, bool] | None:
    for name, tensor in graph.initializers.items():
        if tensor.const_value.size == blob.size:
            values = tensor.const_value.numpy().ravel()
            for is_transposed in False, True:
                if np.array_equal(values, (blob.T if is_transposed else blob).ravel()):
                    return name, is_transposed
    return None
