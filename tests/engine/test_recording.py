"""Steps that a CPU replays, against the same steps run as Python."""

import h5py
import numpy as np
import pytest
import torch

import caffe_compat as caffe
from caffe_compat.engine.cpu import recording
from caffe_compat.engine.cpu.recording import Recorded, on_host

from ..nets import SMALL_NET, inputs, layer, linear, refusal, run, stored, write_solver
from ..solver.test_solver import TYPES
from .cases import NETS
from .sweeps import replay_faults
from .test_capture import (
    FED,
    forward_first,
    reshape_then_forward,
    restore_then_forward,
    solve_then_step,
)


@pytest.fixture(autouse=True)
def _at_once(monkeypatch):
    monkeypatch.setattr(recording, "WARM_UP_CALLS", 1)


@pytest.mark.parametrize("name", [*list(NETS)[::5], "rarer layers", "recurrent", "filtered"])
def test_net(name):
    assert not replay_faults("momentum: 0.9", NETS[name], replayed=name != "filtered")


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        *((f'type: "{kind}" {TYPES[kind]} lr_policy: "exp" gamma: 0.5', "fp32") for kind in ("SGD", "Adam", "AdaDelta")),
        ("iter_size: 2 clip_gradients: 1 momentum: 0.9", "fp32"),
        ("momentum: 0.9", "bf16"),
    ],
)  # fmt: skip
def test_solver(settings, precision):
    assert not replay_faults(settings, SMALL_NET, precision)


def test_resuming_equals_never_stopping():
    command = f"train -solver {write_solver('momentum: 0.9 max_iter: 8 snapshot: 6')}"
    run(command)
    unbroken = stored("run_iter_8")
    run(f"{command} -snapshot run_iter_6.solverstate")
    np.testing.assert_equal(stored("run_iter_8"), unbroken)


@pytest.mark.parametrize(
    ("array", "value", "cause"),
    [("label", 2.5, "given label 2, but"), ("label", np.nan, "given label nan"), ("data", np.inf, "nan at iteration 7")],
)  # fmt: skip
def test_a_replayed_step_reports_its_fault(tmp_path, array, value, cause):
    with h5py.File("rows.h5", "w") as file:
        file["data"], file["label"] = np.ones((10, 3)), np.full(10, -0.5)
        file[array][7] = value
    (tmp_path / "list").write_text("rows.h5")
    text = (
        layer("HDF5Data", "-> data label", 'hdf5_data_param { source: "list" batch_size: 1 }')
        + linear("data -> score", 2)
        + layer("SoftmaxWithLoss", "score label -> loss")
    )
    assert cause in refusal(f"train -solver {write_solver('max_iter: 10', text)}")


def edit_then_backward(solver):
    solver.step(4)
    solver.net.params["innerproduct_score"][0].data[...] *= 2
    solver.step(2)
    solver.net.backward()  # which needs the last step's dropout mask again


def call_back(solver):
    solver.add_callback(lambda: None, lambda: solver.net.params["innerproduct_score"][0].diff.fill(1))  # fmt: skip
    solver.step(6)


@pytest.mark.parametrize(
    "script",
    [forward_first, restore_then_forward, reshape_then_forward, solve_then_step, edit_then_backward, call_back],
)  # fmt: skip
def test_pycaffe_shows_what_it_would_unrecorded(monkeypatch, script):
    def shown():
        text = FED if script is reshape_then_forward else SMALL_NET
        script(solver := caffe.get_solver(write_solver("momentum: 0.9", text)))
        blobs = [*solver.net.blobs.values(), *(x for each in solver.net.params.values() for x in each)]  # fmt: skip
        return [(blob.data, blob.diff) for blob in blobs]

    compiled, compile_calls = [], recording.compile_calls
    monkeypatch.setattr(recording, "compile_calls", lambda *x: compiled.append(x) or compile_calls(*x))  # fmt: skip
    replayed = shown()
    assert compiled
    monkeypatch.setattr(recording, "WARM_UP_CALLS", 100)
    np.testing.assert_equal(replayed, shown())


@caffe.register_layer("Annealing")
class Annealing(torch.nn.Module):
    gain = 1.0

    def forward(self, x):
        return x * self.gain


def test_a_users_layer_runs_at_every_step(monkeypatch):
    text = inputs(x=(1, 1)) + linear("x -> y", 1) + layer("Annealing", "y -> z", "loss_weight: 1")
    solver = caffe.get_solver(write_solver("", text))
    solver.step(6)
    monkeypatch.setattr(Annealing, "gain", 0.0)
    solver.step(1)
    assert solver.net.blobs["y"].data != 0 == solver.net.blobs["z"].data


def views(x, state):
    y = x * 2
    y[1:].add_(y.T[:1])
    y.t_()
    return torch.where(y > 3, y, (y > 5).view(torch.uint8))[1]


def draws(x, state):
    return on_host(lambda y: torch.from_numpy(y.numpy() + state["random"].rand()), x + 1) * 2


def rebinds(x, state):
    state["sum"] = state.get("sum", x) + x
    return state["sum"]


def counts(x, state):
    state["count"] = state.get("count", 0) + 1
    return x * state["count"]


@pytest.mark.parametrize(
    ("function", "replays"),
    [
        (views, True),
        (draws, True),
        (rebinds, False),
        (counts, False),
        (lambda x, state: x * (x.sum().item() > 20), False),
        (lambda x, state: x * (x.tolist()[0][0] > 4), False),
        (lambda x, state: x[x > 4].sum(), False),
        (lambda x, state: x + torch.tensor(state["random"].rand()), False),
    ],
)
def test_a_function_is_replayed_only_if_that_gives_the_same(function, replays):
    def results(wrap):
        x, state = torch.arange(4.0).view(2, 2), {"random": np.random.RandomState(0)}
        call, found = wrap(lambda: function(x, state)), []
        for _ in range(7):
            found.append(call().tolist())
            x.add_(1)
        return found, call

    found, recorded = results(lambda each: Recorded(each, {}))
    assert (found, recorded.replays) == (results(lambda each: each)[0], replays)
