"""Caffe's update rules.

Each is elementwise. From the weights w, their gradient g, two slots of history h and v, the blob's
rate and weight decay, and the solver's constants, it gives the step to subtract and the new h and
v. The same source runs on tensors, is compiled into the update kernel, and is copied into scripts.
They are not torch.optim's: SGD keeps the rate inside its history, and Adam's delta is uncorrected.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, sqrt

from ..engine.update import Constants, Update
from ..errors import CaffeError
from ..proto.definitions import SolverDefinition
from ..proto.origin import suggestion
from ..proto.schema import SolverParameter


def sgd(
    w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants
) -> tuple[Tensor, Tensor, Tensor]:
    h = c.momentum * h + rate * g
    return h, h, v


def nesterov(
    w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants
) -> tuple[Tensor, Tensor, Tensor]:
    moved = c.momentum * h + rate * g
    return (1 + c.momentum) * moved - c.momentum * h, moved, v


def adagrad(
    w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants
) -> tuple[Tensor, Tensor, Tensor]:
    h = h + g * g
    return rate * (g / (sqrt(h) + c.delta)), h, v


def rmsprop(
    w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants
) -> tuple[Tensor, Tensor, Tensor]:
    h = c.rms_decay * h + (1 - c.rms_decay) * (g * g)
    return rate * (g / (sqrt(h) + c.delta)), h, v


def adadelta(
    w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants
) -> tuple[Tensor, Tensor, Tensor]:
    h = c.momentum * h + (1 - c.momentum) * (g * g)
    step = g * sqrt((v + c.delta) / (h + c.delta))
    return rate * step, h, c.momentum * v + (1 - c.momentum) * (step * step)


def adam(
    w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants
) -> tuple[Tensor, Tensor, Tensor]:
    """The rate already includes `bias_correction`."""
    h = c.momentum * h + (1 - c.momentum) * g
    v = c.momentum2 * v + (1 - c.momentum2) * (g * g)
    return rate * (h / (sqrt(v) + c.delta)), h, v


def bias_correction(c: Constants, iteration: int) -> float:
    return math.sqrt(1 - c.momentum2 ** (iteration + 1)) / (1 - c.momentum ** (iteration + 1))


# By the solver's `type`.
RULES = {
    "SGD": Update(sgd, cpu_kernel="sgd"),
    "Nesterov": Update(nesterov),
    "AdaGrad": Update(adagrad),
    "RMSProp": Update(rmsprop),
    "AdaDelta": Update(adadelta, history_slots=2),
    "Adam": Update(adam, history_slots=2, correction=bias_correction, cpu_kernel="adam"),
}


def make_update(solver: SolverDefinition) -> Update:
    param = solver.param
    if faults := [solver.origin.at(field).describe(cause) for field, cause in _faults(param)]:
        raise CaffeError(*faults)
    return replace(
        RULES[param.type],
        constants=Constants(*(getattr(param, field) for field in Constants._fields)),
        weight_decay=param.weight_decay,
        l1=param.regularization_type == "L1",
        keep_steps=param.snapshot_diff,
    )


def _faults(param: SolverParameter) -> Iterator[tuple[str, str]]:
    if param.type not in RULES:
        hint = suggestion(param.type, RULES) or f"; the types are {', '.join(RULES)}"
        yield "type", f'there is no solver type "{param.type}"{hint}'
    if param.type in ("AdaGrad", "RMSProp") and param.momentum:
        yield "momentum", f"{param.type} takes no momentum"
    for field in {"RMSProp": ["rms_decay"], "Adam": ["momentum", "momentum2"]}.get(param.type, []):
        if not 0 <= getattr(param, field) < 1:
            yield field, f"{field} must be at least 0 and less than 1"
    if param.regularization_type not in ("L1", "L2"):
        yield "regularization_type", 'regularization_type must be "L1" or "L2"'
