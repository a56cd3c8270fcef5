"""Center loss, the margin inner products and AM-Softmax, against their forks."""

from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import TEST, TRAIN, CaffeError, to_torch

from ..compare import layer_matches_caffe, seeded, solver_matches_caffe
from ..nets import (
    GAUSSIAN,
    assert_close,
    inputs,
    layer,
    linear,
    run,
    stored,
    write_solver,
)
from .noise import NOISE

# In two dimensions, so that the angles cover every piece of the margin.
POINTS, LABELS = (24, 2), np.arange(24) % 7 % 4
FIXED_LABELS = "propagate_down: true propagate_down: false"
CENTERS = f"center_loss_param {{ num_output: 5 center_filler {GAUSSIAN} }}"
MARGINS = {
    "sphereface": ("MarginInnerProduct", "margin_inner_product_param"),
    "large_margin": ("LargeMarginInnerProduct", "largemargin_inner_product_param"),
}
UNIT = f"inner_product_param {{ num_output: 4 normalize: true weight_filler {GAUSSIAN} }}"
ANNEALED = "label_specific_add_param { bias_base: 0 bias_gamma: -0.03 bias_min: -0.2 iteration: 1 }"
FEATURES = NOISE + linear("data -> x", 3)
SOFTMAX = layer("SoftmaxWithLoss", "score label -> loss")


def margin(fork, kind="QUADRUPLE"):
    name, block = MARGINS[fork]
    decay = "base: 5 gamma: 0.4 power: 1.5 lambda_min: 0.6 iteration: 2"
    return name, f"{block} {{ num_output: 4 type: {kind} {decay} weight_filler {GAUSSIAN} }}"


def margin_layer(fork):
    name, options = margin(fork)
    return layer(name, "x label -> score lambda", options)


HEADS = {
    "caffe_face": layer("CenterLoss", "x label -> center", f"{CENTERS} loss_weight: 0.3")
    + linear("x -> score", 4),
    "sphereface": margin_layer("sphereface"),
    "large_margin": margin_layer("large_margin"),
    "amsoftmax": layer("Normalize", "x -> unit norm", "normalize_param { bp_norm: true }")
    + layer("InnerProduct", "unit -> cos", UNIT)
    + layer("LabelSpecificAdd", "cos label -> less bias", ANNEALED)
    + layer("ChannelScale", "less norm -> score"),
}


def test_center_loss():
    options = f"{CENTERS} loss_weight: 0.3 {FIXED_LABELS}"
    layer_matches_caffe("CenterLoss", options, (24, 2, 3), LABELS, fork="caffe_face")


@pytest.mark.parametrize("fork", MARGINS)
@pytest.mark.parametrize("kind", ["SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE"])
def test_margins(fork, kind):
    layer_matches_caffe(*margin(fork, kind), POINTS, LABELS, tops="y z", fork=fork)


def scaled(options):
    return "ChannelScale", f"channel_scale_param {{ {options} }}", [(2, 3, 4, 5), (2, 1, 4, 5)], "y"


@pytest.mark.parametrize(
    ("kind", "options", "bottoms", "tops"),
    [
        ("Normalize", "", [(3, 5)], "y"),
        ("Normalize", "normalize_param { }", [(2, 3, 4, 5)], "y z"),
        ("Normalize", "normalize_param { bp_norm: true }", [(2, 3, 4, 5)], "y z"),
        ("Normalize", 'normalize_param { normalize_type: "L1" bp_norm: true }', [(2, 3, 4)], "y z"),
        ("InnerProduct", UNIT, [(2, 3, 4)], "y"),
        ("InnerProduct", UNIT.replace("normalize", "transpose"), [(2, 3, 4)], "y"),
        ("LabelSpecificAdd", "label_specific_add_param { bias: -0.35 }", [(24, 4), LABELS], "y"),
        ("LabelSpecificAdd", ANNEALED, [(24, 4), LABELS], "y z"),
        *map(scaled, ["", "do_forward: false do_backward_scale: false"]),
        scaled("do_backward_feature: false"),
        ("Flip", "", [(2, 3, 4, 5)], "y"),
        ("Flip", "flip_param { flip_height: true flip_width: false }", [(2, 3, 4, 5)], "y"),
    ],
)
def test_amsoftmax(kind, options, bottoms, tops):
    layer_matches_caffe(kind, options, *bottoms, tops=tops, fork="amsoftmax")


def test_no_margin_is_added_in_a_test():
    options = "label_specific_add_param { bias: -0.35 transform_test: true }"
    layer_matches_caffe("LabelSpecificAdd", options, (24, 4), LABELS, phase=TEST, fork="amsoftmax")


def test_fix_gradient_leaves_out_the_division_as_on_the_forks_gpu():
    options = "normalize_param { fix_gradient: true }"
    Path("net.prototxt").write_text(inputs(x=(3, 5)) + layer("Normalize", "x -> y", options))
    x = torch.tensor(np.float32(seeded("x", (3, 5))), requires_grad=True)
    y, above = to_torch("net.prototxt")(x).flatten(1), torch.arange(15.0).view(3, 5)
    y.backward(above)
    assert_close(x.grad, (above - y * (y * above).sum(1, keepdim=True)).detach(), 1e-5)


@pytest.mark.parametrize("fork", HEADS)
def test_ten_iterations_follow_the_fork(fork):
    """The fork's own caffemodel is then read back."""
    solver_matches_caffe(
        "momentum: 0.9 iter_size: 2 solver_mode: CPU", FEATURES + HEADS[fork] + SOFTMAX, fork=fork
    )
    module = to_torch("net.prototxt", "run_iter_10.caffemodel", phase=TRAIN)
    theirs = [x for name, x in stored("run_iter_10").items() if name[0].isdigit()]
    for ours, blob in zip(module.parameters(), theirs, strict=True):
        np.testing.assert_array_equal(ours.detach(), blob)


@pytest.mark.parametrize("fork", HEADS)
def test_bf16_stays_near_fp32(fork):
    command = f"train -solver {write_solver('max_iter: 2', FEATURES + HEADS[fork] + SOFTMAX)}"
    run(command)
    exact = stored("run_iter_2")
    run(f"{command} --precision bf16")
    assert_close(stored("run_iter_2"), exact, 0.1)


def test_a_resumed_run_anneals_on():
    solver = write_solver("snapshot: 2 max_iter: 4", FEATURES + HEADS["sphereface"] + SOFTMAX)
    run(f"train -solver {solver}")
    whole = stored("run_iter_4")
    run(f"train -solver {solver} -snapshot run_iter_2.solverstate")
    assert_close(stored("run_iter_4"), whole, 0)


def test_a_bare_normalize_is_settled_by_the_other_layers():
    text = inputs(x=(2, 3)) + layer("Normalize", "x -> y")
    Path("net.prototxt").write_text(text + layer("Flip", "y -> z"))
    assert not list(to_torch("net.prototxt").parameters())
    Path("net.prototxt").write_text(text)
    with pytest.raises(CaffeError, match="--fork amsoftmax or --fork ssd"):
        to_torch("net.prototxt")
    assert len(list(to_torch("net.prototxt", fork="ssd").parameters())) == 1


@pytest.mark.parametrize("form", ["onnx", "py"])
def test_exports(form):
    """`convert` compares what it wrote with the net."""
    text = inputs(x=(6, 2), label=(6,), image=(6, 2, 1, 2)) + layer("Flip", "image -> flipped")
    text += HEADS["amsoftmax"]
    for fork in MARGINS:
        name, options = margin(fork)
        text += layer(name, f"x label -> {fork} {fork}_lambda", options)
    run(f"train -solver {write_solver('max_iter: 0', text)}")
    run(f"convert net.prototxt out.{form} -weights run_iter_0.caffemodel")
