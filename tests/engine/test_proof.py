"""A fast node that is wrong, or cannot run, is named and runs plain."""

from pathlib import Path

import numpy as np
import pytest
import torch

import caffe_compat as caffe
from caffe_compat.engine import engine as engines
from caffe_compat.engine import proof, stand_ins
from caffe_compat.engine.activations import relu
from caffe_compat.engine.cpu import chain as cpu_chain
from caffe_compat.engine.cpu import columns, folded, loss, lrn, onednn, pooling, update
from caffe_compat.engine.engine import Engine
from caffe_compat.layers.base import LAYER_TYPES
from caffe_compat.layers.neuron import ReLU
from caffe_compat.layers.normalization import BatchNorm
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..compare import assert_same_log
from ..nets import (
    SMALL_NET,
    assert_close,
    chain,
    conv,
    inputs,
    layer,
    linear,
    run,
    stored,
    write_solver,
)
from .cases import FUSED, NETS, fused
from .rehearsal import rehearse

CPU = torch.device("cpu")
SETTINGS = (
    "momentum: 0.9 base_lr: 0.001 weight_decay: 0.5 max_iter: 3 test_iter: 1 test_interval: 3"
)


def spoil(monkeypatch, owner, name, change):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: change(right(*args, **options)))


def channels_last_only(monkeypatch):
    """A library whose channels-last convolution loses its last column."""
    right = torch.convolution

    def wrong(x, weight, *rest):
        y = right(x, weight, *rest)
        last = not y.is_meta and y.numel() and weight.stride(1) == 1
        return y * (torch.arange(y.shape[3]) < y.shape[3] - 1) if last else y

    wrong.__name__ = "convolution"
    monkeypatch.setattr(torch, "convolution", wrong)
    monkeypatch.setattr(columns, "_MOST_TRAINED", 0)


def no_compiler(_):
    raise RuntimeError("Python.h: No such file or directory\nand more")


def wrong_epilogue(monkeypatch):
    monkeypatch.setattr(columns, "_MOST_INFERRED", 0)
    monkeypatch.setitem(onednn._EPILOGUES, relu, ("sigmoid", 0))


def stale_statistics(monkeypatch):
    right = cpu_chain._CpuChain.forward

    def wrong(*args):
        with monkeypatch.context() as patch:
            patch.setattr(BatchNorm, "accumulate", lambda *_: None)
            return right(*args)

    monkeypatch.setattr(cpu_chain._CpuChain, "forward", wrong)


# fmt: off
FAULTS = {
    "value": ("small", lambda m: spoil(m, cpu_chain._CpuChain, "forward", lambda y: y * 1.02), '"batchnorm_a", "scale_a", "relu_a", "dropout_a" gives wrong values'),
    "nan": ("lrn", lambda m: spoil(m, lrn._Normalize, "forward", lambda y: y * torch.nan), '"lrn_c" gives wrong values'),
    "gradient": ("small", lambda m: spoil(m, cpu_chain._CpuChain, "backward", lambda d: (d[0], d[1] * 1.1, *d[2:])), '"dropout_a" gives wrong gradients'),
    "statistics": ("small", stale_statistics, '"dropout_a" gives wrong values'),
    "library": ("grouped, strided, dilated", channels_last_only, '"convolution_b" gives wrong values'),
    "folded": ("small", lambda m: spoil(m, folded, "_linear", lambda f: lambda x: f(x).flip(1)), '"innerproduct_score" gives wrong values'),
    "epilogue": ("frozen convolution", wrong_epilogue, '"relu_a" gives wrong values'),
    "pooling": ("small", lambda m: spoil(m, pooling, "_along", lambda y: y * 1.1), '"pooling_b" gives wrong values'),
    "build": ("lrn", lambda m: spoil(m, lrn, "_window_sums", no_compiler), '"lrn_c" cannot run (RuntimeError: Python.h: No such file or directory)'),
    "columns": ("lrn", lambda m: spoil(m, columns.Columns, "backward", lambda d: (d[0], -d[1], *d[2:])), '"convolution_b" gives wrong gradients'),
    "loss": ("small", lambda m: spoil(m, loss._RowLoss, "forward", lambda y: y * 1.02), '"softmaxwithloss_loss" gives wrong values'),
    "update": ("small", lambda m: m.setattr(update.CpuUpdate, "_step", lambda *_: None), "the update gives wrong values"),
}
# fmt: on


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_named_and_the_figures_are_the_plain_paths(fault, monkeypatch, fallbacks):
    name, put_in, said = FAULTS[fault]
    if fault in ("folded", "epilogue", "columns") and not onednn.is_available():
        pytest.skip("needs oneDNN")
    command = f"train -solver {write_solver(SETTINGS, NETS[name])}"
    plain_log, plain = run(f"{command} --plain"), stored("run_iter_3")
    put_in(monkeypatch)
    log = run(command)
    assert any(said in line for line in log)
    assert_same_log(log, plain_log)
    assert_close(stored("run_iter_3"), plain, 1e-4)
    fallbacks.clear()


def test_a_wrong_triton_kernel_runs_plain_inside_the_graph(monkeypatch, fallbacks):
    from caffe_compat.engine.kernels import chain as kernels

    card = rehearse(monkeypatch)
    net = NETS["norm alone"]
    command = f"train -solver {write_solver('momentum: 0.9 max_iter: 4 weight_decay: 0.5', net)}"
    plain_log = run(f"{command} --plain")
    spoil(monkeypatch, kernels._Chain, "forward", torch.neg)
    assert_same_log(run(command), plain_log)
    assert card.replays == 2
    assert 'net.prototxt:2: layer "convolution_a": the fast form' in fallbacks[0]
    fallbacks.clear()


def test_a_librarys_fault_is_caught_in_pycaffes_passes_by_layer(monkeypatch, fallbacks):
    Path("net.prototxt").write_text(
        "force_backward: true\n" + inputs(x=(2, 3, 5, 5)) + conv("x -> y", 4)
    )
    channels_last_only(monkeypatch)
    net = caffe.Net("net.prototxt", caffe.TRAIN)
    assert net.forward(x=np.ones((2, 3, 5, 5)))["y"].all()
    net.backward(y=np.ones((2, 4, 5, 5)))
    assert net.params["convolution_y"][1].diff.tolist() == [50] * 4
    assert fallbacks.pop()


@pytest.mark.skipif(not onednn.is_available(), reason="needs oneDNN")
def test_the_form_that_a_larger_input_brings_is_checked_too(monkeypatch, fallbacks):
    Path("net.prototxt").write_text(inputs(x=(1, 3, 9, 9)) + conv("x -> y", 8) + chain("y", "relu"))
    monkeypatch.setitem(onednn._EPILOGUES, relu, ("sigmoid", 0))
    net = caffe.Net("net.prototxt", caffe.TEST)
    small = net.forward()["y"][0, :, 4, 4].copy()
    assert not fallbacks
    net.blobs["x"].reshape(1, 3, 64, 64)
    np.testing.assert_allclose(net.forward()["y"][0, :, 4, 4], small, atol=1e-6)
    assert '"relu_y" gives wrong values' in fallbacks.pop()


def test_the_proof_leaves_no_trace(monkeypatch):
    command, before = f"train -solver {write_solver(SETTINGS)}", torch.get_rng_state()
    run(command)
    proven = stored("run_iter_3")
    assert torch.equal(torch.get_rng_state(), before)
    monkeypatch.setattr(proof, "persisting", lambda _: None)
    run(command)
    assert_close(stored("run_iter_3"), proven, 0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_rounding_trips_nothing(precision):
    for name, net in NETS.items():
        solver = Solver(read_solver(write_solver(SETTINGS, net)), Engine(CPU, precision))
        solver.train_step(0)
        solver.test_runners[0].score()
        assert set(solver.engine.verdicts.values()) == {None}, name


def test_an_input_of_ever_new_sizes_is_proven_once_and_a_tiny_one_anew():
    body = conv("x -> a", 3) + chain("a", "relu") + conv("a -> b", 3) + chain("b", "relu")
    Path("net.prototxt").write_text(
        inputs(x=(1, 3, 9, 9)) + body + conv("b -> c", 3) + chain("c", "relu")
    )
    net = caffe.Net("net.prototxt", caffe.TEST)
    for sizes, proofs in (range(8, 40), 2), ([3], 4):  # alike layers share one
        for size in sizes:
            net.blobs["x"].reshape(1, 3, size, size)
            net.forward()
        assert len(net._passes._engine.verdicts) == proofs


def test_costly_layers_are_proven_on_less(monkeypatch):
    monkeypatch.setattr(stand_ins, "_MAX_WEIGHTS", 40)
    monkeypatch.setattr(stand_ins, "_CPU_BUDGET", 1)
    monkeypatch.setattr(stand_ins, "_MIN_ROWS", 1)
    for name in "residual", "fully connected", "deconvolution", "residual after a bias":
        solver = Solver(read_solver(write_solver("", NETS[name])), Engine(CPU))
        solver.train_step(0)
        assert list(solver.engine.verdicts.values()) == [None] * len(FUSED[name][0].split())


def test_a_subclass_is_not_taken_for_its_base(monkeypatch):
    class Capped(ReLU):
        def forward(self, x):
            return x.clamp(0, 0.1)

    monkeypatch.setitem(LAYER_TYPES, "Capped", Capped)
    net = SMALL_NET.replace('type: "ReLU"', 'type: "Capped"')
    solver = Solver(read_solver(write_solver("", net)), Engine(CPU))
    assert fused(solver.train_step.runner) == "CNS D P I >"
    command = "train -solver solver.prototxt"
    assert_same_log(run(command), run(f"{command} --plain"))


def test_triton_that_cannot_build_is_done_without(monkeypatch, fallbacks):
    from caffe_compat.engine.kernels import update

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert engines._triton_works(CPU, torch.float32) or torch.cuda.is_available()
    spoil(monkeypatch, update, "add_gradient", no_compiler)
    assert not engines._triton_works(CPU, torch.float32)
    assert "Python's headers" in fallbacks.pop()


@pytest.mark.parametrize("rate", [1e-6, 1e-10, 1e-14, 1e-17, 1e-30])
def test_a_tiny_rate_keeps_its_digits(rate):
    net = inputs(x=(2, 3), t=(2, 2)) + linear("x -> y", 2) + layer("EuclideanLoss", "y t -> loss")
    solver = caffe.get_solver(write_solver(f"base_lr: {rate} momentum: 0.9 weight_decay: 0.5", net))
    bias = solver.net.params["innerproduct_y"][1]
    before = bias.data.copy()
    solver.step(1)
    np.testing.assert_allclose(bias.diff, 1.5 * rate * before, rtol=1e-5)
