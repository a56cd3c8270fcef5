"""What a fork adds to the solver. Its `solver` module registers subclasses of Extension."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, TypeVar

from ..engine.update import Update
from ..errors import CaffeError
from ..graph.net import Net
from ..proto.definitions import SolverDefinition
from ..proto.forks import fork_fields, import_from_forks
from ..proto.schema import ResumeState
from .report import Summary

if TYPE_CHECKING:
    from .policies import Schedule
    from .solver import Solver


class Extension:
    """One is made for a solver that sets a field in `honours`, or names one of `policies`."""

    honours: ClassVar[tuple[str, ...]] = ()
    policies: ClassVar[tuple[str, ...]] = ()  # values of lr_policy

    def __init__(self, definition: SolverDefinition) -> None:
        """Raise `definition.error(...)` for settings that are wrong."""
        self.definition, self.param = definition, definition.param

    def rate(self, rate: float, iteration: int, schedule: "Schedule") -> float:
        """Given the policy's rate, which for one of a fork's `policies` starts as base_lr."""
        return rate

    def update(self, update: Update, net: Net) -> Update:
        return update

    def before_iteration(self, solver: "Solver") -> None:
        """It may move `solver.schedule.current_step`, which snapshots store."""

    def observe(self, loss: float, iteration: int, schedule: "Schedule") -> None:
        """Given the smoothed loss before the rate is chosen, if the update has `awaits_loss`."""

    def save(self, state: ResumeState) -> None:
        """Fill in the fields that its fork adds to a snapshot's ResumeState."""

    def restore(self, state: ResumeState) -> None:
        """Take back what `save` wrote."""

    def summary(self, net: Net) -> Summary | None:
        """What sums up one test of this net, in place of the means of its outputs."""
        return None


_EXTENSIONS: list[type[Extension]] = []

_E = TypeVar("_E", bound=type[Extension])


def register_extension(extension: _E) -> _E:
    _EXTENSIONS.append(extension)
    return extension


def fork_policies() -> Mapping[str, type[Extension]]:
    import_from_forks("solver")
    return {policy: kind for kind in _EXTENSIONS for policy in kind.policies}


def extensions_of(solver: SolverDefinition) -> list[Extension]:
    """Those that a solver calls for, with that of its policy first."""
    policy = fork_policies().get(solver.param.lr_policy)
    kinds, faults = [policy] if policy else [], []
    for field in fork_fields(solver.param):
        kinds += (honouring := list(filter(field.is_honoured_by, _EXTENSIONS)))
        if not honouring and not field.is_accepted:
            faults.append(solver.origin.at(field.path[0]).describe(field.unsupported()))
    if faults:
        raise CaffeError(*faults)
    return [kind(solver) for kind in dict.fromkeys(kinds)]
