"""The tuned engines against the plain path.

The kernels run on the GPU if there is one, and otherwise in rehearsal. Either way they are captured.
"""

import os
import subprocess
import sys
from collections import defaultdict

import pytest
import torch

from caffe_compat import CaffeError
from caffe_compat.engine import streams
from caffe_compat.engine.engine import Engine
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..nets import (
    AUGMENTED,
    REPOSITORY,
    SMALL_NET,
    assert_close,
    conv,
    data,
    make_database,
    pool,
    write_solver,
)
from ..solver.test_solver import TYPES
from .cases import FUSED, LOSS, NETS, fused
from .rehearsal import rehearse

ON_GPU = torch.cuda.is_available()
STEPS = 5 if ON_GPU else 3  # past the capture
VERDICTS = defaultdict(
    dict
)  # by precision; the interpreter is too slow to prove a kernel for each net


@pytest.fixture(params=["cpu", "kernels"])
def make_solver(request, monkeypatch):
    kernels = request.param == "kernels"
    if kernels:
        pytest.importorskip("triton")
    if kernels and not ON_GPU:
        rehearse(monkeypatch)
        monkeypatch.setattr(streams, "_WARM_UP_CALLS", 1)

    def make(settings="", net=SMALL_NET, tuned=True, precision="fp32"):
        engine = Engine(
            torch.device("cuda:0" if kernels and ON_GPU else "cpu"), precision, tuned=tuned
        )
        if kernels:
            engine.verdicts = VERDICTS[precision]
        return Solver(
            read_solver(write_solver(f"test_iter: 1 test_interval: 100 {settings}", net)), engine
        )

    return make


def trained(solver, steps=STEPS):
    """Losses, test outputs, weights and history after a few steps."""
    results = {}
    for i in range(steps):
        results[f"loss {i}"] = solver.train_step(solver.schedule.advance(i)).loss.item()
    for i in range(steps - 1):
        results |= {
            f"test {i} {k}": v.float().cpu()
            for k, v in solver.test_runners[0].score().outputs.items()
            if k != "accuracy"
        }
    for i, learnable in enumerate(solver.net.learnables):
        results[f"blob {i}"] = learnable.blob.detach().cpu()
        for n, slot in enumerate(solver.arena.history):
            results[f"history {n} {i}"] = solver.arena.view(slot, learnable.blob).cpu()
    return results


def agree(make_solver, settings, net=SMALL_NET):
    tuned = make_solver(settings, net)
    assert_close(trained(tuned), trained(make_solver(settings, net, tuned=False)), 1e-4)
    return tuned


@pytest.mark.parametrize("name", NETS)
def test_net(make_solver, name):
    # The decay keeps every history well above the rounding noise of gradients that are really zero.
    solver = agree(make_solver, "momentum: 0.9 base_lr: 0.001 weight_decay: 0.5", NETS[name])
    assert solver.train_step.whole.replays == (solver.engine.on_gpu and name != "filtered")
    assert fused(solver.train_step.runner) == FUSED[name][-1 if solver.engine.kernels else 0]


@pytest.mark.parametrize(
    "settings",
    [
        *(f'type: "{kind}" {settings}' for kind, settings in TYPES.items()),
        'regularization_type: "L1" lr_policy: "exp" gamma: 0.5',
        "iter_size: 2 clip_gradients: 1 momentum: 0.9",
        "snapshot_diff: true",
    ],
)
def test_solver(make_solver, settings):
    agree(make_solver, settings)


@pytest.mark.parametrize(
    ("form", "growth", "transform"),
    [
        ("float", 0, AUGMENTED),
        ("png", 3, "crop_size: 7 mirror: true scale: 0.01"),
        ("raw", 0, AUGMENTED),
    ],
)
def test_streamed_data(make_solver, form, growth, transform):
    make_database(form=form, growth=growth, count=100)
    solver = agree(
        make_solver,
        "",
        data(transform) + conv("data -> a", 4) + pool("a -> score", "global_pooling: true") + LOSS,
    )
    assert len(solver.net.data_layers[0].batch.images) == 6


def test_shapes_that_vary_are_not_replayed(make_solver):
    make_database(growth=3)
    solver = agree(
        make_solver,
        "",
        data("scale: 0.01", batch=1)
        + conv("data -> a", 4)
        + pool("a -> score", "global_pooling: true")
        + LOSS,
    )
    assert not solver.train_step.whole.replays


@pytest.mark.parametrize("name", ["small", "unfused layers"])
def test_precision(make_solver, name):
    exact = trained(make_solver("base_lr: 0.001", NETS[name]))
    for precision, tolerance in ("tf32", 0.01), ("fp16", 0.01), ("bf16", 0.08):
        rough = trained(make_solver("base_lr: 0.001", NETS[name], precision=precision))
        for key in exact:
            if not key.startswith("history"):
                assert_close(rough[key], exact[key], tolerance, f"{key} in {precision}")


@pytest.mark.parametrize("tuned", [True, False])
def test_convolutions_run_in_the_precision_asked_for(make_solver, tuned):
    solver, seen = make_solver(net=NETS["shared"], tuned=tuned, precision="bf16"), {}
    solver.net.observer = seen.__setitem__
    solver.iterate()
    assert seen[solver.net.names.index("a")].dtype == torch.bfloat16


def test_fp16_skips_a_step_that_overflows_and_halves_the_scale(make_solver):
    solver = make_solver("momentum: 0.9", precision="fp16")
    scale, weight = solver.train_step.loss_scale, solver.net.learnables[0].blob
    for _ in range(STEPS):
        solver.iterate()
    before, history = weight.clone(), solver.arena.history[0].clone()
    scale.value.fill_(2.0**24)
    solver.iterate()
    assert torch.equal(weight, before)
    assert torch.equal(solver.arena.history[0], history)
    assert scale.state.tolist() == [2.0**23, 0]
    scale.state.copy_(torch.tensor([64, scale.CALM_STEPS - 1]))
    solver.iterate()
    assert not torch.equal(weight, before)
    assert weight.isfinite().all()
    assert scale.state.tolist() == [128, 0]


def test_a_label_outside_the_classes_is_noticed(make_solver):
    make_database(classes=6)
    solver = make_solver(
        "display: 0 test_initialization: false",
        SMALL_NET.replace('type: "Accuracy"', 'type: "Accuracy" include { phase: TEST }'),
    )
    with pytest.raises(CaffeError, match=r'"softmaxwithloss_loss": it was given label [45]'):
        solver.step(STEPS)


@pytest.mark.skipif(ON_GPU, reason="they have just run")
def test_kernels_compile_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    env = os.environ | {
        "TRITON_INTERPRET": "0",
        "PYTHONPATH": str(REPOSITORY),
        "TRITON_CACHE_DIR": str(tmp_path),
    }
    result = subprocess.run(
        [sys.executable, "-m", "tests.engine.compile_kernels"],
        env=env,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    compiled, unforeseen = map(str.split, result.stdout.splitlines())
    assert unforeseen == ["add_values", "update_rows"]
    assert compiled == [
        *(
            "add_values",
            "chain_backward",
            "chain_forward",
            "gather_batch",
            "lrn_backward",
            "lrn_forward",
            "pool_backward",
            "pool_forward",
        ),
        *("softmax_loss_kernel", "sum_gradients", "sum_moments", "update_rows"),
    ]
