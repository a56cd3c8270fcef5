"""ArcFace's margin, OSVOS's loss and DenseBlock, as built into the judge called flownet."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import caffe_compat as caffe
from caffe_compat import TEST, CaffeError

from .. import judge
from ..compare import layer_matches_caffe, layer_net, seeded
from ..nets import GAUSSIAN, assert_close, inputs, layer
from .exports import exports_match, module_of

FIXED_LABELS = "propagate_down: true propagate_down: false"
IMAGE = (2, 3, 4, 5)
DENSE = f"""denseblock_param {{ numTransition: 2 growthRate: 2 Filter_Filler {GAUSSIAN}
    BN_Scaler_Filler {GAUSSIAN} BN_Bias_Filler {GAUSSIAN} use_dropout: false %s }}"""


def test_arcfaces_margin():
    cosines, labels = np.linspace(-0.99, 0.99, 48).reshape(24, 2), np.arange(24) % 2
    options = f"cosin_add_m_param {{ m: 0.6 }} {FIXED_LABELS}"
    layer_matches_caffe("CosinAddm", options, cosines, labels, fork=("arcface", "flownet"))


def test_arcfaces_margin_spares_a_test_and_a_cosine_of_1_as_on_the_forks_gpu():
    module = module_of(layer_net("CosinAddm", "", (2, 1), (2,))[0])
    x, labels = torch.tensor([[1.0], [-1.0]], requires_grad=True), torch.zeros(2)
    module(x, labels).sum().backward()
    assert x.grad.tolist() == [[1], [1]]
    assert torch.equal(module.eval()(x, labels), x)


def test_osvoss_loss():
    targets, fork = np.arange(120).reshape(IMAGE) % 7 % 3 / 2, ("osvos", "flownet")
    layer_matches_caffe("SigmoidCrossEntropyBalanceLoss", FIXED_LABELS, IMAGE, targets, fork=fork)


def test_a_dense_block_reads_the_sums_of_the_forks_cpu():
    text = inputs(x=IMAGE) + layer("DenseBlock", "x -> y", DENSE % "")
    Path("net.prototxt").write_text(text)
    net = caffe.Net("net.prototxt", TEST)
    for i, blob in enumerate(net.layers[1].blobs):
        values = seeded(str(i), blob.data.shape)
        blob.data[...] = np.abs(values) + 0.5 if i >= 8 else values
    net.save("w.caffemodel")
    given, state = {"x": np.float32(seeded("x", IMAGE))}, {"phase": TEST, "level": 0, "stages": []}
    theirs = judge.ask("passes", text, given, "flownet", seed=1, weights="w.caffemodel", **state)
    net.copy_from("w.caffemodel")
    assert_close(net.forward(**given)["y"], theirs["output y"], 1e-5)
    exports_match(text.replace("numTransition: 2", "numTransition: 1"))


def test_a_dense_block_learns_as_on_the_forks_gpu():
    module = module_of(inputs(x=IMAGE) + layer("DenseBlock", "x -> y", DENSE % ""))
    (block,), x = module.layers.values(), torch.tensor(seeded("x", IMAGE)).float()
    norm = nn.BatchNorm2d(3)
    norm.weight.data, norm.bias.data = block.scale0.data.view(3), block.shift0.data.view(3)
    added = torch.conv_transpose2d(norm(x).relu(), block.kernel0.transpose(0, 1), padding=1)
    torch.testing.assert_close(module(x)[:, 3:5], added)
    torch.testing.assert_close(block.variance0.view(3), norm.running_var)
    torch.testing.assert_close(block.mean0.view(3), norm.running_mean)


def test_a_dense_block_with_bottlenecks_is_refused():
    with pytest.raises(CaffeError, match="use_BC"):
        module_of(inputs(x=IMAGE) + layer("DenseBlock", "x -> y", DENSE % "use_BC: true"))
