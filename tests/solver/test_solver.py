"""Whole runs against real Caffe: logs, weights and history."""

import re
from pathlib import Path

import numpy as np
import pytest

from .. import judge
from ..compare import assert_same_log, solver_matches_caffe
from ..nets import (
    AUGMENTED,
    SMALL_NET,
    chain,
    conv,
    data,
    layer,
    linear,
    make_database,
    refusal,
    run,
    write_solver,
)

TYPES = {
    "SGD": "momentum: 0.9",
    "Nesterov": "momentum: 0.9",
    "AdaGrad": "delta: 1e-4",
    "RMSProp": "rms_decay: 0.9 base_lr: 0.002",
    "AdaDelta": "momentum: 0.9 delta: 1e-3 base_lr: 0.1",
    "Adam": "momentum: 0.9 momentum2: 0.99 base_lr: 0.002",
}
POLICIES = {
    "fixed": "",
    "step": "gamma: 0.5 stepsize: 3",
    "exp": "gamma: 0.9",
    "inv": "gamma: 0.1 power: 0.75",
    "multistep": "gamma: 0.5 stepvalue: [2, 2, 7]",
    "poly": "power: 1.5",
    "sigmoid": "gamma: -0.7 stepsize: 5",
}
TESTED = "test_iter: 3 test_interval: 4"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", TYPES)
def test_type_and_policy(kind, policy):
    solver_matches_caffe(
        f'type: "{kind}" {TYPES[kind]} lr_policy: "{policy}" {POLICIES[policy]} {TESTED}'
    )


def test_initial_weights_are_equal_bit_for_bit():
    solver_matches_caffe(f"max_iter: 0 display: 0 {TESTED}", end=0, tolerance=0)


@pytest.mark.parametrize(
    "settings",
    [
        "iter_size: 3 momentum: 0.9",
        "clip_gradients: 3.5",
        'clip_gradients: 6 iter_size: 2 display: 4 type: "Adam" momentum: 0.9',
        'regularization_type: "L1"',
        "average_loss: 4 display: 2",
        "snapshot: 5 snapshot_diff: true momentum: 0.9",
        "snapshot: 3 display: 0 weight_decay: 0",
        "test_iter: 2 test_iter: 5 test_interval: 5 test_initialization: false test_compute_loss: true",
        "solver_type: NESTEROV momentum: 0.5",
    ],
)
def test_setting(settings):
    solver_matches_caffe(settings)


HEAD = linear("a -> score", 4) + layer("SoftmaxWithLoss", "score label -> loss")
STAGED = (
    data(AUGMENTED, extra='include { phase: TRAIN } include { stage: "on train" }')
    + data("crop_size: 6 scale: 0.01", 4, extra='include { phase: TEST not_stage: "on train" }')
    + linear("data -> a", 5)
    + layer("TanH", "a -> a", 'include { stage: "tanh" } include { min_level: 1 }')
    + HEAD
)


def test_states_pick_each_nets_layers():
    settings = 'test_iter: [2, 3, 1] test_interval: 5 test_state { stage: "on train" } test_state { } test_state { level: 1 }'
    solver_matches_caffe(settings + ' train_state { stage: "tanh" }', STAGED)


@pytest.mark.parametrize("flags", ["-stage x,tanh", "-level 1", "-level=0"])
def test_flags_set_the_train_nets_state(flags):
    solver_matches_caffe(TESTED + " train_state { level: 1 }", STAGED, flags)


def test_nets_from_every_field():
    other = (
        data("crop_size: 6 scale: 0.01")
        + linear("data -> a", 5)
        + linear("a -> extra", 2)
        + layer("Accuracy", "a label -> all each")
    )
    Path("other.prototxt").write_text(other)
    settings = (
        f'train_net_param {{ {STAGED} }} test_net: "other.prototxt" test_net_param {{ {STAGED} }}'
    )
    solver_matches_caffe(settings + " test_iter: [2, 1] test_interval: 5", reads=["other.prototxt"])


def test_shared_frozen_and_unreached_blobs():
    shared = 'param { name: "w" lr_mult: 0.5 } param { name: "b" decay_mult: 3 }'
    net = (
        data(AUGMENTED)
        + linear("data -> frozen", 5, "param { lr_mult: 0 }")
        + linear("frozen -> b", 5, shared)
        + layer("Sigmoid", "b -> b")
        + linear("b -> a", 5, 'param { name: "w" } param { name: "b" }')
        + linear("a -> unreached", 1)
        + HEAD
    )
    solver_matches_caffe(f'type: "Adam" momentum: 0.9 {TESTED}', net)


def test_a_test_with_batch_statistics_writes_to_the_train_net():
    norm = layer("BatchNorm", "a -> a", "batch_norm_param { use_global_stats: false }")
    solver_matches_caffe(
        TESTED, data(AUGMENTED) + conv("data -> a", 3) + chain("a", "drop") + norm + HEAD
    )


def test_the_test_command():
    run(f"train -solver {write_solver()}")
    Path("test.prototxt").write_text(SMALL_NET.replace("mirror: true", ""))
    judge.tool(
        "caffe train -solver solver.prototxt", ["solver.prototxt"], ["run_iter_10.caffemodel"]
    )
    command = "test -model test.prototxt -weights run_iter_10.caffemodel -iterations 5"
    assert_same_log(run(command), judge.tool(f"caffe {command}", ["test.prototxt"]), 1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('type: "adam"', 'did you mean "Adam"'),
        ('type: "AdaGrad" momentum: 0.9', "AdaGrad takes no momentum"),
        ('type: "RMSProp" rms_decay: 1', "rms_decay must be"),
        ('lr_policy: "cosine"', "the policies are fixed, step"),
        ('lr_policy: "step" stepsize: 0', "positive stepsize"),
        ('regularization_type: "L3"', '"L1" or "L2"'),
        ("iter_size: 0", "at least 1"),
        ("test_iter: 1 test_interval: 0", "positive test_interval"),
        ("test_iter: [1, 1] test_interval: 1 test_state { }", "one test_state for each of 2"),
        ('net: "net.prototxt" train_net: "net.prototxt"', "exactly one of"),
        ('net: "missing.prototxt"', '"missing.prototxt" was not found'),
        ('solver_type: SGD type: "SGD"', "not both"),
        ('snapshot_prefix: "net.prototxt/run"', "cannot write snapshots in net.prototxt"),
    ],
)
def test_refusal_names_the_line(settings, cause):
    message = refusal(f"train -solver {write_solver(settings)}")
    assert message.startswith(
        f"solver.prototxt:{Path('solver.prototxt').read_text().count(chr(10))}: "
    )
    assert cause in message


def test_divergence_stops_the_run_and_spares_earlier_snapshots():
    net = data() + linear("data -> a", 1) + layer("EuclideanLoss", "a label -> loss")
    assert "the loss is inf at iteration 5" in refusal(
        f"train -solver {write_solver('base_lr: 0.003 snapshot: 2', net)}"
    )
    assert sorted(path.name for path in Path().glob("*.caffemodel")) == [
        "run_iter_2.caffemodel",
        "run_iter_4.caffemodel",
    ]


def test_weights_that_are_not_finite_are_never_saved():
    assert "not finite at iteration 1" in refusal(
        f"train -solver {write_solver('base_lr: inf max_iter: 1')}"
    )
    assert not list(Path().glob("*run_iter*"))


def test_a_label_outside_the_classes_stops_the_run():
    make_database(classes=5)
    assert "label 4, but its scores are for 4 classes" in refusal(f"train -solver {write_solver()}")


def test_unseeded_runs_differ_and_log_a_seed_that_repeats_them():
    def losses(log):
        return np.array([line.rpartition(" ")[2] for line in log if "), loss = " in line], float)

    first, second = (run(f"train -solver {write_solver('random_seed: -1')}") for _ in range(2))
    (seed,) = (line.rpartition(" ")[2] for line in first if line.startswith("Random seed"))
    assert not np.array_equal(losses(first), losses(second))
    assert np.array_equal(
        losses(first), losses(run(f"train -solver solver.prototxt --set random_seed={seed}"))
    )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('net: "net.prototxt"\nlr_policy: "step"', ":2: .*positive stepsize"),
        ('net: "net.prototxt"\nlr_policy: "fixed"\ntest_iter: 1', ":3: .*positive test_interval"),
        ('train_net: "net.prototxt"\nlr_policy: "fixed"\ntest_iter: 1', ":3: .*add test_net"),
        ('train_net: "net.prototxt"\nlr_policy: "fixed"\ntest_net: "net.prototxt"', ":3: .*one test_iter"),
    ],
)  # fmt: skip
def test_a_missing_field_is_reported_where_it_is_called_for(text, fault):
    Path(write_solver()).write_text(text)
    assert re.search(fault, refusal("train -solver solver.prototxt"))
