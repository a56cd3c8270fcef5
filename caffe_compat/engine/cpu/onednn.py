"""Products through oneDNN, which is up to twice as fast as torch's BLAS, and can keep its weights
packed."""

import math

import torch
from torch import Tensor

from ...ops.convolution import Geometry
from ...proto.binary import Shape
from ..activations import Activation, clip, leaky, relu

_NO_ACTIVATION: tuple[str, list[float], str] = "none", [], ""
# oneDNN's name for each, and how many of its constants that takes.
_EPILOGUES: dict[object, tuple[str, int]] = {
    relu: ("relu", 0),
    leaky: ("leaky_relu", 1),
    clip: ("hardtanh", 2),
}
_SAFE = 1e37  # a thirtieth of the largest float, which leaves room for rounding
_LEAST_PRODUCT = 1 << 20  # multiply-adds


def is_available() -> bool:
    vectors = torch.backends.cpu.get_cpu_capability()
    return torch.backends.mkldnn.is_available() and vectors in ("AVX2", "AVX512")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """torch's BLAS is quicker to start, and better where one of the factors is a vector."""
    sizes = *a.shape, b.shape[1]
    if min(sizes) == 1 or math.prod(sizes) < _LEAST_PRODUCT:
        return torch.mm(a, b)
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, *_NO_ACTIVATION)


class PackedLinear:
    """`weight` has its outputs first."""

    def __init__(self, weight: Tensor, bias: Tensor | None, batch: int) -> None:
        self._weight, self._bias = weight.contiguous(), bias
        if batch > 1:  # one item reads each weight once, so a second copy would gain nothing
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, batch)

    def multiply(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, *_NO_ACTIVATION)


class PackedConvolution:
    """A convolution for bottoms of one shape, with a sum and an activation as its epilogue.

    oneDNN's activations turn NaN into a number, which would hide divergence. So each top carries
    a ceiling on the size of its values, and the activation is in the epilogue only where the
    ceilings show that nothing can overflow. Where they do not, a blob is measured.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
        bottom: Shape,
        activation: Activation | None,
    ) -> None:
        ops, (stride, pad, dilation, *_, group) = torch.ops.mkldnn, geometry
        packed = ops._reorder_convolution_weight(weight, pad, stride, dilation, group, bottom)
        self._operands = packed, bias, pad, stride, dilation, group
        self._alone = ops._convolution_pointwise.default._op
        self._with_sum = ops._convolution_pointwise.binary._op
        self._activation, self._epilogue = activation, _NO_ACTIVATION
        self._is_new = True
        self._gain = _largest(weight) * weight[0].numel()
        self._shift = 0 if bias is None else _largest(bias)
        self._widens = len(weight) > bottom[1] * math.prod(stride)  # the top is the larger blob
        if activation:
            name, count = _EPILOGUES[activation.value]
            self._epilogue = name, list(activation.constants[:count]), ""

    @staticmethod
    def holds(activation: Activation | None, with_sum: bool) -> bool:
        return activation is None or activation.value in ([relu] if with_sum else _EPILOGUES)

    def convolve(self, x: Tensor, residual: Tensor | None) -> Tensor:
        activation = self._activation
        # The first call measures, so that the engine's check, which makes one, tries the epilogue.
        size_of, self._is_new = _largest if self._is_new else _ceiling, False
        rest = self._shift if residual is None else self._shift + size_of(residual)
        ceiling = size_of(x) * self._gain + rest
        if activation and self._widens and not ceiling < _SAFE and rest < _SAFE:
            ceiling = _largest(x) * self._gain + rest
        is_safe = bool(activation) and ceiling < _SAFE
        if residual is None:
            y = self._alone(x, *self._operands, *(self._epilogue if is_safe else _NO_ACTIVATION))
        else:
            name = "relu" if is_safe else None
            y = self._with_sum(x, residual, *self._operands, "add", None, name, [], None)
        if activation and not is_safe:
            constants = activation.constants
            y = activation.in_place(y) if activation.in_place else activation.value(y, *constants)
            ceiling = _largest(y)
        elif activation and activation.value is clip:
            ceiling = max(map(abs, activation.constants))
        elif activation:
            ceiling *= max(abs(activation.constants[0]), 1)
        vars(y)["ceiling"] = ceiling
        return y


def _ceiling(x: Tensor) -> float:
    return getattr(x, "ceiling", math.inf)


def _largest(x: Tensor) -> float:
    """Its largest magnitude, or NaN."""
    low, high = torch.aminmax(x if x.is_contiguous() else x.movedim(1, -1))
    return max(-low.item(), high.item())
