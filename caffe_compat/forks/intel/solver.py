"""Intel's warm-up, LARS and multifixed policy."""

from torch import Tensor

from ...proto.definitions import SolverDefinition
from ...solver.extensions import Extension, register_extension
from ...solver.policies import Schedule
from ...solver.solver import Solver
from ..nvidia.solver import LocalRates


@register_extension
class WarmUp(Extension):
    """From warmup_start_lr to base_lr along a line. SGD's history grows with the rate meanwhile."""

    honours = ("warmup_iter", "warmup_start_lr")

    def rate(self, rate: float, iteration: int, schedule: Schedule) -> float:
        return self._line(iteration) if iteration < self.param.warmup_iter else rate

    def before_iteration(self, solver: Solver) -> None:
        now = solver.iter
        if self.param.type == "SGD" and 0 < now < self.param.warmup_iter and self._line(now - 1):
            with solver.engine.current():
                solver.arena.history[0].mul_(self._line(now) / self._line(now - 1))

    def _line(self, iteration: int) -> float:
        start, share = self.param.warmup_start_lr, iteration / self.param.warmup_iter
        return float(start + (self.param.base_lr - start) * share)


@register_extension
class Lars(LocalRates):
    """The rate is multiplied by local_gw_ratio |w| / (|g| + weight_decay |w|)."""

    honours = ("local_lr_auto", "local_gw_ratio")

    def multiple(self, weights: Tensor, gradient: Tensor) -> Tensor:
        decay, ratio = float(self.param.weight_decay), float(self.param.local_gw_ratio)
        return ratio * weights / (gradient + decay * weights)


@register_extension
class MultiFixed(Extension):
    """Each stagelr holds up to and including its stageiter, and the last one from then on."""

    honours, policies = ("stagelr", "stageiter"), ("multifixed",)

    def __init__(self, definition: SolverDefinition) -> None:
        super().__init__(definition)
        rates, ends = self.param.stagelr, self.param.stageiter
        if self.param.lr_policy in self.policies and not 0 < len(rates) == len(ends):
            cause = 'lr_policy "multifixed" needs a stageiter for each stagelr, and at least one'
            raise definition.error(cause, "stagelr", "lr_policy")

    def rate(self, rate: float, iteration: int, schedule: Schedule) -> float:
        if self.param.lr_policy not in self.policies:
            return rate
        stages = zip(self.param.stagelr, self.param.stageiter, strict=True)
        return float(next((x for x, end in stages if iteration <= end), self.param.stagelr[-1]))


@register_extension
class OffsetTests(Extension):
    """Accepts the test_offset that changes nothing."""

    honours = ("test_offset",)

    def __init__(self, definition: SolverDefinition) -> None:
        super().__init__(definition)
        if self.param.test_offset:
            raise definition.error("only a test_offset of 0 is supported", "test_offset")
