"""A net's layers through torch's ONNX exporter."""

import contextlib
import io
import logging
import warnings
from collections.abc import Collection, Iterator, Sequence

import torch
from onnxscript import ir, optimizer
from torch import Tensor, nn

from ..errors import CaffeError
from ..graph.net import Net
from ..layers.base import MAX_BLOB_SIZE, as_tuple
from .onnx_operators import Step
from .onnx_sizes import Axis
from .onnx_translations import OPSET, TRANSLATIONS


class _Traced(nn.Module):
    """Gives the tops of every step, so that each can be found in the graph and named."""

    def __init__(self, inputs: Sequence[int], steps: Sequence[Step]) -> None:
        super().__init__()
        self.inputs, self.steps = inputs, steps

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for _, node in self.steps:
            tops = node.operation(*(values[value] for value in node.bottoms))
            values.update(zip(node.tops, as_tuple(tops), strict=True))
        return [values[value] for _, node in self.steps for value in node.tops]


def trace(net: Net, steps: Sequence[Step], free: Collection[Axis]) -> ir.Model:
    """A model from the net's inputs to the tops of all these steps."""
    try:
        return _export(net, list(net.inputs.values()), steps, free)
    except RuntimeError as error:
        raise _blame(net, steps, free) or net.origin.error(_cause(error)) from None


def _export(
    net: Net, inputs: Sequence[int], steps: Sequence[Step], free: Collection[Axis]
) -> ir.Model:
    examples = tuple(torch.empty(net.shapes[value]) for value in inputs)
    axes = tuple({k: torch.export.Dim.AUTO for v, k in free if v == value} for value in inputs)
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _Traced(inputs, steps).eval(),
            examples,
            dynamic_shapes=(axes,) if free else None,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        optimizer.fold_constants(
            program.model, input_size_limit=MAX_BLOB_SIZE, output_size_limit=MAX_BLOB_SIZE
        )
    return program.model


def _blame(net: Net, steps: Sequence[Step], free: Collection[Axis]) -> CaffeError | None:
    """Find by halving a layer that the exporter fails on, since its own errors do not say."""
    bottoms = {value for _, node in steps for value in node.bottoms}
    inputs = sorted(bottoms - {value for _, node in steps for value in node.tops})
    try:
        _export(net, inputs, steps, free)
    except RuntimeError as error:
        if len(steps) == 1:
            return steps[0][0].error(_cause(error))
        half = len(steps) // 2
        return _blame(net, steps[:half], free) or _blame(net, steps[half:], free)
    return None


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    first_line, *_ = str(error).strip().partition("\n")
    return f"torch cannot export it to ONNX: {first_line}"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns, logs and prints about its own insides."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
