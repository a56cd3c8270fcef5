"""Caffe's update rules.

Each maps a gradient g and two slots of history to the step to subtract and the new history. They
run on torch tensors as they stand, and the engine compiles the same source into its update kernel.
They are not torch.optim's: SGD keeps the rate inside its history, and Adam's delta is uncorrected.
"""

import math
from collections.abc import Iterator

from torch import Tensor, sqrt

from ..engine.update import Update
from ..errors import CaffeError
from ..proto.definitions import SolverDefinition
from ..proto.origin import suggestion
from ..proto.schema import Message


def sgd(
    g: Tensor, h: Tensor, v: Tensor, rate: Tensor, momentum: float, decay: float, delta: float
) -> tuple[Tensor, Tensor, Tensor]:
    h = momentum * h + rate * g
    return h, h, v


def nesterov(
    g: Tensor, h: Tensor, v: Tensor, rate: Tensor, momentum: float, decay: float, delta: float
) -> tuple[Tensor, Tensor, Tensor]:
    moved = momentum * h + rate * g
    return (1 + momentum) * moved - momentum * h, moved, v


def adagrad(
    g: Tensor, h: Tensor, v: Tensor, rate: Tensor, momentum: float, decay: float, delta: float
) -> tuple[Tensor, Tensor, Tensor]:
    h = h + g * g
    return rate * (g / (sqrt(h) + delta)), h, v


def rmsprop(
    g: Tensor, h: Tensor, v: Tensor, rate: Tensor, momentum: float, decay: float, delta: float
) -> tuple[Tensor, Tensor, Tensor]:
    h = decay * h + (1 - decay) * (g * g)
    return rate * (g / (sqrt(h) + delta)), h, v


def adadelta(
    g: Tensor, h: Tensor, v: Tensor, rate: Tensor, momentum: float, decay: float, delta: float
) -> tuple[Tensor, Tensor, Tensor]:
    h = momentum * h + (1 - momentum) * (g * g)
    step = g * sqrt((v + delta) / (h + delta))
    return rate * step, h, momentum * v + (1 - momentum) * (step * step)


def adam(
    g: Tensor, h: Tensor, v: Tensor, rate: Tensor, momentum: float, decay: float, delta: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The rate already includes `bias_correction`."""
    h = momentum * h + (1 - momentum) * g
    v = decay * v + (1 - decay) * (g * g)
    return rate * (h / (sqrt(v) + delta)), h, v


# Each type's rule, and how many slots of history it keeps.
RULES = {
    "SGD": (sgd, 1),
    "Nesterov": (nesterov, 1),
    "AdaGrad": (adagrad, 1),
    "RMSProp": (rmsprop, 1),
    "AdaDelta": (adadelta, 2),
    "Adam": (adam, 2),
}


def bias_correction(param: Message, iteration: int) -> float:
    if param.type != "Adam":
        return 1
    count = iteration + 1
    return float(math.sqrt(1 - param.momentum2**count) / (1 - param.momentum**count))


def make_update(solver: SolverDefinition) -> Update:
    param = solver.param
    if faults := [str(solver.error(cause, field)) for field, cause in _faults(param)]:
        raise CaffeError("\n".join(faults))
    rule, slots = RULES[param.type]
    decay = param.rms_decay if param.type == "RMSProp" else param.momentum2
    return Update(
        rule,
        constants=(param.momentum, decay, param.delta),
        history_slots=slots,
        weight_decay=param.weight_decay,
        l1=param.regularization_type == "L1",
        keep_steps=param.snapshot_diff,
        is_sgd=rule is sgd,
    )


def _faults(param: Message) -> Iterator[tuple[str, str]]:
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
