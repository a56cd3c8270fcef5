"""Looking at a net from Python."""

from collections.abc import Sequence

from ..files import StrPath
from ..glog import log
from ..graph.outline import InputShapes
from ..proto.caffe_pb2 import Phase
from ..views.subject import read_subject
from ..views.summary import Summary, summarize
from ..views.tables import summary_table


class Table(Summary):
    def __repr__(self) -> str:
        return summary_table(self).rstrip()


def summary(
    path: StrPath,
    phase: int | None = None,
    *,
    level: int | None = None,
    stages: Sequence[str] = (),
    input_shapes: InputShapes | None = None,
    run_python: bool = False,
) -> Table:
    """The `summary` command, for a net or a solver. The result shows as its table."""
    phase_name = None if phase is None else Phase.Name(phase)
    found = summarize(read_subject(path, phase_name, level, stages, run_python), input_shapes)
    for assumption in found.assumptions:
        log.warning(assumption)
    return Table(**vars(found))
