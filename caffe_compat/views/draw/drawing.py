"""A net's drawing, with all the shapes that can be had."""

from collections.abc import Callable

from ...errors import Diagnostic
from ...graph.outline import InputShapes, partial_outline
from ..subject import Subject
from .diagram import Diagram, make_diagram
from .render import render


def draw_net(
    subject: Subject,
    format: str,
    rankdir: str = "TB",
    input_shapes: InputShapes | None = None,
    warn: Callable[[list[Diagnostic]], None] = lambda warnings: None,
) -> bytes:
    """The drawing in one of `render.FORMATS`. `rankdir` is TB, LR, BT or RL."""
    diagram, warnings = diagram_of(subject, input_shapes)
    warn(warnings)
    return render(diagram, format, rankdir)


def diagram_of(
    subject: Subject, input_shapes: InputShapes | None = None
) -> tuple[Diagram, list[Diagnostic]]:
    """The diagram, and warnings: the faults that hide shapes, and what was assumed of the data."""
    net = partial_outline(subject.definition, subject.state, input_shapes, subject.runs_python)
    known = {value: shape for value, shape in enumerate(net.shapes) if value not in net.unknown}
    shapes = [list(map(known.get, node.tops)) for node in subject.nodes(net)]
    return make_diagram(net.name, subject.layers(), shapes), net.faults + net.assumptions
