"""Learning-rate policies."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..glog import log
from ..proto.definitions import SolverDefinition
from ..proto.origin import suggestion
from .extensions import extensions_of, fork_policies

# For each, what `policy_rate` reads besides base_lr.
POLICIES = {
    "fixed": (),
    "step": ("gamma", "drops"),
    "multistep": ("gamma", "drops"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("power", "max_iter"),
    "sigmoid": ("gamma", "stepsize"),
}


@np.errstate(all="ignore")
def policy_rate(policy: str, iteration: int, base_lr: float, **settings: float) -> float:
    """The rate under one of Caffe's policies, rounded where Caffe rounds."""
    f32, f64 = np.float32, np.float64
    t, gamma, power = f32(iteration), f32(settings.get("gamma", 0)), f32(settings.get("power", 0))
    multiple = f64(1)
    if policy in ("step", "multistep", "exp"):
        multiple = f64(gamma) ** settings.get("drops", iteration)
    elif policy == "inv":
        multiple = f64(f32(1) + gamma * t) ** -power
    elif policy == "poly":
        multiple = f64(f32(1) - t / f32(settings["max_iter"])) ** power
    elif policy == "sigmoid":
        multiple = 1 / (1 + np.exp(f64(-gamma * f32(iteration - settings["stepsize"]))))
    return float(f32(f32(base_lr) * multiple))


# Working out a rate takes a tenth of a tiny net's step, and these policies ignore the iteration.
_STEPWISE = "fixed", "step", "multistep"
_remembered_rate = lru_cache(4)(policy_rate)


class Schedule:
    def __init__(self, solver: SolverDefinition) -> None:
        self.param = param = solver.param
        self.current_step = 0  # the drops so far; as in Caffe, a snapshot's count is trusted
        self.extensions = extensions_of(solver)
        policy, known = param.lr_policy, [*POLICIES, *fork_policies()]
        if policy not in known:
            hint = suggestion(policy, known) or f"; the policies are {', '.join(POLICIES)}"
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
        policy = self.param.lr_policy
        read = 0 if policy in _STEPWISE else iteration
        rate = _remembered_rate(policy, read, **self.settings(self.current_step))
        for extension in self.extensions:
            rate = extension.rate(rate, iteration, self)
        return rate

    def settings(self, drops: Any) -> dict[str, Any]:
        """What its policy reads, after so many drops of the rate."""
        names = "base_lr", *POLICIES.get(self.param.lr_policy, ())
        return {name: drops if name == "drops" else getattr(self.param, name) for name in names}

    def report_drop(self, iteration: int, previous_step: int) -> None:
        if self.param.lr_policy == "multistep" and self.current_step != previous_step:
            log.info(f"MultiStep Status: Iteration {iteration}, step = {self.current_step}")
