"""Where Caffe is wrong, we are right and say so; where it is right, we say nothing."""

from pathlib import Path

import pytest
import torch

from caffe_compat import TRAIN
from caffe_compat.lint.hazards import hazards

from ..compare import net_matches_caffe
from ..nets import chain, inputs, layer, linear, loaded

START = (
    "force_backward: true\n"
    + inputs(x=(4, 3, 1, 1))
    + linear("x -> a", 5, options="bias_term: false")
)


def in_place(*kinds):
    return "".join(layer(kind, "a -> a") for kind in kinds)


def load(text):
    Path("net.prototxt").write_text(text)
    return loaded("net.prototxt", phase=TRAIN, seed=1)


# fmt: off
WRONG = [
    (START + in_place("Sigmoid", "Dropout"), 'layer "dropout_a": in Caffe it overwrites what "sigmoid_a" needs'),
    (START + in_place("ReLU", "BatchNorm"), 'layer "batchnorm_a": in Caffe it overwrites what "relu_a" needs'),
    (START + layer("TanH", "a -> b") + layer("Flatten", "b -> c") + chain("c", "leaky"), 'what "tanh_b" needs'),
    (START + layer("Flatten", "a -> b") + chain("b", "relu") + layer("TanH", "a -> c"), '"relu_b" overwrites its bottom'),
    (START + linear("x -> b", 5) + layer("Eltwise", "a b -> a"), "Eltwise cannot give the right result in place"),
    (START + linear("x -> b", 5) + layer("EuclideanLoss", "a b -> loss") + layer("TanH", "loss -> c"), "miscount"),
    (START + layer("Power", "a -> a", "power_param { scale: -2 }"), "Power cannot give the right result in place"),
    (START + in_place("BNLL"), "BNLL cannot give the right result in place"),
]
# fmt: on


@pytest.mark.parametrize(("text", "warning"), WRONG)
def test_caffe_differs_and_we_are_right(text, warning, caplog):
    net = load(text).double()
    assert warning in caplog.text
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        net_matches_caffe(text)

    def outputs(x):
        net.noise.stream.state = start
        result = net(x)
        return tuple(result.values()) if isinstance(result, dict) else result

    start = net.noise.stream.state
    assert torch.autograd.gradcheck(
        outputs, torch.randn(4, 3, 1, 1, dtype=torch.float64, requires_grad=True)
    )


@pytest.mark.parametrize(
    "layers",
    [
        chain("a"),
        chain("a", "leaky drop"),
        in_place("TanH", "ReLU"),
        in_place("Dropout", "Sigmoid"),
    ],
)
def test_harmless_overwrites_pass_in_silence(layers, caplog):
    net_matches_caffe(START + layers)
    assert not caplog.text


def test_a_weighted_loss_that_is_read_counts_once(caplog):
    net = load(
        inputs(a=(1, 2), b=(1, 2))
        + layer("EuclideanLoss", "a b -> loss", "loss_weight: 3")
        + layer("TanH", "loss -> c")
    )
    assert net.loss(net.evaluate({0: torch.ones(1, 2), 1: torch.zeros(1, 2)})) == 3
    assert "miscount" in caplog.text


def test_scale_at_batch_one_accumulates():
    net = load(inputs(x=(1, 2)) + layer("Scale", "x -> y", "loss_weight: 1"))
    assert not list(hazards(net, iter_size=1))
    assert "only the last of iter_size passes" in next(hazards(net, iter_size=2)).cause
    for x in 1.0, 2.0:
        net(torch.full((1, 2), x)).sum().backward()
    assert net.layers["scale_y"].weight.grad.tolist() == [3, 3]
