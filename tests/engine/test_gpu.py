"""The command line on a GPU."""

import os
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import caffe_compat as caffe
from caffe_compat import TRAIN, to_torch
from caffe_compat.engine.engine import Engine
from caffe_compat.engine.streams import Replayed, SideStream
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..compare import assert_same_log
from ..nets import (
    SMALL_NET,
    assert_close,
    chain,
    data,
    dims,
    layer,
    linear,
    make_project,
    refusal,
    run,
    stored,
    write_solver,
)
from ..solver.test_ranks import finish, start

pytestmark = pytest.mark.gpu

DEVICE = torch.device("cuda:0")
NO_DROPOUT = SMALL_NET.replace(chain("a", "drop"), "")
BUSY = 'momentum: 0.9 test_iter: 5 test_interval: 4 snapshot: 5 average_loss: 3 lr_policy: "step" stepsize: 4 gamma: 0.5'


@pytest.mark.parametrize(
    "settings", ["", "display: 3 clip_gradients: 3", "iter_size: 2 snapshot_diff: true"]
)
def test_the_gpu_follows_the_cpu(settings):
    command = f"train -solver {write_solver(f'{BUSY} {settings}', NO_DROPOUT)} --precision fp32"
    cpu_log, cpu = run(command), stored("run_iter_10")
    gpu_log = run(f"{command} -gpu 0")
    assert_close(stored("run_iter_10"), cpu, 1e-4)
    assert_same_log(
        *([line for line in log if "clipping" not in line] for log in (gpu_log, cpu_log))
    )
    assert_same_log(
        *(["Solving", *(line for line in log if "clipping" in line)] for log in (gpu_log, cpu_log))
    )
    command = "test -model net.prototxt -weights run_iter_10.caffemodel -iterations 6"
    Path("net.prototxt").write_text(NO_DROPOUT.replace("mirror: true", ""))
    assert_same_log(run(f"{command} -gpu 0"), run(command))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_resuming_follows_the_unbroken_run(precision):
    command = f"train -solver {write_solver(f'solver_mode: GPU {BUSY}')} --precision {precision}"
    run(command)
    unbroken = stored("run_iter_10")
    run(f"{command} -snapshot run_iter_5.solverstate")
    assert_close(stored("run_iter_10"), unbroken, 1e-4)


def test_steps_between_displays_never_wait_for_the_device():
    settings = 'display: 0 max_iter: 1000 lr_policy: "inv" gamma: 0.1 power: 1 clip_gradients: 1'
    solver = Solver(read_solver(write_solver(settings)), Engine(DEVICE, "fp16"))
    solver.step(5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(900):
            solver.iterate()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert solver.train_step.unread == 900


def test_a_side_job_follows_an_event_within_the_latest_replay():
    """Several ranks' sums rest on this: the job sees the first addition, and not yet the second."""
    side, event = SideStream(enabled=True), torch.cuda.Event(external=True)
    x = torch.zeros((), device=DEVICE)

    def add_twice():
        torch.cuda._sleep(10**8)
        x.add_(1)
        side.run(event.record)
        torch.cuda._sleep(10**9)
        x.add_(1)
        side.join()

    replayed, seen = Replayed(add_twice, True, side), torch.zeros(6, device=DEVICE)
    for slot in seen:
        replayed()
        side.run(partial(slot.copy_, x), after=event)
        side.join()
    assert replayed._captured
    assert seen[2:].tolist() == [5, 7, 9, 11]


def share_a_card_if_need_be():
    if torch.cuda.device_count() < 2:  # NCCL wants a card for each rank, but gloo does not
        os.environ["LOCAL_RANK"], new_group = "0", dist.new_group
        dist.new_group = lambda backend, timeout: new_group(backend="gloo", timeout=timeout)


def test_ranks_on_gpus_follow_ranks_on_the_cpu():
    write_solver("momentum: 0.9", NO_DROPOUT)
    finish(start())
    cpu = stored("run_iter_10")
    for path in Path().glob("run_iter_*"):
        path.unlink()
    log = finish(start("-gpu all --precision fp32", prepare=share_a_card_if_need_be))
    assert "Running without" not in log
    assert_close(stored("run_iter_10"), cpu, 1e-4)


def test_divergence_between_displays_is_dated():
    net = data() + linear("data -> a", 1) + layer("EuclideanLoss", "a label -> loss")
    assert "the loss is inf at iteration 5" in refusal(
        f"train -gpu 0 -solver {write_solver('base_lr: 0.003 display: 0', net)}"
    )


def test_random_dummy_data_is_drawn_anew_for_every_pass():
    source = layer(
        "DummyData",
        "-> x t",
        f'dummy_data_param {{ {dims((4, 3))} data_filler {{ type: "gaussian" }} }}',
    )
    command = f"train --precision fp32 -solver {write_solver('', source + linear('x -> y', 3) + layer('EuclideanLoss', 'y t -> loss'))}"
    assert_same_log(run(f"{command} -gpu 0"), run(command))


def test_to_torch_moves_to_the_gpu():
    write_solver(net=NO_DROPOUT)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    cpu, gpu = (
        to_torch("net.prototxt", phase=TRAIN, seed=1).to(device) for device in ("cpu", "cuda")
    )
    for _ in range(2):
        torch.testing.assert_close(gpu(), cpu(), check_device=False)


@pytest.mark.parametrize(
    "name",
    [
        "simplenet/released",
        "simplenet/cifar10_literal",
        "simplenet/table3/lrn",
        "simplenet/mnist",
        "report/alexnet_sgd",
        "report/resnet18_sgd",
    ],
)
def test_whole_nets_follow_the_plain_path(name):
    make_project(images=128)
    settings = ["type=SGD", "momentum=0.9", "base_lr=1e-7", "weight_decay=0", "test_iter="]
    definition, results = read_solver(f"solvers/{name}.prototxt", settings), []
    for tuned in True, False:
        solver = Solver(definition, Engine(DEVICE, "fp32", tuned=tuned))
        losses = [solver.train_step(1e-7).loss.item() for _ in range(5)]
        weights = [
            each.blob for each in solver.net.learnables if each.lr_mult and each.blob.ndim > 1
        ]
        results.append(
            (losses, [solver.arena.view(solver.arena.history[0], blob) for blob in weights])
        )
    (losses, steps), (plain_losses, plain_steps) = results
    assert_close(losses, plain_losses, 1e-4)
    # Among millions of ReLU inputs a few round to the other side of zero, which shows in a gradient.
    assert max((a - b).norm() / b.norm() for a, b in zip(steps, plain_steps, strict=True)) < 0.03


def test_pycaffe_on_the_gpu_follows_the_cpu():
    results = []
    for set_mode in caffe.set_mode_gpu, caffe.set_mode_cpu:
        set_mode()
        solver = caffe.get_solver(
            write_solver("base_lr: 1e-4 test_iter: 1 test_interval: 2", NO_DROPOUT)
        )
        solver.step(6)
        solver.net.params["scale_a"][1].data[...] = 1
        solver.step(1)
        blobs = {"b": solver.net.blobs["b"].data, "score diff": solver.net.blobs["score"].diff}
        results.append(blobs | {"test": solver.test_nets[0].forward()["loss"]})
    assert_close(*results, 1e-2)  # the GPU trains in tf32


def test_the_other_commands():
    assert "Precision: tf32" in run(f"time -solver {write_solver()} -gpu 0")
    assert any(
        line.startswith("Average Forward-Backward")
        for line in run("time -model net.prototxt -gpu 0 --precision bf16 -iterations 2")
    )
    assert f"Name:                          {torch.cuda.get_device_name(0)}" in run(
        "device_query -gpu 0"
    )
    assert "the GPUs here are 0" in refusal("device_query -gpu 99")
