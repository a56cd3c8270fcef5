"""The solver fields of NVIDIA, Intel and PVANet.

The judge is a CPU Caffe into which those forks' functions for the rates were moved. Its LARC takes
the gradient's norm before weight decay is added, as NVIDIA's does on a GPU.
"""

import pytest

from ..compare import solver_matches_caffe
from ..nets import (
    SMALL_NET,
    assert_close,
    layer,
    linear,
    refusal,
    run,
    stored,
    write_solver,
)
from .noise import NOISE

NET = (
    NOISE
    + linear("data -> a", 12, "param { lr_mult: 2 } param { lr_mult: 0 }")
    + linear("a -> score", 4, "param { } param { decay_mult: 0 }")
    + layer("SoftmaxWithLoss", "score label -> loss")
)
PLATEAU = 'lr_policy: "plateau" gamma: 0.5 plateau_winsize: [2, 1, 3] average_loss: 2'


@pytest.mark.parametrize(
    ("fork", "settings"),
    [
        ("nvidia", 'rampup_interval: 4 rampup_lr: 0.001 min_lr: 0.002 lr_policy: "poly" power: 2'),
        ("nvidia", "larc: true larc_eta: 2 iter_size: 2 clip_gradients: 3"),
        ("nvidia", 'larc: true larc_policy: "clip" larc_eta: 0.1'),
        ("intel", "warmup_iter: 5 warmup_start_lr: 0.002"),
        ("intel", 'warmup_iter: 5 warmup_start_lr: 0.002 type: "Nesterov"'),
        ("intel", 'local_lr_auto: true local_gw_ratio: 0.5 regularization_type: "L1"'),
        ("intel", 'lr_policy: "multifixed" stagelr: [0.01, 0.002] stageiter: [3, 6]'),
        ("pvanet", PLATEAU),
        ("pvanet", 'lr_policy: "plateau" gamma: 0.5 plateau_winsize: [1, 1, 1, 1] iter_size: 2'),
    ],
)
def test_ten_iterations_follow_the_fork(fork, settings):
    solver_matches_caffe(f"momentum: 0.9 solver_mode: CPU {settings}", NET, fork=fork)


def test_a_resumed_plateau_remembers_its_lowest_loss():
    solver = write_solver(f"{PLATEAU} snapshot: 1", NET)
    run(f"train -solver {solver}")
    whole = stored("run_iter_10")
    assert whole["iteration and step"][1] > 0
    for start in 3, 6:
        run(f"train -solver {solver} -snapshot run_iter_{start}.solverstate")
        assert_close(stored("run_iter_10"), whole, 0)


def test_fields_that_pick_an_implementation_change_nothing():
    run(f"train -solver {write_solver('max_iter: 2')}")
    plain = stored("run_iter_2")
    net = 'default_forward_type: FLOAT16 global_grad_scale: 256 engine: "MKLDNN"\n' + SMALL_NET
    net = net.replace("batch_size", "cache: true batch_size")
    net = net.replace("kernel_size", "engine: MKL2017 kernel_size")
    run(f"train -solver {write_solver('max_iter: 2 test_offset: 0', net)}")
    assert_close(stored("run_iter_2"), plain, 0)


@pytest.mark.parametrize(
    "setting",
    ["larc_turbo: true", 'larc_policy: "cap"', 'momentum_policy: "poly"', "test_offset: 1"],
)
def test_what_is_not_honoured_is_refused_by_name(setting):
    assert setting.partition(":")[0] in refusal(f"train -solver {write_solver(setting)}")
