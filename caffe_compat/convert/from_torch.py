"""A PyTorch module as a net and weights that Caffe, or another target, loads."""

import copy
import inspect
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import CaffeError
from ..files import Output, StrPath
from ..proto.schema import NetParameter
from ..proto.text.files import write_text
from .job import blob_names
from .target import Target
from .tracing.builder import Unsupported
from .tracing.names import name_layers
from .tracing.sizes import fitted
from .tracing.trace import Aim, Trace
from .tracing.tracer import tensors_in

_LARGEST_INLINE = 1024


@dataclass(frozen=True)
class CaffeModel:
    param: NetParameter  # whose layers hold their blobs
    outputs: list[str]  # the blob of each tensor that the module returns, in order
    difference: float  # the largest between these and the module's, as a share of a blob's largest

    @property
    def definition(self) -> NetParameter:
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


def from_torch(
    module: nn.Module,
    example: Tensor | Sequence[Tensor],
    *,
    target: str = "caffe",
    allow: str | Iterable[str] = (),
    outputs: str | Sequence[str] = (),
) -> CaffeModel:
    """Convert what the module computes in eval mode. The net refuses sizes that it cannot follow.

    Layers take the names of the submodules, and a BatchNorm's Scale that name with "_scale". The
    result is run on the example and on a random input, and must agree with the module on both.
    `target` and `allow` say which layers it may have. `outputs` name the submodules or layers at
    which it is to end.
    """
    return lowered(module, example, Aim(Target.of(target, allow), blob_names(outputs)))


@torch.inference_mode(False)  # whose tensors do not count the writes to them
@torch.no_grad()
def lowered(
    module: nn.Module, example: Tensor | Sequence[Tensor], aim: Aim, names: Sequence[str] = ()
) -> CaffeModel:
    """`names` are for the inputs."""
    kind, examples = type(module).__name__, tensors_in(example)
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise CaffeError(f"from_torch takes an nn.Module that is written in Python, not a {kind}")
    if not examples:
        raise CaffeError("from_torch's example must be a tensor, or a tuple of them")
    module, examples = _plain_copy(module), [x.cpu().float().contiguous() for x in examples]
    generator = torch.Generator().manual_seed(0)
    trials = examples, [torch.randn(x.shape, generator=generator) for x in examples]
    kind = module._get_name()
    try:
        module(*(x.clone() for x in examples))
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise CaffeError(f"{kind} cannot run on the example: {error}") from error
    try:
        named = dict(zip(names or _input_names(module, len(examples)), examples, strict=True))
        trace = fitted(Trace(module, named, aim=aim))
    except Unsupported as causes:
        raise CaffeError(*(f"{kind}: {cause}" for cause in causes.args)) from None
    name_layers(trace.param, trace.outputs, aim.target)
    return CaffeModel(trace.param, trace.outputs, max(map(trace.difference, trials)))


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
