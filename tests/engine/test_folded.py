"""Weights folded and packed for inference on the CPU follow every change to the blobs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, example, given
from hypothesis import strategies as st

import caffe_compat as caffe
from caffe_compat import CaffeError
from caffe_compat.engine.cpu import columns

from ..nets import assert_close, chain, conv, data, inputs, layer, linear, write_solver

BODY = conv("data -> a", 5) + chain("a", "norm scale relu") + linear("a -> score", 4)
IMAGES = np.random.RandomState(0).randn(3, 3, 6, 6).astype(np.float32)


def deployed(body=BODY, phase=caffe.TEST, shape=IMAGES.shape):
    Path("deploy.prototxt").write_text(inputs(data=shape) + body)
    return caffe.Net("deploy.prototxt", phase)


def scores(net):
    """By the fused pass, having checked them against the pass that goes layer by layer."""
    fused = net.forward()["score"].copy()
    net._forward(0, len(net.layers) - 2)  # by number, since names may repeat
    assert_close(fused, net.forward(start=net._layer_names[-1])["score"], 1e-5)
    return fused


def edit_a_weight(net):
    net.params["convolution_a"][0].data[1] *= -3


def edit_the_factor(net):
    net.params["batchnorm_a"][1].data[...] = 2
    net.params["batchnorm_a"][2].data[...] = 1


def load_other_weights(net):
    deployed().save("other.caffemodel")
    net.copy_from("other.caffemodel")


def share_other_weights(net):
    net.share_with(deployed())


def reshape(net):
    net.blobs["data"].reshape(1, 3, 6, 6)
    net.blobs["data"].data[...] = IMAGES[1]


@pytest.mark.parametrize(
    "change", [edit_a_weight, edit_the_factor, load_other_weights, share_other_weights, reshape]
)
def test_a_change_shows_in_the_next_pass(change):
    net = deployed()
    net.blobs["data"].data[...] = IMAGES
    before = scores(net)
    change(net)
    assert not np.allclose(scores(net)[0], before[0])


def test_an_array_that_is_held_stays_live():
    net = deployed()
    net.blobs["data"].data[...] = IMAGES
    weight, before = net.params["innerproduct_score"][0].data, scores(net)
    weight[...] = 0
    assert not np.allclose(scores(net), before)


def test_statistics_that_another_net_gathers_are_seen():
    net, gatherer = deployed(), deployed(phase=caffe.TRAIN)
    net.share_with(gatherer)
    net.blobs["data"].data[...] = IMAGES
    before = scores(net)
    gatherer.forward(data=IMAGES)
    assert not np.allclose(scores(net), before)


def test_a_solvers_steps_are_seen():
    body = linear("data -> score", 4)
    loss = layer("SoftmaxWithLoss", "score label -> loss")
    solver = caffe.get_solver(write_solver("", data("crop_size: 6 scale: 0.01") + body + loss))
    net = deployed(body)
    net.share_with(solver.net)
    net.blobs["data"].data[...] = IMAGES
    before = scores(net)
    solver.step(1)
    assert not np.allclose(scores(net), before)


sizes = st.integers(1, 4)


@given(
    shape=st.tuples(sizes, st.integers(1, 19), st.integers(1, 9), st.integers(1, 9)),
    outputs=st.integers(1, 19),
    window=st.tuples(sizes, sizes, sizes, st.integers(0, 5), sizes, sizes),
    parts=st.lists(
        st.sampled_from(["norm", "scale", "gain", "relu", "leaky", "drop"]), unique=True
    ),
)
@example(
    shape=(2, 7, 1, 1), outputs=5, window=(2, 1, 2, 5, 3, 1), parts=[]
)  # windows of padding alone
@example(shape=(1, 12, 7, 2), outputs=11, window=(1, 1, 3, 1, 4, 1), parts=[])
def test_any_convolution_and_chain_folds(shape, outputs, window, parts):
    height, width, stride, pad, dilation, group = window
    assume(min(shape[2] - dilation * (height - 1), shape[3] - dilation * (width - 1)) + 2 * pad > 0)
    options = f"kernel_h: {height} kernel_w: {width} stride: {stride} pad: {pad} dilation: {dilation} group: {group}"
    shape = shape[0], shape[1] * group, *shape[2:]
    body = conv("data -> a", outputs * group, options) + chain("a", " ".join(parts))
    net = deployed(body + linear("a -> score", outputs), shape=shape)
    for each in net.layers:
        for blob in each.blobs:
            blob.data = np.random.RandomState(blob.count).uniform(
                -(blob.data.ndim > 1), 1, blob.shape
            )
    net.blobs["data"].data = np.random.RandomState(0).randn(*shape)
    scores(net)


ENDINGS = {
    "relu": chain("a", "relu"),
    "leaky": chain("a", "leaky"),
    "relu6": layer("ReLU6", "a -> a"),
    "clip": layer("Clip", "a -> a", "clip_param { min: -1 max: 2 }"),
    "sum and relu": layer("Eltwise", "a b -> a") + chain("a", "relu"),
    "sum and relu6": layer("Eltwise", "a b -> a") + layer("ReLU6", "a -> a"),
}


def two_convolutions(monkeypatch, ending):
    monkeypatch.setattr(columns, "_MOST_INFERRED", 0)
    return deployed(conv("data -> b", 5) + chain("b", "relu") + conv("b -> a", 5) + ENDINGS[ending])


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("cause", ["input", "weight", "bias", "overflow"])
def test_an_epilogue_hides_no_nan(monkeypatch, ending, cause):
    net, images = two_convolutions(monkeypatch, ending), IMAGES.copy()
    weight, bias = net.params["convolution_a"]
    if cause == "overflow":  # the first top is infinite, and the second sums both signs
        images[1] *= 1e30
        net.params["convolution_b"][0].data[...] *= 1e20
    else:
        {"input": images[1], "weight": weight.data, "bias": bias.data}[cause].flat[0] = np.nan
    net.forward(data=images, end="convolution_b")  # a partial pass goes layer by layer
    right = np.isnan(net.forward(start="relu_b")["a"]).any((1, 2, 3))
    assert right[1]
    for _ in range(2):  # the second pass fuses more
        assert np.isnan(net.forward()["a"]).any((1, 2, 3)).tolist() == right.tolist()


def test_finite_values_need_no_pass_for_their_activations(monkeypatch):
    net = two_convolutions(monkeypatch, "sum and relu")
    for _ in range(2):
        net.forward(data=IMAGES)
    with torch.profiler.profile() as profile:
        net.forward()
    names = [event.name for event in profile.events()]
    assert names.count("mkldnn::_convolution_pointwise") == 2
    assert "aten::relu_" not in names


def test_nan_passes_through_a_relu():
    images = IMAGES.copy()
    images[1, 0, 0, 0] = np.nan
    assert np.isnan(deployed().forward(data=images)["score"]).all(1).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("body", "shape", "cause"),
    [
        (BODY, (3, 2, 6, 6), "its weights are for 3 channels"),
        (BODY, (3, 3, 7, 7), "its weights take"),
        (layer("BatchNorm", "data -> score"), (3, 1, 6, 6), "not of 3 channels"),
        (inputs(x=IMAGES.shape) + layer("Eltwise", "x data -> score"), (1, 3, 6, 6), "one shape"),
    ],
)
def test_a_bottom_that_no_longer_fits_is_refused(body, shape, cause):
    net = deployed(body)
    net.blobs["data"].reshape(*shape)
    with pytest.raises(CaffeError, match=cause):
        net.forward()


def test_a_solvers_blob_shows_the_gradient_of_its_first_value():
    loss = layer("SoftmaxWithLoss", "score label -> loss")
    body = conv("data -> a", 5) + chain("a", "relu") + linear("a -> score", 4)
    solver = caffe.get_solver(write_solver("", data("scale: 0.01") + body + loss))
    solver.step(1)
    blob = solver.net.blobs["a"]
    assert torch.equal(*(torch.from_numpy(array != 0) for array in (blob.diff, blob.data)))
