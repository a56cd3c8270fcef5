"""Layers and options for which Caffe 1.0 has no backward pass, or no CPU version at all."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import TEST, TRAIN, CaffeError, to_torch

from ..compare import layer_net, net_matches_caffe
from ..nets import loaded
from .test_layers import IMAGE, LABELS, PIXEL_LABELS


def forward_matches_caffe(kind, options, *bottoms, **wiring):
    text, given = layer_net(kind, options, *bottoms, **wiring)
    net_matches_caffe(text.replace("force_backward: true", ""), **given)


class Both:
    """Runs the Net that trains. The module of `to_torch` must give the same values, or error."""

    def __init__(self, phase):
        self.net, self.module = (
            load("net.prototxt", phase=phase, seed=1) for load in (loaded, to_torch)
        )
        self.is_random = phase == TRAIN and "STOCHASTIC" in Path("net.prototxt").read_text()

    def eval(self):
        self.net.eval(), self.module.eval()
        return self

    def __call__(self, *bottoms):
        try:
            tops = self.net(*bottoms)
        except CaffeError as fault:
            with pytest.raises(CaffeError, match=re.escape(str(fault))):
                self.module(*bottoms)
            raise
        if not self.is_random:
            torch.testing.assert_close(self.module(*bottoms), tops, equal_nan=True)
        return tops


def module(kind, options, *bottoms, phase=TEST):
    Path("net.prototxt").write_text(layer_net(kind, options, *bottoms)[0])
    return Both(phase)


@pytest.mark.parametrize(
    ("options", "scores", "labels"),
    [
        ("", (5, 4), LABELS),
        ("top_k: 2", IMAGE, PIXEL_LABELS),
        ("ignore_label: 1", IMAGE, PIXEL_LABELS),
        ("ignore_label: 7", (5, 4), np.full(5, 7)),
        ("axis: -1", (2, 5, 6, 4), PIXEL_LABELS),
        ("", np.zeros((5, 4)), LABELS),
        ("top_k: 2", np.random.RandomState(0).randint(2, size=IMAGE), PIXEL_LABELS),
        ("", (5, 6), LABELS),
    ],
)
def test_accuracy(options, scores, labels):
    forward_matches_caffe(
        "Accuracy", f"accuracy_param {{ {options} }}", scores, labels, tops="all each"
    )


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("side", [5, 6])
def test_pooling_keeps_a_last_window_that_is_empty(method, side):
    options = f"pooling_param {{ pool: {method} kernel_size: 1 stride: 3 }}"
    forward_matches_caffe(
        "Pooling", options, (1, 2, side, 7), tops="y mask" if method == "MAX" else "y"
    )


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_round_mode_floor_is_torchs_default(method):
    x = torch.randn(1, 2, 8, 8)
    net = module(
        "Pooling",
        f"pooling_param {{ pool: {method} kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }}",
        (1, 2, 8, 8),
    )
    reference = torch.nn.MaxPool2d if method == "MAX" else torch.nn.AvgPool2d
    torch.testing.assert_close(net(x), reference(3, 2, 1)(x))


def test_a_sequence_that_does_not_fit_the_weights_is_named():
    net = module("LSTM", "recurrent_param { num_output: 2 }", (3, 2, 4), (3, 2))
    with pytest.raises(CaffeError, match="is 3 x 2 x 5, but its weights take 4 values"):
        net(torch.zeros(3, 2, 5), torch.zeros(3, 2))


def test_softmax_loss_gives_probabilities_as_a_second_top():
    Path("net.prototxt").write_text(
        layer_net("SoftmaxWithLoss", "", (5, 4), (5,), tops="loss p")[0]
    )
    x, labels = torch.randn(5, 4), torch.tensor(LABELS)
    expected = {"loss": torch.nn.functional.cross_entropy(x, labels), "p": x.softmax(1)}
    torch.testing.assert_close(to_torch("net.prototxt")(x, labels), expected)


def test_max_pooling_passes_nan_on():
    net = module("Pooling", "pooling_param { kernel_size: 2 }", (1, 1, 2, 2))
    assert net(torch.tensor([[[[1, torch.nan], [2, 3]]]])).isnan().all()


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("DenseCRF", "", "it is from DeepLab"),
        ("Zzz", "", 'there is no type "Zzz" in BVLC Caffe; a layer of your own'),
        (
            "Pooling",
            "pooling_param { kernel_size: 2 stride: 4000000000 }",
            "stride 4000000000 is too large",
        ),
    ],
)
def test_what_cannot_be_run_is_named(kind, options, cause):
    with pytest.raises(CaffeError, match=f"net.prototxt:3: .*{cause}"):
        module(kind, options, IMAGE)


STOCHASTIC = "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }"


def test_stochastic_pooling_tests_with_the_expectation():
    x = torch.tensor([[[[1.0, 2, 0], [3, 4, 0]]]])
    assert module("Pooling", STOCHASTIC, tuple(x.shape))(x).flatten().tolist() == [3, 0]


def test_stochastic_pooling_trains_on_cells_drawn_in_proportion():
    x = torch.tensor([[1.0, 0], [3, 4]]).repeat(200, 100, 1, 1).requires_grad_()
    y = module("Pooling", STOCHASTIC, tuple(x.shape), phase=TRAIN)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad.mean((0, 1)), x[0, 0].detach() / 8, atol=0.01, rtol=0)
    torch.testing.assert_close((x.grad * x).sum((2, 3), keepdim=True), y)


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "Accuracy"])
@pytest.mark.parametrize("label", [4, -1, float("nan")])
def test_a_label_outside_the_classes_is_an_error(kind, label):
    net = module(kind, "", (2, 4), (2,))
    with pytest.raises(CaffeError, match=rf"net.prototxt:3: .*label {label}.* from 0 to 3"):
        net(torch.zeros(2, 4), torch.tensor([1.0, label]))
    assert net(torch.zeros(2, 4), torch.tensor([1, 3])) > 0
