"""From the file to a verified net."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto

from ...data.preprocessing import KEY, Preprocessing
from ...errors import CaffeError, printable
from ...graph.memory import FLOAT_BYTES
from ...proto.binary import describe
from ...proto.schema import LayerParameter, NetParameter
from ..from_torch import CaffeModel
from ..job import Job
from ..model import Model
from ..torch_models import as_model
from ..tracing.builder import Unsupported
from ..tracing.names import name_blobs, name_layers
from ..tracing.sizes import fitted
from ..tracing.trace import Aim, Trace
from ..verify import trials, verify
from .ends import Input, cut
from .file import DAMAGE, damaged, load
from .interpreter import Interpreter
from .runtime import Failed, run_model
from .values import Budget, Invalid


@torch.inference_mode(False)  # whose tensors do not count the writes to them
@torch.no_grad()
def read_onnx(job: Job) -> tuple[Model, float]:
    """The model, cut and sized as the job says, and its difference from ONNX Runtime's outputs."""
    if job.weights or job.level or job.stages:
        raise job.refuse("an ONNX model takes no -weights, -stage or -level")
    path = Path(job.source)
    original = load(path, job.output)
    try:
        inputs = cut(original, job)
        Budget.for_tensors().spend(FLOAT_BYTES * sum(prod(x.shape) for x in inputs.values()))
        module = Interpreter(original, job.source, job.aimed_at)
        if module.restored:  # ONNX Runtime will run their operators, so these must fit too
            with suppress(Unsupported):
                _trace(Interpreter(original, job.source, None), inputs, job)
        trace = _trace(module, inputs, job)
    except Unsupported as causes:
        hint = "--inputs and --outputs can cut the model short of these nodes"
        raise CaffeError(*(f"{path}: {cause}" for cause in causes.args), hint) from None
    except Invalid as cause:
        raise CaffeError(f"{path}: {cause}") from None
    except DAMAGE as error:
        raise damaged(path, error) from None
    if free := [(i, axis) for i, x in enumerate(inputs.values()) for axis in x.free]:
        trace = fitted(trace, free)
    net, names = trace.param, (x.name for x in original.graph.output)
    net.name = original.graph.name
    outputs = name_blobs(net, trace.labels, dict(zip(trace.outputs, names, strict=True)))
    name_layers(net, outputs, job.aimed_at)
    _join_inputs(net, len(inputs))
    if not job.inputs:
        _carry_preprocessing(original, net.layer[0], job)
    model = as_model(CaffeModel(net, outputs, 0), job.source)
    job.notes.extend(_size_notes(inputs))
    return model, _difference(model, original, outputs, job)


def _trace(module: Interpreter, inputs: Mapping[str, Input], job: Job) -> Trace:
    examples = {name: torch.zeros(x.shape) for name, x in inputs.items()}
    follows = any(x.free for x in inputs.values())
    return Trace(module, examples, follows, aim=Aim(job.aimed_at, computes=False))


def _join_inputs(net: NetParameter, count: int) -> None:
    for layer in net.layer[1:count]:
        net.layer[0].top.extend(layer.top)
        net.layer[0].input_param.MergeFrom(layer.input_param)
    del net.layer[1:count]


def _carry_preprocessing(original: ModelProto, first: LayerParameter, job: Job) -> None:
    shape = tuple(first.input_param.shape[0].dim)
    for text in (x.value for x in original.metadata_props if x.key == KEY and len(shape) == 4):
        try:
            record = Preprocessing.parse(text).rescaled(json.loads(text)["crop"], shape[2:])
            cause = record.misfit(shape[1:])
        except (ValueError, TypeError, KeyError, ArithmeticError) as error:
            cause = str(error)
        if cause:
            job.notes.append(f"The preprocessing in the model's metadata is left out: {cause}")
        else:
            record.write(first)


def _size_notes(inputs: Mapping[str, Input]) -> Iterator[str]:
    for name, each in inputs.items():
        if len(each.shape) > 2 and not any(each.free):
            size = describe(each.shape[1:])
            yield f'The net is made for items of {size} in "{printable(name)}", and no other size'


def _difference(model: Model, original: ModelProto, outputs: Sequence[str], job: Job) -> float:
    (trial,) = trials(model.net(), [None])
    try:
        judged = zip(outputs, run_model(original, trial.inputs).values(), strict=True)
    except Failed as cause:
        raise CaffeError(f"{job.source}: ONNX Runtime cannot run it: {cause}") from None
    ours = {name: blob.values for name, blob in trial.expected.items()}
    expected = {k: replace(trial.expected[k], values=np.asarray(x)) for k, x in judged}
    return verify([replace(trial, expected=expected)], lambda _: ours, job.output.target)
