"""The layers beyond those of a plain classifier, against real Caffe."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import CaffeError, to_torch
from caffe_compat.proto.binary import array_to_blob

from ..compare import (
    both_refuse,
    layer_matches_caffe,
    layer_net,
    net_matches_caffe,
    seeded,
    solver_matches_caffe,
)
from ..nets import (
    AUGMENTED,
    FILLED,
    GAUSSIAN,
    assert_close,
    data,
    dims,
    inputs,
    layer,
    linear,
    run,
    stored,
    write_solver,
)
from .test_forward_only import forward_matches_caffe, module
from .test_layers import IMAGE, LABELS, PIXEL_LABELS, TIES, case, options_of

POSITIVE = np.abs(seeded("positive", IMAGE)) + 0.1
TARGETS = np.random.RandomState(0).randint(3, size=IMAGE) / 2
CONT = np.array([[0, 1], [1, 1], [0, 1]])
HIDDEN = (1, 2, 3)

power = options_of("Power", "power_param")
prelu = options_of("PReLU", "prelu_param")
reshape = options_of("Reshape", "reshape_param")
slice_ = options_of("Slice", "slice_param")
im2col = options_of("Im2col", "convolution_param")
spp = options_of("SPP", "spp_param")
mvn = options_of("MVN", "mvn_param")
embed = options_of("Embed", "embed_param", f"input_dim: 4 num_output: 3 {FILLED}")
contrastive = options_of("ContrastiveLoss", "contrastive_loss_param")
cross_entropy = options_of("SigmoidCrossEntropyLoss", "loss_param")
lstm, rnn = (
    options_of(kind, "recurrent_param", f"num_output: 3 {FILLED}") for kind in ("LSTM", "RNN")
)

# fmt: off
CASES = [
    *(case(kind, "", bottom) for kind in ("AbsVal", "BNLL", "ELU", "PReLU") for bottom in (IMAGE, TIES - 1, seeded("far", IMAGE) * 50)),
    *(case(kind, "", IMAGE, in_place=True) for kind in ("ELU", "Exp", "PReLU")),
    case("ELU", "elu_param { alpha: 0.3 }", IMAGE),
    *(case(kind, f"{kind.lower()}_param {{ {options} }}", POSITIVE) for kind in ("Exp", "Log") for options in ("", "base: 2", "base: 3 scale: 0.5 shift: 1", "scale: 2 shift: 0.3")),
    power("scale: -2 shift: 1", IMAGE),
    power("power: 2 scale: 0.5 shift: -1", IMAGE),
    power("power: 3", IMAGE),
    power("power: -0.5 scale: 2", POSITIVE),
    power("power: 0.3 shift: 1", POSITIVE),
    power("power: 0", IMAGE),
    power("power: 2 scale: 0 shift: 3", IMAGE),
    prelu(f"filler {GAUSSIAN}", (3, 4)),
    prelu(f"filler {GAUSSIAN} channel_shared: true", IMAGE),
    reshape(dims((0, -1, 3)), IMAGE),
    reshape(f"{dims((2, 2))} axis: 1 num_axes: 1", IMAGE),
    reshape(f"{dims((1,))} axis: -1 num_axes: 0", IMAGE),
    reshape(f"{dims((0, 2, -1))} axis: -3", IMAGE),
    slice_("", IMAGE, tops="a b"),
    slice_("axis: -1 slice_point: [1, 4]", IMAGE, tops="a b c"),
    slice_("slice_dim: 0", IMAGE, tops="a b"),
    case("Tile", "tile_param { tiles: 3 }", IMAGE),
    case("Tile", "tile_param { tiles: 2 axis: -1 }", IMAGE),
    case("Silence", "", IMAGE, (3,), tops=""),
    case("Parameter", f"parameter_param {{ {dims((2, 3))} }}"),
    im2col("kernel_size: 2 stride: 2", IMAGE),
    im2col("kernel_h: 2 kernel_w: 3 pad: 1 dilation: 2", (1, 2, 5, 6)),
    im2col("kernel_size: [1, 2, 2] pad: [0, 0, 1] stride: [1, 1, 2]", (1, 2, 2, 3, 4)),
    im2col("kernel_size: 2 axis: 2", IMAGE),
    spp("pyramid_height: 1", IMAGE),
    spp("pyramid_height: 2 pool: AVE", IMAGE),
    spp("pyramid_height: 3", (1, 2, 9, 11)),
    mvn("", IMAGE),
    mvn("normalize_variance: false", IMAGE),
    mvn("across_channels: true eps: 0.1", IMAGE),
    *(case("Reduction", f"reduction_param {{ operation: {operation} {options} }}", IMAGE) for operation in ("SUM", "ASUM", "SUMSQ", "MEAN") for options in ("", "axis: -2 coeff: -0.5")),
    case("BatchReindex", "propagate_down: [true, false]", (4, 3), LABELS, force=False),
    embed("", PIXEL_LABELS[:, :2], force=False),
    embed("bias_term: false", LABELS, force=False),
    case("HingeLoss", "", (5, 4), LABELS),
    case("HingeLoss", "hinge_loss_param { norm: L2 }", (5, 2, 2), LABELS),
    case("MultinomialLogisticLoss", "", np.abs(seeded("p", (5, 4, 1, 1))), LABELS),
    case("MultinomialLogisticLoss", "", np.zeros((5, 4)), LABELS),
    case("InfogainLoss", "propagate_down: [true, false, false]", (5, 4), LABELS, (4, 4), force=False),
    case("InfogainLoss", "loss_param { ignore_label: 1 normalization: FULL }", IMAGE, PIXEL_LABELS, (1, 1, 4, 4), force=False),
    *(cross_entropy(options, IMAGE, TARGETS) for options in ("", "ignore_label: 1", "ignore_label: 0 normalization: VALID", "normalize: true", "normalization: NONE")),
    cross_entropy("", seeded("far", IMAGE) * 100, TARGETS),
    *(contrastive(options, (5, 3), (5, 3), np.array([0, 1, 0, 0, 1])) for options in ("", "margin: 3", "margin: 6 legacy_version: true")),
    contrastive("", np.ones((2, 3)), np.ones((2, 3)), np.array([0, 1])),
    *(kind("", (3, 2, 2, 2), CONT) for kind in (lstm, rnn)),
    *(kind("", (3, 2, 1), CONT, (2, 4)) for kind in (lstm, rnn)),
    lstm("expose_hidden: true", (3, 2, 4), CONT, HIDDEN, HIDDEN, tops="y h c"),
    rnn("expose_hidden: true", (3, 2, 4), CONT, (2, 2), HIDDEN, tops="y h"),
    case("LSTMUnit", "", HIDDEN, (1, 2, 12), CONT[:1], tops="c h"),
]
# fmt: on


def random_cases(count):
    draw = random.Random(4)
    for _ in range(count):
        shape = tuple(draw.randint(2, 4) for _ in range(draw.randint(2, 4)))
        axis = draw.randrange(-len(shape), len(shape))
        yield case(
            "Reduction",
            f"reduction_param {{ operation: {draw.randint(1, 4)} axis: {axis} coeff: {draw.random():.2f} }}",
            shape,
        )
        yield slice_(
            f"axis: {axis} slice_point: {draw.randrange(1, shape[axis])}", shape, tops="a b"
        )
        yield case("Tile", f"tile_param {{ axis: {axis} tiles: {draw.randint(1, 3)} }}", shape)
        yield power(
            f"power: {draw.randint(2, 4)} scale: {draw.random():.2f} shift: {draw.random():.2f}",
            shape,
        )


@pytest.mark.parametrize(("kind", "options", "bottoms", "more"), [*CASES, *random_cases(6)])
def test_layer(kind, options, bottoms, more):
    if more.get("force", True):
        return layer_matches_caffe(kind, options, *bottoms, **more)
    # Caffe aborts if forced to find a gradient for indices, so learn a bias on the first bottom.
    text, given = layer_net(kind, options + " loss_weight: 0.7", *bottoms)
    head, _, last = text.replace("force_backward: true\n", "").partition("\n")
    learned = (
        "" if kind == "Embed" else layer("Bias", "x0 -> b", "bias_param { axis: 0 num_axes: -1 }")
    )
    last = last.replace('bottom: "x0"', 'bottom: "b"') if learned else last
    return net_matches_caffe(f"{head}\n{learned}{last}", **given)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "top_k: 3",
        "top_k: 2 out_max_val: true",
        "axis: 1",
        "axis: -1 top_k: 2",
        "axis: 2 out_max_val: true",
    ],
)
@pytest.mark.parametrize("scores", [TIES, (2, 3, 4)], ids=["ties", "three axes"])
def test_argmax(options, scores):
    forward_matches_caffe("ArgMax", f"argmax_param {{ {options} }}", scores)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("BNLL", ""),
        ("Log", ""),
        ("MVN", ""),
        ("Threshold", ""),
        ("Power", "power_param { power: 2 scale: 3 }"),
    ],
)
def test_values_in_place_where_caffe_has_no_true_gradient(kind, options):
    forward_matches_caffe(kind, options, POSITIVE, in_place=True)


def test_threshold():
    forward_matches_caffe("Threshold", "threshold_param { threshold: 0.5 }", TARGETS)


@pytest.mark.parametrize("selector", [[0, 2, 0, -1], [1, 1, 1, 1]])
def test_filter(selector):
    text = (
        inputs(x=(4, 3), t=(4, 2), keep=(4, 1))
        + linear("x -> a", 2)
        + layer("Filter", "a t keep -> y u", "propagate_down: [true, false, false]")
    )
    net_matches_caffe(
        text + layer("EuclideanLoss", "y u -> loss"), keep=np.array(selector)[:, None]
    )


def test_a_filter_that_keeps_nothing_gives_no_loss():
    Path("net.prototxt").write_text(
        inputs(x=(2, 3), t=(2,), keep=(2,))
        + layer("Filter", "x t keep -> a u")
        + linear("a -> y", 2)
        + layer("SoftmaxWithLoss", "y u -> loss")
    )
    assert to_torch("net.prototxt")(torch.ones(2, 3), torch.ones(2), torch.zeros(2)) == 0


def test_infogain_from_a_file():
    Path("matrix").write_bytes(array_to_blob(seeded("h", (4, 4))).SerializeToString())
    forward_matches_caffe(
        "InfogainLoss", 'infogain_loss_param { source: "matrix" axis: -1 }', (5, 4), LABELS
    )


def test_the_layers_that_only_master_has():
    x = torch.tensor([-2.0, -1, 0.5, 3, 4], requires_grad=True)
    torch.testing.assert_close(
        module("Swish", "swish_param { beta: 2 }", (5,))(x), x / (1 + torch.exp(-2 * x))
    )
    clipped = module("Clip", "clip_param { min: -1 max: 3 }", (5,))(x)
    clipped.sum().backward()
    assert (clipped.tolist(), x.grad.tolist()) == ([-1, -1, 0.5, 3, 3], [0, 1, 1, 1, 0])


def test_powers_gradient_at_zero_is_finite():
    x = torch.tensor([0.0, 2], requires_grad=True)
    module("Power", "power_param { power: 3 }", (2,))(x).sum().backward()
    assert x.grad.tolist() == [0, 12]


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(CaffeError, match="index 4, but has 4 to choose from"):
        module("Embed", "embed_param { input_dim: 4 num_output: 2 }", (2,))(torch.tensor([1, 4]))


def sequence_net(kind):
    return (
        data(AUGMENTED)
        + layer("Reshape", "data -> x", f"reshape_param {{ {dims((3, 2, -1))} }}")
        + layer(
            "DummyData",
            "-> cont",
            f"dummy_data_param {{ {dims((3, 2))} data_filler {{ value: 1 }} }}",
        )
        + layer(kind, "x cont -> h", f"recurrent_param {{ num_output: 4 {FILLED} }}")
        + layer("Dropout", "h -> dropped")
        + layer("Reshape", "label -> labels", f"reshape_param {{ {dims((3, 2))} }}")
        + layer("SoftmaxWithLoss", "dropped labels -> loss", "softmax_param { axis: 2 }")
    )


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_recurrent_state_carries_over_passes_and_snapshots(kind):
    solver_matches_caffe("snapshot: 5 test_iter: 2 test_interval: 4", sequence_net(kind))
    run(f"train -solver {write_solver('snapshot: 5', sequence_net(kind))}")
    unbroken = stored("run_iter_10")
    run("train -solver solver.prototxt -snapshot run_iter_5.solverstate")
    assert_close(stored("run_iter_10"), unbroken, 0)


# fmt: off
REFUSED = [
    (reshape(dims((7, -1)), IMAGE), "cannot reshape 2 x 4 x 5 x 6 to 7 x -1"),
    (reshape(dims((-1, -1)), IMAGE), "cannot reshape"),
    (reshape(dims((0, 0, 0)), (2, 3)), "cannot reshape 2 x 3"),
    (slice_("", IMAGE, tops="a b c"), "no 3 equal parts"),
    (slice_("slice_point: [2, 1]", IMAGE, tops="a b c"), "rising slice points"),
    (case("Tile", "", IMAGE), "tiles must be positive"),
    (spp("pyramid_height: 4", (1, 1, 2, 2)), "too small"),
    (case("Log", "log_param { base: 0 }", IMAGE), "base must be positive"),
    (case("ArgMax", "argmax_param { axis: 1 top_k: 5 }", IMAGE), "top_k must be from 1 to 4"),
    (case("InfogainLoss", "", (5, 4), (5,), (3, 3)), "its matrix is 3 x 3"),
    (lstm("", (3, 2, 4), (2, 3)), "T x N"),
]
# fmt: on


@pytest.mark.parametrize(
    ("values", "cause"), [pytest.param(c.values, why, id=why) for c, why in REFUSED]
)
def test_refusal(values, cause):
    kind, options, bottoms, more = values
    both_refuse(layer_net(kind, options, *bottoms, **more)[0], cause)
