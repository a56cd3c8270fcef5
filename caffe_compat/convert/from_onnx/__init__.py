"""An ONNX model as a net: its graph is run as torch's calls, which `tracing` lowers to layers."""

from ...errors import import_extra

import_extra("onnx", "onnx", "onnx onnxruntime")
import_extra("onnxruntime", "onnx")

from .reading import read_onnx  # noqa: E402

__all__ = ["read_onnx"]
