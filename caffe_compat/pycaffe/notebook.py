"""Looking at a net or a run from Python, and from a notebook above all."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from ..errors import CaffeError, printable
from ..files import StrPath
from ..glog import log
from ..graph.graph import Graph
from ..graph.outline import InputShapes
from ..graph.wiring import unsplit
from ..proto.binary import describe
from ..proto.caffe_pb2 import Phase
from ..proto.definitions import NetDefinition
from ..proto.forks import choosing
from ..proto.origin import Origin, Source
from ..proto.schema import NetParameter, NetState
from ..solver.solver import Solver
from ..views.subject import Subject, read_subject
from ..views.summary import Summary, summarize, summarize_graph
from .store import Store

if TYPE_CHECKING:
    from .net import Net


class Table(Summary):
    def __repr__(self) -> str:
        from ..views.tables import summary_table

        return summary_table(self).rstrip()


def summary(
    path: "StrPath | Net",
    phase: int | None = None,
    *,
    level: int | None = None,
    stages: Sequence[str] = (),
    input_shapes: InputShapes | None = None,
    run_python: bool = False,
    fork: str | Sequence[str] | None = None,
) -> Table:
    """The `summary` command, for a net's or solver's file; or for a Net, as it is shaped now."""
    if hasattr(path, "_store"):
        return Table(**vars(summarize_graph(*_as_it_stands(path._store))))
    phase_name = None if phase is None else Phase.Name(phase)
    with choosing(fork):
        found = summarize(read_subject(path, phase_name, level, stages, run_python), input_shapes)
    for assumption in found.assumptions:
        log.warning(assumption)
    return Table(**vars(found))


def net_text(store: Store) -> str:
    net = store.net
    parts = [
        f"{len(net.nodes)} layers",
        f"{sum(x.tensor.numel() for x in store.weights):,} weights",
    ]
    for side, values in ("inputs", net.inputs), ("outputs", net.outputs):
        shown = [f"{name} ({describe(store.blobs[v].shape)})" for name, v in values.items()]
        parts += [f"{side} {', '.join(shown)}"] if shown else []
    return printable(f'<Net "{net.name or net.origin}": {"; ".join(parts)}>')


def net_picture(store: Store) -> str | None:
    """As SVG; or None, without Graphviz or if the net is too large for it."""
    from ..views.draw.diagram import make_diagram
    from ..views.draw.render import render

    graph, subject = _as_it_stands(store)
    shapes = [[graph.shapes[top] for top in node.tops] for node in subject.nodes(graph)]
    try:
        return render(make_diagram(graph.name, subject.layers(), shapes), "svg").decode()
    except CaffeError as error:
        log.warning(f"The net is not drawn: {error}")
        return None


def _as_it_stands(store: Store) -> tuple[Graph, Subject]:
    """The net with its present shapes, and its layers as they were written."""
    net = store.net
    layers = [param for _, param in unsplit([layer.param for layer in net.sequence])]
    for layer in layers:
        del layer.include[:], layer.exclude[:]
    definition = NetDefinition(NetParameter(name=net.name, layer=layers), Origin(Source("the net")))
    graph = net.changed(net.nodes, shapes=[blob.shape for blob in store.blobs])
    return graph, Subject(definition, NetState(phase=net.sequence[0].param.phase))


def progress(solver: Solver) -> AbstractContextManager[None]:
    """A progress bar, in a notebook. Elsewhere there is Caffe's log."""
    if "ipykernel" not in type(sys.stderr).__module__ or solver.param.debug_info:
        return nullcontext()
    from ..views.monitor.progress import notebook_bar

    return notebook_bar(solver)
