"""CTPN's layers."""

import math

import torch

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...layers.window import positive
from ...ops.shaping import permute
from ...proto.binary import Shape, describe
from .ops import WholeSequenceLSTM


@register_layer("Lstm")
class Lstm(Layer):
    """From (T, N, ...) to (T, N, num_output). Unlike Caffe's LSTM, it keeps no state.

    Items are apart, as on the fork's GPU. Its CPU code gives every item the first one's h.
    """

    honours = ("lstm_param",)

    def setup(self, *shapes: Shape) -> None:
        options, self.inputs = self.param.lstm_param, math.prod(shapes[0][2:])
        if len(shapes[0]) < 3 or options.batch_size not in (1, shapes[0][1]):
            cause = f"its bottom, {describe(shapes[0])}, is not steps x batch x inputs"
            raise self.error(f"{cause}; junhyukoh/caffe-lstm's form of Lstm is not supported")
        self.width = positive(self, "lstm_param")
        self.add_blob("weight", (4 * self.width, self.inputs), options.weight_filler)
        self.add_blob("hidden_weight", (4 * self.width, self.width), options.weight_filler)
        self.add_blob("bias", (4 * self.width,), options.bias_filler)

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) < 3 or math.prod(shapes[0][2:]) != self.inputs:
            given = describe(shapes[0])
            raise self.error(f"its bottom is {given}, but its weights take {self.inputs} inputs")

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [(*shapes[0][:2], self.width)]

    def op(self) -> Op:
        clip = self.param.lstm_param.clipping_threshold
        return Op(WholeSequenceLSTM, self.inputs, self.width, clip=clip)


@register_layer("Transpose")
class Transpose(Layer):
    """The top's axes are the bottom's, in the order of `dim`."""

    honours = ("transpose_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        if sorted(self.param.transpose_param.dim) != list(range(len(shapes[0]))):
            cause = f"dim must name each axis of {describe(shapes[0])} once"
            raise self.error(cause, "transpose_param")

    def op(self) -> Op:
        return Op(permute, list(self.param.transpose_param.dim))


@register_layer("Reverse")
class Reverse(Layer):
    honours = ("reverse_param",)

    def setup(self, *shapes: Shape) -> None:
        self.reversed = self.axis(self.param.reverse_param.axis, shapes[0])

    def op(self) -> Op:
        return Op(torch.flip, [self.reversed])
