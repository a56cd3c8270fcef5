"""Python layers, with Caffe's protocol of NumPy blobs."""

import sys
from enum import IntEnum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..alias import answer_to_caffe
from ..glog import log
from ..proto.binary import Shape
from ..python2 import python2_hint
from ..rng.stream import RandomStream
from .base import MANY, Layer, register_layer
from .blob import Blob, BlobVec, BoolVec, RawBlobVec


class _Phase(IntEnum):
    TRAIN, TEST = 0, 1

    def __str__(self) -> str:
        return self.name


class PythonLayer:
    """pycaffe's `caffe.Layer`, from which users' Python layers derive."""

    type = "Python"
    param_str: str
    phase: int
    blobs: BlobVec

    def __init__(self, *_: object) -> None:
        pass

    @cached_property
    def param_str_(self) -> str:
        """A layer that reads this is for Fast R-CNN's fork, where `str(phase)` is also a name."""
        self.phase = _Phase(self.phase)
        return self.param_str

    def setup(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        pass

    def reshape(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        pass


@register_layer("Python")
class Python(Layer):
    """Runs `layer` of `module`, found on Python's path, in the working directory, or by the net.

    Its blobs last from pass to pass, as in Caffe: code may write a diff in `forward`, or leave it.
    """

    bottoms = tops = (0, MANY)
    caffe_runs_in_place = shapes_vary = True
    follows_loss_scale = False

    def setup(self, *shapes: Shape) -> None:
        self.replayable = False
        # If set, `forward` adds a zero to it, through which autograd reaches a layer under no loss.
        self.zeros: list[Tensor] | None = None
        self.code = code = self._user_class()(self.param)
        code.param_str, code.phase = self.param.python_param.param_str, self.param.phase
        code.blobs = BlobVec()
        self.inputs = RawBlobVec(Blob(*shape) for shape in shapes)
        in_place = dict(zip(self.param.bottom, self.inputs, strict=True))
        self.results = RawBlobVec(in_place.get(name) or Blob(1) for name in self.param.top)
        # The bottoms that other layers read too, until it has been seen to write to them.
        self._shared = {i for i, name in enumerate(self.param.bottom) if "_split_" in name}
        code.setup(self.inputs, self.results)
        for i, blob in enumerate(code.blobs):
            self.add_blob(f"blob{i}", blob.shape)

    def _user_class(self) -> Any:
        options = self.param.python_param
        answer_to_caffe()
        for folder in Path.cwd(), Path(self.definition.origin.source.name).resolve().parent:
            if str(folder) not in sys.path:
                sys.path.append(str(folder))
        try:
            module = import_module(options.module)
        except (ImportError, SyntaxError, ValueError) as error:
            if isinstance(error, ValueError) and options.module:
                raise  # by the module's own code
            cause = f'cannot import "{options.module}": {error}. {python2_hint(error)}'
            raise self.error(cause.removesuffix(". "), "python_param", "module") from error
        if not hasattr(module, options.layer):
            raise self.error(
                f'"{options.module}" has no "{options.layer}"', "python_param", "layer"
            )
        return getattr(module, options.layer)

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        for blob, shape in zip(self.inputs, shapes, strict=True):
            blob.reshape(*shape)
        self.code.reshape(self.inputs, self.results)
        return [blob.shape for blob in self.results]

    def initialize(self, stream: RandomStream, filled: bool = True) -> None:
        super().initialize(stream, filled)
        self.register_buffer("place", torch.empty(0), persistent=False)  # marks the net's device
        if not self.param.blobs:
            self.keep_blobs()

    def keep_blobs(self) -> None:
        for blob, array in zip(self.storage, self.code.blobs, strict=True):
            blob.data.copy_(torch.from_numpy(array.data).view(blob.shape))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.get_buffer("place").device)

    def top(self, index: int) -> Tensor:
        return self.tensor(self.results[index].data)

    def assign(self, index: int, values: Tensor) -> None:
        """Write a top, which the user's `forward` may leave as it is."""
        _load(self.results[index], values)

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():  # autograd does the adding up
            for blob in self.code.blobs:
                blob.diff.fill(0)
        *tops, zero = _Call.apply(self, *bottoms, *self.blobs)
        if self.zeros is not None and zero.requires_grad:
            self.zeros.append(zero)
        for i in sorted(self._shared):
            given = bottoms[i].detach().float().cpu().numpy()
            if not np.array_equal(self.inputs[i].data, given, equal_nan=True):
                self._shared.remove(i)
                cause = f"it writes to bottom {i}, and only in Caffe would other layers see that"
                log.warning(self.definition.describe(cause, "bottom"))
        return tuple(tops)


def _load(blob: Blob, tensor: Tensor) -> None:
    blob.reshape(*tensor.shape)
    torch.from_numpy(blob.data).copy_(tensor.detach())


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Python, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.layer = layer
        for blob, tensor in zip([*layer.inputs, *layer.code.blobs], tensors, strict=True):
            _load(blob, tensor)
        layer.code.reshape(layer.inputs, layer.results)
        for blob, weight in zip(layer.results, layer.param.loss_weight, strict=False):
            blob.diff.fill(weight)
        layer.code.forward(layer.inputs, layer.results)
        layer.keep_blobs()  # the code may keep a state in them
        return *(layer.tensor(blob.data) for blob in layer.results), layer.tensor(
            np.zeros((), np.float32)
        )

    @staticmethod
    def backward(ctx: Any, *diffs: Tensor) -> tuple[Tensor | None, ...]:
        layer, wanted = ctx.layer, ctx.needs_input_grad[1:]
        blobs = [*layer.inputs, *layer.code.blobs]
        for blob, diff in zip(layer.results, diffs[:-1], strict=True):
            torch.from_numpy(blob.diff).copy_(diff)
        layer.code.backward(layer.results, BoolVec(wanted[: len(layer.inputs)]), layer.inputs)
        layer.keep_blobs()
        return None, *(
            layer.tensor(b.diff) if on else None for b, on in zip(blobs, wanted, strict=True)
        )
