"""Converting a net: read it, deploy and fold it, write it, and run both ends."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..data.overrides import Overrides
from ..errors import CaffeError
from ..glog import log
from ..graph.exposed import fixed_axes, return_silenced
from ..graph.net import Net
from ..graph.weights import net_weights
from ..layers.normalization import BatchNorm
from ..proto.comments import write_definition
from ..proto.definitions import LayerDefinition, NetDefinition, read_net
from ..proto.schema import TEST, TRAIN
from ..proto.weights.files import read_weights
from .carry import doubt_weights, override_record, place_mean_images
from .cut import cut_model, offer_to_cut
from .deploy import deploy
from .fold import fold_batchnorm
from .fold_preprocessing import fold_preprocessing
from .formats import CLASSIFIERS, Kind, is_foreign, is_onnx, target_kind
from .job import Job
from .model import Model, is_data_layer, values
from .recover import as_written, drop_unknown_fields, stored_model
from .respell import respell
from .samples import scramble
from .verify import Run, blobs_of, trials, verify
from .weights import save_weights


def convert_net(job: Job, definition: NetDefinition | None, path: Path) -> float | None:
    """`definition` is the source's, if that is text."""
    with _quiet():
        source, model, earlier = _read(job, definition)
        if is_onnx(job.source):  # it was cut and sized before it became a net
            job = replace(job, input_shapes={}, inputs=(), outputs=())
        kind = target_kind(path)
        if kind is Kind.EXPORT and not job.cuts:
            offer_to_cut(model)
        if job.cuts:
            source = model = cut_model(model, job)
        elif job.deploy or job.input_shapes or (kind is Kind.EXPORT and _reads_data(model)):
            source = model = deploy(model, job.input_shapes, job.notes)
        drop_unknown_fields(model, job.notes)
        doubt_weights(model)
        if job.preprocessing:
            override_record(model, Overrides(**job.preprocessing), job.notes)
        if job.folds:
            _require_weights(job, model)
        if job.fold_preprocessing:
            model, folding = fold_preprocessing(model, job.notes)
            source, earlier = model, max(earlier, folding)
        if job.fold_batchnorm:
            model = fold_batchnorm(model, job.notes)
        if job.target:
            model = respell(model, job.target, job.notes)
        write = _export if kind is Kind.EXPORT else _write
        difference = write(job, source, model, path)
        return difference if difference is None else max(difference, earlier)


def _read(job: Job, definition: NetDefinition | None) -> tuple[Model, Model, float]:
    """The model as the source has it, the same as we would write it, and their difference."""
    if is_foreign(job.source):
        model, difference = _lowered(job)
        return model, model, difference
    weights = read_weights(job.weights) if job.weights else None
    if definition:
        job.choose_rules(definition.param.state)
        model = Model(definition, weights)
        return model, model, 0
    source = stored_model(read_weights(job.source), weights)
    return source, source.with_layers(as_written(source.definition.layers)), 0


def _lowered(job: Job) -> tuple[Model, float]:
    if job.source.startswith(CLASSIFIERS):
        from .torch_models import read_classifier as read
    elif is_onnx(job.source):
        from .from_onnx import read_onnx as read
    else:
        from .from_pt2 import read_pt2 as read
    return read(job)


def _reads_data(model: Model) -> bool:
    layers = [layer.param for layer in model.layers()]
    return any(map(is_data_layer, layers)) or not any(x.type == "Input" for x in layers)


def _require_weights(job: Job, model: Model) -> None:
    if not model.weights and not any(layer.param.blobs for layer in model.definition.layers):
        raise job.refuse("that needs the net's weights; give them with -weights")


def _export(job: Job, source: Model, model: Model, path: Path) -> float:
    net = model.net()
    original, outputs = net if model is source else source.net(), set(net.outputs)
    for each in net, original:
        return_silenced(each)
    if not net.outputs:
        raise net.origin.error("the net has no outputs, so an export would return nothing")
    if silenced := [f'"{name}"' for name in net.outputs if name not in outputs]:
        job.notes.append(f"The net ends in Silence, so the export returns {', '.join(silenced)}")
    for (value, axis), layer in fixed_axes(net).items():
        size, name = net.shapes[value][axis], net.names[value]
        cause = f'it cuts to a fixed size, so axis {axis} of "{name}" is fixed at {size}'
        job.notes.append(str(layer.definition.describe(cause)))
    if not model.weights and net.learnables:
        job.notes.append("Without -weights, the weights are those that the net's fillers make")
    run = _exported(net, path)
    # torch's BatchNorm refuses to take the statistics of one value.
    batchwise = any(isinstance(x, BatchNorm) and not x.use_global_stats for x in net.sequence)
    batches = (4, 3) if batchwise else (1, 3)
    found = trials(original, batches)
    difference = verify(found, run, path)
    if not all(trial.is_telling for trial in found) and net.learnables:
        scramble(net)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            run = _exported(net, Path(scratch, path.name))
            difference = max(difference, verify(trials(net, batches), run, path))
    return difference


def _exported(net: Net, path: Path) -> Run:
    if path.suffix.lower() == ".onnx":
        from .onnx import write_onnx

        return write_onnx(net, path)
    from .torch_source import write_torch_source

    return write_torch_source(net, path)


def _write(job: Job, source: Model, model: Model, path: Path) -> float | None:
    """As text or as weights. A net whose weights are new needs both."""
    is_text = target_kind(path) is Kind.TEXT
    if job.cuts and model.weights:  # only those of the layers that stay
        own = net_weights(model.net(), values)
        model = Model(model.definition, own if own.holders() else None)
    if model.weights and (job.folds or is_foreign(job.source) or job.cuts):
        weights = path.with_suffix(".caffemodel") if is_text else path
        save_weights(weights, model.weights, job.notes)
        model = Model(model.definition, read_weights(weights))
        return _write_net(job, source, model, path if is_text else path.with_suffix(".prototxt"))
    if is_text:
        return _write_net(job, source, model, path)
    _require_weights(job, model)
    trains = any(is_data_layer(layer.param) for layer in model.layers(TRAIN))
    return save_weights(path, net_weights(model.net(TRAIN if trains else TEST), values), job.notes)


def _write_net(job: Job, source: Model, model: Model, path: Path) -> float | None:
    place_mean_images(model.definition.layers, job.output.target, path)
    write_definition(path, model.definition, job.notes)
    only_rewritten = not (job.deploy or job.fold_batchnorm or job.input_shapes or job.cuts)
    if only_rewritten and any(layer.param.type == "Python" for layer in source.definition.layers):
        job.notes.append("The net was not run, since that would run the code of its Python layers")
        return None
    written = read_net(path)
    # What the net names is found beside its source, not where it is staged.
    origins = (layer.origin for layer in model.definition.layers)
    written.layers = list(map(LayerDefinition, written.param.layer, origins))
    try:
        found = trials(_runnable(source, {}), [1], every_blob=True)
    except CaffeError as obstacle:
        if not job.is_plain:
            raise
        job.notes.append(f"The net was recovered, but could not be run:\n{obstacle}")
        return None
    shapes = {name: array.shape for name, array in found[0].inputs.items()}
    result = _runnable(Model(written, model.weights), shapes)
    return verify(found, partial(blobs_of, result), path, every_blob=True)


def _runnable(model: Model, shapes: dict[str, tuple[int, ...]]) -> Net:
    """With Inputs for any data layers, and random weights if it has none. It writes no file."""
    if any(x.param.type == "HDF5Output" for x in model.layers()):
        model = model.with_layers(x for x in model.layers() if x.param.type != "HDF5Output")
    model = deploy(model, shapes, [], may_guess=True) if _reads_data(model) else model
    return model.net(fills=False)


@contextmanager
def _quiet() -> Iterator[None]:
    """A conversion loads the same weights several times; let each warning through once."""
    seen = set()

    def is_news(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in seen
        seen.add(record.getMessage())
        return new and record.levelno >= logging.WARNING

    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)
