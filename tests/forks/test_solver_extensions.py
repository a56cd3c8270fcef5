"""What a fork can add to the solver."""

from dataclasses import replace

import numpy as np
import pytest

from caffe_compat.solver import extensions
from caffe_compat.solver.report import MeanScore

from ..nets import refusal, run, stored, write_solver


class Counting(MeanScore):
    def lines(self, mean):
        yield f"passes = {self._count}"


class Idle(extensions.Extension):
    """Its rate falls as 1 / t, and it drops every gradient."""

    policies = ("harmonic",)

    def rate(self, rate, iteration, schedule):
        return rate / (iteration + 1)

    def update(self, update, net):
        return replace(update, before=lambda arena, rate, factor: arena.gradients.zero_())

    def summary(self, net):
        return Counting(net)


@pytest.fixture
def solver(monkeypatch):
    extensions.fork_policies()  # so that the real forks have registered theirs
    monkeypatch.setattr(extensions, "_EXTENSIONS", [Idle])
    settings = "base_lr: 1 weight_decay: 0 max_iter: 4 test_iter: 3 test_interval: 4"
    return write_solver(f'lr_policy: "harmonic" {settings}')


def test_the_rate_the_update_and_the_test(solver):
    log = run(f"train -solver {solver}")
    assert "Iteration 3, lr = 0.25" in log
    assert "    Test net output #0: passes = 3" in log
    history = [array for name, array in stored("run_iter_4").items() if name.startswith("history")]
    assert history
    assert not any(map(np.any, history))


def test_a_training_script_is_refused(solver):
    assert "cannot follow this setting" in refusal(f"convert {solver} train.py")
