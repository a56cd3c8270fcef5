"""A net's layers through torch's ONNX exporter."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence

import torch
from onnxscript import ir, optimizer
from torch import Tensor, nn
from torch.fx import config as fx_config

from ...errors import CaffeError
from ...graph.executor import execute
from ...graph.graph import Graph, Node
from ...graph.net import Net
from ...layers.base import MAX_BLOB_SIZE
from .sizes import Sizes, free_sizes, mentions_sizes
from .translations import OPSET, TRANSLATIONS


class _Traced(nn.Module):
    """Gives the tops of every step, so that each can be found in the graph and named."""

    def __init__(self, graph: Graph, inputs: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.inputs = graph, inputs
        # The exporter would store a parameter that the module does not own once for each use.
        self.learning = nn.ModuleList(x.layer for x in graph.nodes if list(x.layer.parameters()))

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = execute(self.graph, dict(zip(self.inputs, inputs, strict=True)), keep=True)
        return [values[value] for node in self.graph.nodes for value in node.tops]


def trace(net: Net, steps: Sequence[Node]) -> tuple[ir.Model, Sizes]:
    """A model from the net's inputs to the tops of all these steps, and the sizes that it takes."""
    sizes, declared = free_sizes(net, steps), Sizes(net.shapes)
    if not any(map(mentions_sizes, steps)):  # symbols for sizes would take up to thrice as long
        return _trace(net, steps, declared), sizes
    model = _trace(net, steps, sizes)
    shapes = {value: tensor.shape for value, tensor in tensors_of(model.graph, net, steps).items()}
    if any((shape := shapes.get(v)) and shape.is_static(axis) for v, axis in sizes.free):
        return _trace(net, steps, declared), declared  # a user's layer has fixed a free size
    return model, sizes


def tensors_of(graph: ir.Graph, net: Net, steps: Sequence[Node]) -> dict[int, ir.Value]:
    """The tensor of each of the net's values in a traced graph."""
    values = [*net.inputs.values(), *(value for node in steps for value in node.tops)]
    return dict(zip(values, [*graph.inputs, *graph.outputs], strict=True))


def _trace(net: Net, steps: Sequence[Node], sizes: Sizes) -> ir.Model:
    try:
        return _export(net.changed(steps), list(net.inputs.values()), sizes)
    except RuntimeError as error:
        raise _blame(net, steps, sizes) or net.origin.error(_cause(error)) from None


def _export(graph: Graph, inputs: Sequence[int], sizes: Sizes) -> ir.Model:
    examples = tuple(torch.empty(sizes.shapes[value]) for value in inputs)
    axes = tuple({k: torch.export.Dim.AUTO for v, k in sizes.free if v == x} for x in inputs)
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _Traced(graph, inputs).eval(),
            (examples,),
            dynamic_shapes=(axes,) if sizes.free else None,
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


def _blame(net: Net, steps: Sequence[Node], sizes: Sizes) -> CaffeError | None:
    """Find by halving a layer that the exporter fails on, since its own errors do not say."""
    bottoms = {value for node in steps for value in node.bottoms}
    inputs = sorted(bottoms - {value for node in steps for value in node.tops})
    try:
        _export(net.changed(steps), inputs, sizes)
    except RuntimeError as error:
        if len(steps) == 1:
            return steps[0].layer.error(_cause(error))
        half = len(steps) // 2
        return _blame(net, steps[:half], sizes) or _blame(net, steps[half:], sizes)
    return None


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    first_line, *_ = str(error).strip().partition("\n")
    return f"torch cannot export it to ONNX: {first_line}"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns, logs and prints about its insides, and slowly notes each node's stack."""
    level = logging.root.manager.disable
    no_stacks = getattr(fx_config, "do_not_emit_stack_traces", False)  # not in every release
    logging.disable()
    fx_config.do_not_emit_stack_traces = True
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
        fx_config.do_not_emit_stack_traces = no_stacks
