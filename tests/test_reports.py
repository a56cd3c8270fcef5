"""Faults that people have reported in Caffe and in its converters, each with its address."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import caffe_compat as caffe
from caffe_compat import TEST, TRAIN, CaffeError
from caffe_compat.proto.binary import array_to_blob
from caffe_compat.proto.schema import NetParameter, SolverState
from caffe_compat.views.monitor.logs import TRAIN_LOSS, read_runs

from .compare import net_matches_caffe, solver_matches_caffe
from .nets import (
    REPOSITORY,
    SMALL_NET,
    assert_close,
    conv,
    inputs,
    layer,
    linear,
    loaded,
    pool,
    refusal,
    run,
    stored,
    write_solver,
)

TRAINING = "train -solver solver.prototxt"
NORM = inputs(x=(2, 1)) + layer("BatchNorm", "x -> y", "batch_norm_param { eps: 0 }", "norm")


def load(text, weights=None, phase=TEST):
    Path("net.prototxt").write_text(text)
    return loaded("net.prototxt", weights, phase, seed=1)


def weights_of(name, *arrays):
    blobs = [array_to_blob(np.float32(array)) for array in arrays]
    model = NetParameter(layer=[{"name": name, "blobs": blobs}])
    Path("net.caffemodel").write_bytes(model.SerializeToString())
    return "net.caffemodel"


# https://github.com/MTLab/onnx2caffe/issues/3
@pytest.mark.parametrize(("rounding", "size"), [("", 57), ("round_mode: FLOOR", 56)])
def test_pooling_rounds_up_unless_told_otherwise(rounding, size):
    net = load(
        inputs(x=(1, 1, 112, 112)) + pool("x -> y", f"kernel_size: 3 stride: 2 pad: 1 {rounding}")
    )
    assert net(torch.ones(1, 1, 112, 112)).shape == (1, 1, size, size)


# https://github.com/microsoft/MMdnn/issues/463
def test_an_average_counts_its_padding_but_not_its_overhang():
    net = load(inputs(x=(1, 1, 4, 4)) + pool("x -> y", "pool: AVE kernel_size: 3 stride: 2 pad: 1"))
    shares = torch.tensor([2 / 3, 1, 1 / 2])
    torch.testing.assert_close(net(torch.ones(1, 1, 4, 4))[0, 0], shares.outer(shares))


# https://github.com/BVLC/caffe/issues/4885
def test_batch_norm_divides_its_sums_by_the_third_blob():
    net = load(NORM, weights_of("norm", [10], [40], [10]))
    assert net(torch.tensor([[1.0], [5.0]])).tolist() == [[0], [2]]


# https://github.com/NVIDIA/caffe/issues/436
def test_statistics_with_a_zero_factor_count_as_zeros_and_get_a_warning(caplog):
    text, x = NORM.replace("eps: 0", "eps: 0.25"), torch.tensor([[1.0], [5.0]])
    assert load(text, weights_of("norm", [1], [3.75], [1]))(x).tolist() == [[0], [2]]
    assert not caplog.text
    assert load(text, weights_of("norm", [1], [3.75], [0]))(x).tolist() == [[2], [10]]
    assert re.search("third blob is 0.*set that blob to 1", caplog.text)


# https://github.com/BVLC/caffe/issues/5171
def test_siamese_batch_norms_share_their_blobs_by_name():
    names = 'param { name: "mean" } param { name: "variance" } param { name: "factor" }'
    text = inputs(a=(4, 2), b=(4, 2))
    text += layer("BatchNorm", "a -> left", names) + layer("BatchNorm", "b -> right", names)
    net_matches_caffe(text, TRAIN)
    multipliers = [(x.lr_mult, x.decay_mult) for x in load(text, phase=TRAIN).learnables]
    assert multipliers == [(0, 0)] * 3


# https://github.com/BVLC/caffe/issues/2015
def test_an_in_place_layer_does_not_spoil_an_earlier_gradient(caplog):
    text = inputs(x=(2, 3)) + layer("Sigmoid", "x -> y", name="squash")
    text += layer("Scale", "y -> y", "scale_param { filler { value: 3 } }", "triple")
    x = torch.zeros(2, 3, requires_grad=True)
    load(text, phase=TRAIN)(x).sum().backward()
    assert x.grad.unique().tolist() == [0.75]
    assert re.search('"triple".*overwrites what "squash" needs', caplog.text)


# https://github.com/BVLC/caffe/issues/3697
def test_a_resumed_run_reads_on_where_it_stopped():
    write_solver("snapshot: 5")
    run(TRAINING)
    unbroken = stored("run_iter_10")
    run(f"{TRAINING} -snapshot run_iter_5.solverstate")
    assert_close(stored("run_iter_10"), unbroken, 0)

    state = SolverState.FromString(Path("run_iter_5.solverstate").read_bytes())
    caffes = SolverState(iter=state.iter, learned_net=state.learned_net, history=state.history)
    Path("caffes.solverstate").write_bytes(caffes.SerializeToString())
    fresh, resumed = (caffe.get_solver("solver.prototxt") for _ in range(2))
    resumed.restore("caffes.solverstate")
    for solver in fresh, resumed:
        solver.step(1)
    assert resumed.net.blobs["label"].data.tolist() == fresh.net.blobs["label"].data.tolist()


# https://github.com/microsoft/caffe/issues/111
def test_resuming_takes_the_base_rate_from_the_file_and_the_step_from_the_snapshot():
    write_solver('lr_policy: "multistep" gamma: 0.5 stepvalue: 2 max_iter: 5')
    run(TRAINING)
    write_solver('lr_policy: "multistep" gamma: 0.5 stepvalue: 50 base_lr: 0.004')
    assert "Iteration 5, lr = 0.002" in run(f"{TRAINING} -snapshot run_iter_5.solverstate")


# https://github.com/BVLC/caffe/issues/4181
def test_a_caffemodel_given_as_a_snapshot_is_explained():
    write_solver("max_iter: 1")
    run(TRAINING)
    message = refusal(f"{TRAINING} -snapshot run_iter_1.caffemodel")
    assert all(word in message for word in ("-snapshot", ".solverstate", "-weights"))


# https://github.com/BVLC/caffe/issues/4189
@pytest.mark.parametrize("device", ["", pytest.param("-gpu 0", marks=pytest.mark.gpu)])
def test_two_runs_of_one_seed_are_equal(device):
    write_solver()
    run(f"{TRAINING} --deterministic {device}")
    first = stored("run_iter_10")
    run(f"{TRAINING} --deterministic {device}")
    assert_close(stored("run_iter_10"), first, 0)


# https://github.com/BVLC/caffe/issues/6199
def test_clipping_acts_on_the_sum_over_iter_size():
    solver_matches_caffe("clip_gradients: 0.5 iter_size: 3 max_iter: 3", end=3)


# https://github.com/BVLC/caffe/issues/4267
def test_an_hdf5_snapshot_of_names_with_slashes_reads_back():
    write_solver("snapshot_format: HDF5", SMALL_NET.replace("convolution_a", "conv1/7x7_s2"))
    solver = caffe.get_solver("solver.prototxt")
    solver.solve()
    net = caffe.Net("net.prototxt", TEST, weights="run_iter_10.caffemodel.h5")
    np.testing.assert_array_equal(*(x.params["conv1/7x7_s2"][0].data for x in (net, solver.net)))


# https://github.com/BVLC/caffe/issues/5422
@pytest.mark.parametrize("speed", ["", " (31.4 iter/s, 3.18s/100 iters)"])
def test_a_loss_line_is_read_with_or_without_its_speed(speed):
    prefix = "I0102 07:01:09.830057 15437 solver.cpp:218]"
    Path("train.log").write_text(f"{prefix} Iteration 100{speed}, loss = 0.25\n")
    assert read_runs(["train.log"])[0].curves[TRAIN_LOSS].points == {100: 0.25}


# https://github.com/BVLC/caffe/pull/5836
def test_equal_scores_are_right_only_for_the_highest_class():
    net = load(inputs(x=(4, 4), label=(4,)) + layer("Accuracy", "x label -> y"))
    assert [net(torch.ones(4, 4), torch.full([4], n)).item() for n in (0.0, 2.0, 3.0)] == [0, 0, 1]


# https://github.com/razorx89/caffe-wrn-generator/issues/1
def test_a_diverged_run_does_not_carry_on_at_a_loss_of_87():
    net = load(inputs(x=(1, 2), label=(1,)) + layer("SoftmaxWithLoss", "x label -> loss"))
    assert net(torch.tensor([[0, 1e3]]), torch.zeros(1)).item() == pytest.approx(87.3365)
    write_solver("base_lr: 1e30")
    assert re.search(r"(?i)iteration \d", refusal(TRAINING))
    assert not list(Path().glob("*.caffemodel"))


# https://github.com/vadimkantorov/caffemodel2pytorch/issues/11
def test_no_layer_is_skipped():
    text = inputs(a=(1, 1), b=(1, 1)) + layer("Concat", "a b -> y", name="join")
    assert load(text)(torch.zeros(1, 1), torch.ones(1, 1)).tolist() == [[0, 1]]
    with pytest.raises(CaffeError, match=r'net.prototxt:2: .*"join".*no type "Braid"'):
        load(text.replace("Concat", "Braid"))


# https://github.com/vadimkantorov/caffemodel2pytorch/issues/15
def test_a_forks_field_is_named_with_its_line():
    with pytest.raises(
        CaffeError, match=r'net.prototxt:2: .*"dense_crf_param" in BVLC Caffe.*DeepLab'
    ):
        load(inputs(x=(1, 1)) + layer("DenseCRF", "x -> y", "dense_crf_param { }"))


# https://github.com/vadimkantorov/caffemodel2pytorch/issues/18
def test_loading_needs_neither_a_network_nor_protoc():
    Path("net.prototxt").write_text(NORM)
    script = """
import sys
used = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "subprocess.Popen") and used.append(event))
from caffe_compat.proto.definitions import read_net
print(read_net("net.prototxt").layers[1].param.type, used)
"""
    environment = {"PYTHONPATH": str(REPOSITORY), "PATH": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert result.stdout == b"BatchNorm []\n", result.stderr


# https://github.com/opencv/opencv/pull/12775
def test_layers_of_one_name_get_their_shared_weights():
    shared, options = 'param { name: "w" }', "bias_term: false"
    text = inputs(x=(1, 1)) + linear("x -> y", 1, shared, "twin", options)
    text += linear("y -> z", 1, shared, "twin", options)
    assert load(text, weights_of("twin", [[3]]))(torch.ones(1, 1)).item() == 9


# https://github.com/opencv/opencv/issues/15133
def test_the_maximum_of_two_slices():
    text = "force_backward: true\n" + inputs(x=(2, 4, 3, 3)) + layer("Slice", "x -> a b")
    text += layer("Eltwise", "a b -> y", "eltwise_param { operation: MAX }")
    net_matches_caffe(text + layer("Concat", "a b -> slices"))


# https://github.com/asiryan/caffe2onnx/issues/3
def test_a_fully_convolutional_net_keeps_its_classes():
    enlarge = "convolution_param { num_output: 21 group: 21 kernel_size: 4 stride: 2 bias_term: false weight_filler { type: 'bilinear' } }"
    text = inputs(x=(1, 3, 6, 7)) + conv("x -> coarse", 21, "kernel_size: 3 stride: 2 pad: 2")
    text += layer("Deconvolution", "coarse -> fine", enlarge)
    text += layer("Crop", "fine x -> y", "crop_param { axis: 2 offset: 2 }")
    net_matches_caffe(text)
    assert load(text)(torch.ones(1, 3, 6, 7)).shape == (1, 21, 6, 7)


# https://github.com/Coderx7/SimpleNet_Pytorch/issues/2
def test_adadeltas_momentum_is_torchs_rho_and_its_decay_is_per_blob():
    text = layer(
        "DummyData", "-> x", "dummy_data_param { shape { dim: 1 dim: 2 } data_filler { value: 1 } }"
    )
    text += linear("x -> y", 3, "param { decay_mult: 1 } param { decay_mult: 0 }", "fc")
    text += layer("Reduction", "y -> loss", "reduction_param { operation: SUMSQ } loss_weight: 1")
    write_solver('type: "AdaDelta" base_lr: 0.5 momentum: 0.8 delta: 1e-3 weight_decay: 2', text)
    solver = caffe.get_solver("solver.prototxt")
    weight, bias = (torch.tensor(blob.data, requires_grad=True) for blob in solver.net.params["fc"])
    groups = [{"params": weight, "weight_decay": 2}, {"params": bias}]
    optimizer = torch.optim.Adadelta(groups, lr=0.5, rho=0.8, eps=1e-3)
    for _ in range(5):
        optimizer.zero_grad()
        (weight.sum(1) + bias).square().sum().backward()
        optimizer.step()
    solver.step(5)
    for ours, theirs in zip(solver.net.params["fc"], (weight, bias), strict=True):
        assert_close(ours.data, theirs.detach(), 1e-5)
