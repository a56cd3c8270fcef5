"""A net as an ONNX file, traced through the layers that we run."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ...data.preprocessing import Preprocessing
from ...errors import import_extra
from ...graph.net import Net
from ...layers.base import Layer
from ...layers.custom import Custom
from ...layers.neuron import Dropout
from ...layers.pooling import Pooler
from ...layers.recurrent import Recurrent
from ...layers.sources import DummyData
from ..carry import exported_record
from ..verify import Run
from .operators import onnx_steps

MAX_BYTES = 2**31 - 2**24  # protobuf's limit on a message, less room for the graph


@contextmanager
def _without_collection() -> Iterator[None]:
    """Searching the exporter's many objects for garbage takes a quarter of a small export."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collection()
def write_onnx(net: Net, path: Path) -> Run:
    """Write a net that Input layers feed, and return a way to run the file in ONNX Runtime."""
    import_extra("onnxruntime", "onnx", "onnxruntime onnxscript")
    ir = import_extra("onnxscript", "onnx").ir
    from .graph import tidy
    from .trace import trace

    _check(net)
    with torch.no_grad():
        steps = onnx_steps(net)
    model, sizes = trace(net, steps)
    tidy(model, net, steps, sizes)
    if recorded := exported_record(net):
        model.metadata_props.update(Preprocessing.metadata(*recorded))
    ir.save(model, path, format="protobuf")
    return _runner(net, path, [str(tensor.name) for tensor in model.graph.inputs])


def _runner(net: Net, path: Path, input_names: Sequence[str]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what it would log, it also raises
    session = cache(lambda: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]))

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        given = {name: inputs[blob] for name, blob in zip(input_names, net.inputs, strict=True)}
        try:
            outputs = session().run(None, given)
        except Exception as error:  # its errors have no narrower base
            raise net.origin.error(f"ONNX Runtime cannot run the export: {error}") from None
        return dict(zip(net.outputs, outputs, strict=True))

    return run


def _check(net: Net) -> None:
    for layer in net.sequence:
        if obstacle := _obstacle(layer):
            raise layer.error(f"it cannot be exported to ONNX: {obstacle}")
    size = sum(learnable.blob.nbytes for learnable in net.learnables)
    if size > MAX_BYTES:
        raise net.origin.error(f"its weights are {size:,} bytes; an ONNX file holds {MAX_BYTES:,}")


def _obstacle(layer: Layer) -> str | None:
    picks = isinstance(layer, Pooler) and layer.method == "STOCHASTIC"
    fills = isinstance(layer, DummyData) and not layer.replayable
    if fills or (layer.training and (picks or isinstance(layer, Dropout))):
        return "it draws random numbers"
    if not isinstance(layer, Custom) and not layer.replayable:
        return "it runs Python code or uses files"
    if isinstance(layer, Recurrent) and layer.steps == 1 and not layer.exposed:
        return "its one step needs the last run's state; set expose_hidden to pass that in and out"
    return None
