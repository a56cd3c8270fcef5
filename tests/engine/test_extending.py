"""A rule or an activation is written once, and then runs everywhere."""

import math
from pathlib import Path

import pytest
import torch
from torch import Tensor, sqrt

from caffe_compat import TRAIN
from caffe_compat.engine.activations import activation_of
from caffe_compat.engine.chain import Chain
from caffe_compat.engine.cpu import chain as cpu_chain
from caffe_compat.engine.update import Constants, Update
from caffe_compat.solver.rules import RULES, bias_correction

from ..convert.test_training_script import script_follows_solver
from ..nets import assert_close, data, inputs, layer, linear, loaded
from .cases import LOSS
from .test_fusion import ON_GPU, agree, make_solver  # noqa: F401

LINEAR = data("scale: 0.01") + linear("data -> score", 4, "param { decay_mult: 2 }") + LOSS
ADAMW = 'type: "AdamW" momentum: 0.9 weight_decay: 0.5'


def adamw(w: Tensor, g: Tensor, h: Tensor, v: Tensor, rate: Tensor, decay: Tensor, c: Constants):
    h = c.momentum * h + (1 - c.momentum) * g
    v = c.momentum2 * v + (1 - c.momentum2) * (g * g)
    return rate * (h / (sqrt(v) + c.delta) + decay * w), h, v


@pytest.fixture
def with_adamw(monkeypatch):
    update = Update(adamw, history_slots=2, correction=bias_correction, regularized=False)
    monkeypatch.setitem(RULES, "AdamW", update)


def test_a_rule_that_reads_the_weights_runs_plain_and_fused(make_solver, with_adamw):  # noqa: F811
    agree(make_solver, ADAMW, LINEAR)
    # On blank data the weights have no gradient, so only the rule's own decay moves them.
    solver = make_solver(ADAMW, LINEAR.replace("scale: 0.01", "scale: 0"))
    weight = solver.net.learnables[0].blob
    expected = weight.detach().cpu() * (1 - 0.01 * math.sqrt(0.001) / 0.1 * 0.5 * 2)
    solver.iterate()
    assert_close(weight.detach().cpu(), expected, 1e-6)


def test_a_rule_that_reads_the_weights_is_exported(with_adamw):
    assert "def adamw(" in script_follows_solver(ADAMW, LINEAR)


@pytest.mark.parametrize("make_solver", ["cpu"], indirect=True)
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_the_history_of_dead_weights_does_not_stay_denormal(make_solver, kind):  # noqa: F811
    blank = LINEAR.replace("scale: 0.01", "scale: 0")
    solver = make_solver(f'type: "{kind}" momentum: 0.99 weight_decay: 0', blank)
    slots = [solver.arena.view(h, solver.net.learnables[0].blob) for h in solver.arena.history]
    for slot in slots:
        slot[0], slot[1] = 1e-40, 1e-30
    for _ in range(32):
        solver.iterate()
    assert all(not slot[0].any() and slot[1].all() for slot in slots)


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ReLU", ""),
        ("ReLU", "relu_param { negative_slope: -0.5 }"),
        ("ReLU6", ""),
        ("Clip", "clip_param { min: -1 max: 6 }"),
        ("Clip", "clip_param { min: 0 max: inf }"),
    ],
)
def test_an_activation_at_its_corners(kind, options, kernels):
    Path("net.prototxt").write_text(inputs(x=(1, 8)) + layer(kind, "x -> y", options))
    plain = loaded("net.prototxt", phase=TRAIN).sequence[-1]
    run_chain = cpu_chain.run_chain
    if kernels:
        pytest.importorskip("triton")
        from caffe_compat.engine.kernels.chain import run_chain
    values = [[-2, -1, 0, 0.5, 6, 7, math.inf, math.nan]]
    device = "cuda" if kernels and ON_GPU else "cpu"
    ours, theirs = (torch.tensor(values, device=device, requires_grad=True) for _ in range(2))
    tops = run_chain(Chain(activation=activation_of(plain)), ours, None), plain(theirs)
    torch.testing.assert_close(*tops, equal_nan=True)
    for top in tops:
        top.backward(torch.full_like(top, 3))
    assert torch.equal(ours.grad[:, :-1], theirs.grad[:, :-1])
