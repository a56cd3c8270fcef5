"""A PyTorch module as a net and weights that Caffe 1.0 loads."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import CaffeError
from ..files import Output, StrPath
from ..graph.net import Net
from ..proto.definitions import NetDefinition
from ..proto.origin import Origin, Source
from ..proto.schema import TEST, Message, NetState
from ..proto.text import write_text
from ..rng.stream import RandomStream
from .tracing.builder import Unsupported
from .tracing.tracer import Tracer, tensors_in
from .verify import TOLERANCE

_LARGEST_INLINE = 1024


@dataclass(frozen=True)
class CaffeModel:
    param: Message  # a NetParameter whose layers hold their blobs
    outputs: list[str]  # the blob of each tensor that the module returns, in order
    difference: float  # the largest between these and the module's, as a share of a blob's largest

    @property
    def definition(self) -> Message:
        """The net without its blobs, except small constants that it needs to train from scratch."""
        net = copy.deepcopy(self.param)
        for layer in net.layer:
            fixed = layer.param and not layer.param[0].lr_mult
            filled = layer.convolution_param.HasField("weight_filler")
            if not fixed or filled or len(layer.blobs[0].data) > _LARGEST_INLINE:
                layer.ClearField("blobs")
        return net

    def save(self, prototxt: StrPath | None, caffemodel: StrPath | None) -> None:
        net_file, weights_file = (Output(path) if path else None for path in (prototxt, caffemodel))
        if prototxt and caffemodel and Path(prototxt).resolve() == Path(caffemodel).resolve():
            raise CaffeError(f"{prototxt} cannot be both the net and its weights")
        with ExitStack() as stack:
            if net_file:
                write_text(stack.enter_context(net_file.staged()), self.definition)
            if weights_file:
                weights_file.write([self.param.SerializeToString()])


@torch.inference_mode(False)  # whose tensors do not count the writes to them
@torch.no_grad()
def from_torch(module: nn.Module, example: Tensor | Sequence[Tensor]) -> CaffeModel:
    """Convert what the module computes in eval mode, on inputs shaped like the example.

    Layers take the names of the submodules, and a BatchNorm's Scale that name with "_scale". The
    result is run on the example and on a random input, and must agree with the module on both.
    """
    kind, examples = type(module).__name__, tensors_in(example)
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise CaffeError(f"from_torch takes an nn.Module that is written in Python, not a {kind}")
    if not examples:
        raise CaffeError("from_torch's example must be a tensor, or a tuple of them")
    module, examples = _plain_copy(module), [x.cpu().float().contiguous() for x in examples]
    generator = torch.Generator().manual_seed(0)
    trials = examples, [torch.randn(x.shape, generator=generator) for x in examples]
    try:
        expected = [tensors_in(module(*(x.clone() for x in inputs))) for inputs in trials]
    except (RuntimeError, TypeError, ValueError) as error:
        raise CaffeError(f"{kind} cannot run on the example: {error}") from error
    tracer, names = Tracer(module), _input_names(module, len(examples))
    try:
        tops = tracer.run({name: x.clone() for name, x in zip(names, examples, strict=True)})
    except Unsupported as cause:
        raise CaffeError(f"{kind}: {cause}") from None
    param, outputs = tracer.net.finish(kind, tops)
    net = Net(NetDefinition(param, Origin(Source(kind))), NetState(phase=TEST), RandomStream(0))
    net.initialize()
    differences = []
    for inputs, theirs in zip(trials, expected, strict=True):
        values = net.evaluate(dict(zip(net.inputs.values(), inputs, strict=True)))
        for name, tensor in zip(outputs, theirs, strict=True):
            differences.append(_difference(values[net.outputs[name]], tensor, f'{kind}: "{name}"'))
    return CaffeModel(param, outputs, max(differences))


def _plain_copy(module: nn.Module) -> nn.Module:
    # weight_norm and pruning keep computed weights, which deepcopy refuses.
    kept = (x for part in module.modules() for x in tensors_in(list(vars(part).values())))
    computed = {id(x): x.detach().clone() for x in kept if not x.is_leaf}
    twin: Any = copy.deepcopy(module, computed).cpu().float().eval()
    return twin.to(memory_format=torch.contiguous_format)


def _input_names(module: nn.Module, count: int) -> list[str]:
    names = list(inspect.signature(module.forward).parameters)
    if count == 1:
        return ["data"]
    return names[:count] if len(names) >= count else [f"data{i}" for i in range(count)]


def _difference(ours: Tensor, theirs: Tensor, what: str) -> float:
    if ours.shape != theirs.shape:
        raise CaffeError(f"{what} has another shape in the converted net")
    # A random input may lie outside what the module can take the root or logarithm of.
    defined = theirs.isfinite()
    error, largest = (x.where(defined, 0).abs().max().item() for x in (ours - theirs, theirs))
    difference = error / (largest or 1)
    if not difference <= TOLERANCE:
        raise CaffeError(f"{what} differs by {difference:g} of its largest value once converted")
    return difference
