"""Captured steps, in rehearsal, against the same steps uncaptured."""

import threading

import numpy as np
import pytest
import torch
from torch.autograd.graph import get_gradient_edge

import caffe_compat as caffe
from caffe_compat.engine import streams
from caffe_compat.engine.engine import Engine
from caffe_compat.engine.runner import Runner
from caffe_compat.layers.pooling import Pooling
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..compare import assert_same_log
from ..nets import (
    SMALL_NET,
    NetAsModule,
    assert_close,
    conv,
    inputs,
    layer,
    linear,
    make_database,
    pool,
    refusal,
    run,
    write_solver,
)
from .cases import NETS, net
from .rehearsal import Refused, rehearse

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU to test")

TESTED = "momentum: 0.9 test_iter: 4 test_interval: 5"
FED = (
    inputs(data=(2, 3), t=(2, 2))
    + linear("data -> score", 2)
    + layer("EuclideanLoss", "score t -> loss")
)


@pytest.fixture
def card(monkeypatch):
    return rehearse(monkeypatch, kernels=False)


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ('lr_policy: "exp" gamma: 0.8 type: "Adam"', SMALL_NET),
        ("iter_size: 2 clip_gradients: 1", SMALL_NET),
        ("", NETS["unfused layers"]),
        ("", net(conv("data -> b", 2) + pool("b -> a", "pool: AVE kernel_size: 3 stride: 2 pad: 1"))),
    ],
    ids=["Adam", "iter_size", "LRN within a channel", "padded average"],
)  # fmt: skip
def test_a_run_is_replayed_and_follows_the_plain_path(card, settings, text):
    command = f"train -solver {write_solver(f'{TESTED} {settings}', text)}"
    assert_same_log(run(command), run(f"{command} --plain"), 1e-3)
    assert card.replays >= 8 + 10


def slip_in(monkeypatch, action):
    """Something that happens in the pooling layer's backward, during a capture."""
    forward = Pooling.forward

    def slipping(layer, x):
        y = forward(layer, x)
        if y.requires_grad:
            y.register_hook(lambda dy: action(dy))
        return y

    monkeypatch.setattr(Pooling, "forward", slipping)


def test_a_host_read_is_refused(card, monkeypatch):
    slip_in(monkeypatch, lambda dy: dy * dy.sum().item() if card.capturing else None)
    with pytest.raises(Refused, match="involves the host"):
        run(f"train -solver {write_solver()}")


@pytest.mark.parametrize(
    "error", [RuntimeError("not permitted when capturing"), torch.OutOfMemoryError("out of memory")]
)
def test_a_step_that_cannot_be_captured_runs_without(card, monkeypatch, fallbacks, error):
    def fail(dy):
        if card.capturing:
            raise error

    command = f"train -solver {write_solver('momentum: 0.9')}"
    plain = run(f"{command} --plain")
    slip_in(monkeypatch, fail)
    assert_same_log(run(command), plain)
    assert fallbacks.pop().endswith(str(error))
    assert not card.replays


def test_running_out_of_memory_in_a_captured_backward_gives_advice(card, monkeypatch, fallbacks):
    def fail(dy):
        if card.capture_stream:
            raise torch.OutOfMemoryError("CUDA out of memory")

    slip_in(monkeypatch, fail)
    assert "Set batch_size: 3 here" in refusal(f"train -solver {write_solver()}")
    fallbacks.clear()


def test_the_host_stays_within_a_few_batches_of_the_device(card):
    make_database(count=1000)
    solver = Solver(read_solver(write_solver("display: 0")), Engine(torch.device("cpu")))
    solver.step(30)
    assert card.queued == streams.MAX_LEAD


def forward_first(solver):
    solver.net.forward()
    solver.step(4)


def restore_then_forward(solver):
    solver.step(4)
    solver.snapshot()
    solver.restore("run_iter_4.solverstate")
    solver.net.forward()
    solver.step(2)


def reshape_then_forward(solver):
    solver.step(4)
    for name, width in ("data", 3), ("t", 2):
        solver.net.blobs[name].reshape(5, width)
        solver.net.blobs[name].data[...] = np.arange(5 * width).reshape(5, width) / 9
    solver.net.forward()
    solver.step(2)


def solve_then_step(solver):
    solver.solve()
    solver.step(2)


@pytest.mark.parametrize(
    "script", [forward_first, restore_then_forward, reshape_then_forward, solve_then_step]
)
def test_pycaffe_shows_what_it_would_uncaptured(card, monkeypatch, script):
    def shown():
        text = FED if script is reshape_then_forward else SMALL_NET
        solver = caffe.get_solver(write_solver("momentum: 0.9", text))
        script(solver)
        score = solver.net.blobs["score"]
        return {"data": score.data, "diff": score.diff, "weights": solver.net.params["innerproduct_score"][0].data}  # fmt: skip

    captured = shown()
    assert card.replays
    monkeypatch.setattr(Runner, "capturable", property(lambda _: False, lambda *_: None), False)
    assert_close(captured, shown(), 1e-6)


def test_a_forward_pass_keeps_no_autograd_node_of_a_weight():
    """Such a node remembers its stream, and a captured backward that met it would be invalid."""
    solver = caffe.get_solver(write_solver(TESTED))
    solver.net.forward()
    solver.test_nets[0].forward()
    for blob in NetAsModule(solver._core.net).parameters():
        get_gradient_edge(blob).node.metadata["seen"] = True
        assert not get_gradient_edge(blob).node.metadata


def test_a_worker_thread_launches_on_the_solvers_device(monkeypatch):
    rehearse(monkeypatch)
    solver, done = caffe.get_solver(write_solver("test_iter: 1 test_interval: 1", FED)), []
    worker = threading.Thread(target=lambda: done.append(solver.step(1)))
    worker.start()
    worker.join()
    assert done
