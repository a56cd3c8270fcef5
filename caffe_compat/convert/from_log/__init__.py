"""A training log as the solver and net that it was made with."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...proto.data_paths import data_paths
from ...proto.definitions import SolverDefinition
from ...proto.origin import Origin, Source
from ...proto.text.files import write_text
from ...proto.text.syntax.comments import Comments
from ..formats import Kind, target_kind
from ..job import Job
from .recover import Experiment, recover


def convert_log(job: Job, path: Path) -> float | None:
    experiments = recover(job.source)
    if target_kind(path) is Kind.TEXT and job.is_plain:
        for number, experiment in enumerate(experiments, 1):
            own = path.with_stem(f"{path.stem}_{number}") if number > 1 else path
            if len(experiments) > 1:
                job.notes.append(f"{own.name} is the run from line {experiment.start.solver.line}:")
            notes = [*experiment.remarks(), *_absent(experiment)]
            job.notes.extend("  " * (len(experiments) > 1) + note for note in notes)
            _write(experiment, own, job.output.target.parent)
        return None
    from ..solvers import convert_solver

    first = experiments[0]
    if len(experiments) > 1:
        job.notes.append(f"This is the first of the log's {len(experiments)} different runs")
    if path.suffix.lower() == ".py" and not (job.deploy or job.cuts):
        job.notes.extend(first.remarks())
    first.solver.net_param.CopyFrom(first.net)
    return convert_solver(job, SolverDefinition(first.solver, Origin(Source(job.source))), path)


def _write(experiment: Experiment, path: Path, folder: Path) -> None:
    """`folder` is where the files end up. Caffe looks for the net from the working directory."""
    net = path.with_stem(f"{path.stem}_net")
    write_text(net, experiment.net)
    experiment.solver.net = (folder / net.name).as_posix()
    write_text(path, experiment.solver, Comments(above=list(experiment.remarks())))


def _absent(experiment: Experiment) -> Iterator[str]:
    # Path.exists would raise for a name that is too long.
    for name in dict.fromkeys(getattr(*place) for place in data_paths(experiment.net)):
        if name and not os.path.exists(name):  # noqa: PTH110
            yield f'It read "{name}", which is not here'
    if not os.path.isdir(folder := Path(experiment.solver.snapshot_prefix + "_").parent):  # noqa: PTH112
        yield f'Its snapshots went to "{folder}", a folder that Caffe needs and that is not here'
