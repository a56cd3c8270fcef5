"""The route from one file to another. Each imports only what it needs, as torch takes seconds."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ..files import Output, StrPath, make_folder
from ..proto.comments import write_definition
from ..proto.definitions import NetDefinition, SolverDefinition, read_definition
from ..proto.forks import choosing
from .formats import Kind, source_kind, target_kind
from .job import Job, blob_names
from .target import Target


@dataclass(frozen=True)
class Conversion:
    files: list[Path]  # the target, and any written beside it
    difference: float | None  # as a share of the largest value; None if nothing was run
    notes: list[str]  # what was dropped or assumed


def convert(
    source: StrPath,
    target: StrPath,
    weights: StrPath | None = None,
    *,
    deploy: bool = False,
    fold_batchnorm: bool = False,
    fold_preprocessing: bool = False,
    preprocessing: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    level: int = 0,
    stages: Sequence[str] = (),
    fork: str | Sequence[str] | None = None,
    runtime: str | None = None,
    allow: str | Sequence[str] = (),
) -> Conversion:
    """Convert a net, solver, log, weights or mean, or "torchvision:NAME", by the files' extensions.

    `input_shapes` is by blob name, with "" for the first input. `inputs` and `outputs` name the
    blobs at which to cut the net. `runtime` is the command's --target. Unless the result agrees
    with the source, this raises CaffeError and writes nothing.
    """
    shapes = {name: tuple(shape) for name, shape in (input_shapes or {}).items()}
    output = Output(target, *filter(None, (source, weights)))
    job = Job(str(source), output, weights, deploy, fold_batchnorm, shapes, level, stages)
    job = replace(job, inputs=blob_names(inputs), outputs=blob_names(outputs))
    if fold_preprocessing or preprocessing:  # only a deploy net has a record
        job = replace(job, deploy=True, fold_preprocessing=fold_preprocessing)
        job = replace(job, preprocessing=preprocessing or {})
    kind = target_kind(output.target)
    if runtime or allow:
        job = replace(job, target=Target.of(runtime or "caffe", allow))
        if kind is Kind.EXPORT:
            raise job.refuse("--target and --allow say who loads a net in Caffe's formats")
    kinds = source_kind(job.source, kind), kind
    make_folder(output.target.parent)
    with choosing(fork, [weights] if weights else []), output.staged() as path:
        difference = _route(job, *kinds, path)
        if path.suffix.lower() == ".py":  # users' layers are inputs too
            output.spare(*_imported_files())
    return Conversion(output.files, difference, job.notes)


def _route(job: Job, source: Kind, target: Kind, path: Path) -> float | None:
    if Kind.MEAN in (source, target):
        if source is not target or not job.is_plain:
            raise job.refuse("a mean goes between .binaryproto and .npy, and takes no options")
        from .means import convert_mean

        return convert_mean(Path(job.source), path)
    if source is Kind.LOG:
        from .from_log import convert_log

        return convert_log(job, path)
    if source is target is Kind.WEIGHTS and job.is_plain:
        from ..proto.weights.files import read_weights
        from .weights import save_weights

        return save_weights(path, read_weights(job.source), job.notes)
    as_written = target is Kind.TEXT and job.is_plain
    definition = read_definition(job.source, as_written, job.cuts) if source is Kind.TEXT else None
    if isinstance(definition, SolverDefinition):
        _spare_nets(job, definition)
    if definition and as_written:
        _bring_means(job, definition, path)
        write_definition(path, definition, job.notes)
        return None
    if isinstance(definition, SolverDefinition):
        from .solvers import convert_solver

        return convert_solver(job, definition, path)
    from .nets import convert_net

    return convert_net(job, definition, path)


def _bring_means(job: Job, definition: NetDefinition | SolverDefinition, path: Path) -> None:
    layers = definition.layers if isinstance(definition, NetDefinition) else []
    if any("mean_file" in layer.param.python_param.param_str for layer in layers):
        from .carry import place_mean_images

        place_mean_images(layers, job.output.target, path)


def _spare_nets(job: Job, solver: SolverDefinition) -> None:
    param = solver.param
    names = [param.net, param.train_net, *param.test_net, *(x for _, x in solver.named_weights())]
    job.output.spare(*filter(None, map(solver.origin.locate, names)))


def _imported_files() -> list[str]:
    modules = (vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType)
    return [module["__file__"] for module in modules if module.get("__file__")]
