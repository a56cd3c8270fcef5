"""Users' own layers: an ordinary nn.Module, with options from its constructor's signature."""

import copy
import inspect
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from ..proto.binary import Shape
from ..proto.extensions import add_layer_options, arguments_from, arguments_of
from ..rng.stream import RandomStream
from . import base
from .base import MANY, Layer, as_tuple
from .op import Op
from .replay import can_replay

_M = TypeVar("_M", bound=type[nn.Module])


def register_layer(name: str) -> Callable[[_M], _M]:
    """Class decorator: make an nn.Module available as `type: "name"`.

    Each argument of its constructor becomes a field of `<name>_param`, except that one called
    `shapes` is given the bottoms' shapes. Its parameters, then its buffers, are the layer's blobs.
    """

    def register(module: _M) -> _M:
        if issubclass(module, Layer):
            base.register_layer(name)(module)
            return module
        field = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower() + "_param"
        own = module.__init__ is not nn.Module.__init__
        takes_shapes = own and "shapes" in inspect.signature(module).parameters
        arguments = arguments_of(module, but="shapes") if own else {}
        facts = {"module_type": module, "arguments": arguments, "field": field}
        adapter = type(name, (Custom,), facts | {"takes_shapes": takes_shapes})
        base.register_layer(name)(adapter)
        adapter.extension = add_layer_options(field, arguments) if arguments else None  # type: ignore[attr-defined]
        return module

    return register


class Custom(Layer):
    bottoms = tops = (0, MANY)
    caffe_runs_in_place = has_modes = True
    has_fillers = False
    module_type: ClassVar[type[nn.Module]]
    arguments: ClassVar[dict[str, inspect.Parameter]]
    takes_shapes: ClassVar[bool]
    field: ClassVar[str]
    extension: ClassVar[Any]

    def setup(self, *shapes: Shape) -> None:
        self.shapes, options = shapes, {"shapes": list(shapes)} if self.takes_shapes else {}
        try:
            if self.extension:
                written = self.param.Extensions[self.extension]
                options |= arguments_from(written, self.arguments, self.field)
        except LookupError as missing:
            raise self.error(str(missing), self.field) from None
        self._op = Op(self.module_type, **options)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.context.noise.stream.seed + self.context.index)
            module = self._op.made = self.module_type(**copy.deepcopy(options))
        self._tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        for i, tensor in enumerate(self._tensors.values()):
            self.add_blob(f"blob{i}", tensor.shape, learned=isinstance(tensor, nn.Parameter))
            if not isinstance(tensor, nn.Parameter):
                while len(self.param.param) <= i:
                    self.param.param.add()
                self.param.param[i].lr_mult = 0

    def op(self) -> Op:
        return self._op

    def op_tensors(self) -> dict[str, Tensor]:
        return dict(zip(self._tensors, self.blobs, strict=True))

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> None:
        return None

    @cached_property
    def replayable(self) -> bool:  # type: ignore[override]
        stated = getattr(self._op.made, "replayable", None)
        module = self._op.module().train(self.training)
        return can_replay(module, self.shapes) if stated is None else bool(stated)

    @torch.no_grad()
    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        tops = as_tuple(self._op.module()(*map(torch.zeros, shapes)))
        if len(tops) != len(self.param.top):
            raise self.error(f"it gives {len(tops)} top(s), not {len(self.param.top)}", "top")
        return [tuple(top.shape) for top in tops]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream, filled)
        if not self.param.blobs:
            for blob, tensor in zip(self.storage, self._tensors.values(), strict=True):
                blob.data.copy_(tensor.detach())

    def forward(self, *bottoms: Tensor) -> Any:
        assert self._op.made is not None
        module = self._op.made.train(self.training)
        return torch.func.functional_call(module, self.op_tensors(), bottoms)
