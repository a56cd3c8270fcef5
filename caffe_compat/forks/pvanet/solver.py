"""The plateau policy, which SSD and Intel's Caffe have too."""

import math
from dataclasses import replace

from ...engine.update import Update
from ...glog import log
from ...graph.net import Net
from ...proto.schema import ResumeState
from ...solver.extensions import Extension, register_extension
from ...solver.policies import Schedule, policy_rate


@register_extension
class Plateau(Extension):
    """Drops the rate by gamma after each `plateau_winsize` iterations with no new lowest loss."""

    honours, policies = ("plateau_winsize",), ("plateau",)
    _lowest, _since = math.inf, 0

    @property
    def _is_used(self) -> bool:
        return self.param.lr_policy in self.policies

    def rate(self, rate: float, iteration: int, schedule: Schedule) -> float:
        drops = schedule.current_step if self._is_used else 0
        return policy_rate("step", iteration, rate, gamma=self.param.gamma, drops=drops)

    def update(self, update: Update, net: Net) -> Update:
        return replace(update, awaits_loss=True) if self._is_used else update

    def observe(self, loss: float, iteration: int, schedule: Schedule) -> None:
        if loss < self._lowest:
            self._lowest, self._since = loss, iteration
        windows, step = self.param.plateau_winsize, schedule.current_step
        if step < len(windows) and iteration >= self._since + windows[step]:
            schedule.current_step, self._since = step + 1, iteration
            log.info(f"Plateau Status: Iteration {iteration}, step = {step + 1}")

    def save(self, state: ResumeState) -> None:
        state.minimum_loss, state.iter_last_event = self._lowest, self._since

    def restore(self, state: ResumeState) -> None:
        if state.HasField("minimum_loss"):
            self._lowest, self._since = state.minimum_loss, state.iter_last_event
