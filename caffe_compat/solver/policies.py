"""Learning-rate policies."""

from collections.abc import Callable

import numpy as np

from ..glog import log
from ..proto.definitions import SolverDefinition
from ..proto.origin import suggestion
from ..proto.schema import Message

f32, f64 = np.float32, np.float64

# The multiple of base_lr at iteration t, after `step` drops. Rounded where Caffe rounds.
POLICIES: dict[str, Callable[[Message, int, int], float | np.floating]] = {
    "fixed": lambda p, t, step: 1.0,
    "step": lambda p, t, step: f64(p.gamma) ** step,
    "multistep": lambda p, t, step: f64(p.gamma) ** step,
    "exp": lambda p, t, step: f64(p.gamma) ** t,
    "inv": lambda p, t, step: f64(f32(1) + f32(p.gamma) * f32(t)) ** -p.power,
    "poly": lambda p, t, step: f64(f32(1) - f32(t) / f32(p.max_iter)) ** p.power,
    "sigmoid": lambda p, t, step: 1 / (1 + np.exp(f64(f32(-p.gamma) * f32(t - p.stepsize)))),
}


class Schedule:
    def __init__(self, solver: SolverDefinition) -> None:
        self.param = param = solver.param
        self.current_step = 0  # restored from a snapshot, never worked out again
        policy = param.lr_policy
        if policy not in POLICIES:
            hint = suggestion(policy, POLICIES) or f"; the policies are {', '.join(POLICIES)}"
            cause = f'there is no lr_policy "{policy}"' if policy else "lr_policy is missing"
            raise solver.error(cause + hint, "lr_policy")
        if policy == "step" and param.stepsize <= 0:
            cause = 'lr_policy "step" needs a positive stepsize'
            raise solver.error(cause, "stepsize", "lr_policy")

    def advance(self, iteration: int) -> float:
        """The rate of this iteration. Call once for each: multistep drops once a call at most."""
        param = self.param
        if param.lr_policy == "step":
            self.current_step = iteration // param.stepsize
        elif param.lr_policy == "multistep":
            steps, step = param.stepvalue, self.current_step
            self.current_step += step < len(steps) and iteration >= steps[step]
        return self.rate(iteration)

    def rate(self, iteration: int) -> float:
        with np.errstate(all="ignore"):
            multiple = POLICIES[self.param.lr_policy](self.param, iteration, self.current_step)
            return float(f32(self.param.base_lr * multiple))

    def report_drop(self, iteration: int, previous_step: int) -> None:
        if self.param.lr_policy == "multistep" and self.current_step != previous_step:
            log.info(f"MultiStep Status: Iteration {iteration}, step = {self.current_step}")
