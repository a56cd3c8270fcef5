"""Ops and fillers as Python expressions."""

import dataclasses
import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.op import Op
from ...ops.shaping import concat
from ...proto.schema import FillerParameter, enum_name
from .syntax import Code, call, unless

_INFIX = {operator.add: " + ", operator.mul: " * "}
_NAMESPACES = {"nn": nn, "torch": torch, "F": F, "Tensor": Tensor}


class Calls:
    """Spells out ops, and notes in `uses` the definitions that the file will need copies of."""

    def __init__(self) -> None:
        self.uses: dict[Callable[..., Any], None] = {}

    def of(self, op: Op, *inputs: Code) -> Code:
        """A function's call on these inputs, or a module's constructor."""
        if op.kind in _INFIX:
            return Code(_INFIX[op.kind].join(inputs))
        if op.kind is concat:
            return call("torch.cat", list(inputs), **op.options)
        name = self._name(op.kind)
        if name.startswith(("torch.", "Tensor.")) and hasattr(Tensor, op.kind.__name__):
            name, inputs = f"{inputs[0]}.{op.kind.__name__}", inputs[1:]
        defaults: dict[str, object] = {}
        with suppress(ValueError):  # some of torch's functions have no signature
            defaults = {k: x.default for k, x in inspect.signature(op.kind).parameters.items()}
        stated = {
            key: self._value(value)
            for key, value in op.options.items()
            if key not in defaults or not _is_default(value, defaults[key])
        }
        return call(name, *inputs, *map(self._value, op.arguments), **stated)

    def _name(self, kind: Callable[..., Any]) -> str:
        for prefix, namespace in _NAMESPACES.items():
            if getattr(namespace, kind.__name__, None) is kind:
                return f"{prefix}.{kind.__name__}"
        self.uses[kind] = None
        return kind.__name__

    def _value(self, value: Any) -> object:
        if value is None or (isinstance(value, float) and not _is_float32(value)):
            return Code(repr(value))  # `call` would leave out the one, and shorten the other
        if callable(value):
            return Code(self._name(value))
        if dataclasses.is_dataclass(value):
            fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(value) if x.init}
            return self.of(Op(type(value), **fields))
        if hasattr(value, "_asdict"):
            return self.of(Op(type(value), **value._asdict()))
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._value, value))
        return value


def _is_float32(value: float) -> bool:
    with np.errstate(over="ignore"):
        return float(np.float32(value)) == value or value != value


def _is_default(value: object, default: object) -> bool:
    is_short = isinstance(value, float) and _is_float32(value) and unless(default, value) is None
    return is_short or value == default


def filling(filler: FillerParameter, tensor: Code) -> str:
    """An expression that fills a tensor."""
    normal = {"mean": unless(0, filler.mean), "std": filler.std}
    match filler.type:
        case "constant" if filler.value in (0, 1):
            return call("nn.init.ones_" if filler.value else "nn.init.zeros_", tensor)
        case "constant":
            return call("nn.init.constant_", tensor, filler.value)
        case "uniform":
            return call("nn.init.uniform_", tensor, filler.min, filler.max)
        case "gaussian" if filler.sparse >= 0:
            return call("sparse_normal_", tensor, filler.sparse, **normal)
        case "gaussian":
            return call("nn.init.normal_", tensor, **normal)
        case "xavier" | "msra":
            norm = unless("FAN_IN", enum_name(filler, "variance_norm"))
            return call(f"{filler.type}_", tensor, variance_norm=norm)
    return call(f"{filler.type}_", tensor)
