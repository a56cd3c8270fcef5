"""The layers of Faster R-CNN, R-FCN, PVANet and Cascade R-CNN, against their forks.

R-FCN's own have no CPU code, so their judge is the port in Intel's Caffe.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import CaffeError, to_torch

from .. import judge
from ..compare import (
    layer_matches_caffe,
    layer_net,
    net_matches_caffe,
    seeded,
    solver_matches_caffe,
)
from ..nets import assert_close, conv, inputs, layer, pool, run, write_solver
from .noise import NOISE, uniform

MAP, SCORES = (2, 8, 7, 9), (2, 4, 3, 5)
RANDOM = np.random.RandomState(0)
LABELS, WEIGHTS = RANDOM.randint(4, size=(2, 1, 3, 5)), RANDOM.rand(2, 1, 3, 5)
ODD = [
    [1, -9, -7, 3.5, 5],
    [0, 5, 3, 40, 31],
    [1, 50, 50, 60, 60],
    [0, 7, 5, 1, 1],
    [0, 4, 4, 4, 4],
]
BOXES = np.sort(RANDOM.uniform(-3, 20, (20, 2, 2)), 1).reshape(20, 4)
REGIONS = np.r_[ODD, np.c_[np.arange(20) % 2, BOXES]]
PS = "psroi_pooling_param { spatial_scale: 0.4 output_dim: 2 group_size: 2 }"
BINS = "roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.5 pad_ratio: 0.1 }"
OHEM = "box_annotator_ohem_param { roi_per_img: 4 }"
PROPOSAL = """proposal_param { ratio: [0.5, 0.667] scale: [1, 2.5] min_size: 9
    pre_nms_topn: 60 post_nms_topn: %d nms_thresh: 0.4 }"""
NORMALIZATIONS = ["", "normalize: false", "normalization: PRE_FIXED pre_fixed_normalizer: 7"]


def first_of(count):
    return "propagate_down: true " + "propagate_down: false " * (count - 1)


def forward_matches(fork, kind, options, *bottoms, tops="y"):
    text, given = layer_net(kind, options, *bottoms, tops=tops)
    net_matches_caffe(text.replace("force_backward: true", ""), fork=fork, **given)


def module(*layers, **shapes):
    Path("net.prototxt").write_text(inputs(**shapes) + "".join(layers))
    return to_torch("net.prototxt")


def test_ps_roi_pooling():
    layer_matches_caffe("PSROIPooling", PS, MAP, REGIONS, fork="rfcn")


@pytest.mark.parametrize("kind", ["ROIAlign", "ROIPooling"])
def test_cascade_rcnns_pooling(kind):
    forward_matches("cascade_rcnn", kind, BINS, MAP, REGIONS)


def test_roi_aligns_gradient_is_the_transpose_of_the_forks_forward_pass():
    """The fork has no backward pass on a CPU. The layer is linear, so <dy, y> = <dx, x>."""
    text, _ = layer_net("ROIAlign", BINS, MAP, REGIONS)
    given = {"x0": np.float32(seeded("other", MAP)), "x1": np.float32(REGIONS)}
    settings = {"phase": 1, "level": 0, "stages": [], "seed": 1, "weights": None}
    text = text.replace("force_backward: true", "")
    y = judge.ask("passes", text, given, "cascade_rcnn", **settings)["output y"]
    Path("net.prototxt").write_text(text)
    x = torch.zeros(MAP, requires_grad=True)
    to_torch("net.prototxt")(x, torch.tensor(given["x1"])).backward(torch.tensor(y))
    assert_close((x.grad.numpy() * given["x0"]).sum(), (y * y).sum(), 1e-5)


def test_another_forks_roi_align_is_refused():
    product = layer("InnerProduct", "y -> z", "inner_product_param { num_output: 2 }")
    with pytest.raises(CaffeError, match="forks differ on ROIAlign"):
        module(layer("ROIAlign", "x r -> y", BINS), product, x=MAP, r=(1, 5))


def test_box_annotator():
    bottoms = REGIONS, (25, 1), (25,), (25, 8)
    forward_matches("rfcn", "BoxAnnotatorOHEM", OHEM, *bottoms, tops="y z")


@pytest.mark.parametrize("most", [5, 100])
def test_proposal(most):
    scores, offsets = np.abs(seeded("s", (1, 8, 5, 6))), seeded("o", (1, 16, 5, 6)) / 2
    bottoms = scores, offsets, np.array([[80, 96, 1.5, 1.2]])
    forward_matches("pvanet", "Proposal", PROPOSAL % most, *bottoms, tops="y z")


@pytest.mark.parametrize("mode", [*NORMALIZATIONS, "ignore_label: 1"])
def test_softmax_with_each_labels_loss(mode):
    options = f"loss_param {{ {mode} }} loss_weight: [2, 0, 0] {first_of(2)}"
    layer_matches_caffe("SoftmaxWithLossOHEM", options, SCORES, LABELS, tops="y p z", fork="rfcn")


@pytest.mark.parametrize("mode", NORMALIZATIONS)
def test_smooth_l1_with_each_places_loss(mode):
    options = f"loss_param {{ {mode} }} loss_weight: [2, 0]"
    layer_matches_caffe("SmoothL1LossOHEM", options, *[SCORES] * 3, tops="y z", fork="rfcn")


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS / 99, WEIGHTS * 0])
@pytest.mark.parametrize("mode", ["ignore_label: 1", "normalize: false"])
def test_weighted_softmax(weights, mode):
    options = f"loss_param {{ {mode} }} {first_of(3)}"
    layer_matches_caffe("SoftmaxWithLoss", options, SCORES, LABELS, weights, fork="faster_rcnn")


@pytest.mark.parametrize(
    ("others", "options", "divisor"),
    [
        ("", "", 2),
        (layer("SoftmaxWithLoss", "a l l -> s"), "", 2 * 3 * 5),
        (layer("SoftmaxWithLoss", "a l -> s p q"), f"loss_param {{ {NORMALIZATIONS[2]} }}", 7),
    ],
)
def test_whose_smooth_l1_loss_is_meant(others, options, divisor):
    loss = layer("SmoothL1Loss", "a b b -> y", options)
    net = module(loss, others, a=SCORES, b=SCORES, l=LABELS.shape)
    tops = net(torch.full(SCORES, 3.0), torch.ones(SCORES), torch.ones(LABELS.shape))
    assert tops["y"].item() == pytest.approx(1.5 * 120 / divisor)


def test_ten_iterations_of_mining_follow_the_fork():
    text = NOISE + uniform("r", (6, 5), 5.9)
    text += conv("data -> a", 16) + layer(
        "PSROIPooling", "a r -> b", PS.replace("dim: 2", "dim: 4")
    )
    text += pool("b -> score", "global_pooling: true pool: AVE")
    unweighted = "loss_weight: [0, 0, 0] propagate_down: [false, false]"
    text += layer("SoftmaxWithLossOHEM", "score label -> mean p each", unweighted)
    text += layer("BoxAnnotatorOHEM", "r each label r -> hard w", OHEM.replace("4", "1"))
    text += layer("Silence", "p w ->", "propagate_down: [false, false]")
    counted = f"loss_param {{ ignore_label: -1 }} {first_of(2)}"
    text += layer("SoftmaxWithLoss", "score hard -> loss", counted)
    solver_matches_caffe("momentum: 0.9 solver_mode: CPU", text, fork="rfcn")


@pytest.mark.parametrize("form", ["onnx", "py"])
def test_exports(form):
    """`convert` compares what it wrote with the net."""
    text = inputs(x=(1, 8, 5, 6), offsets=(1, 16, 5, 6), r=(9, 5), loss=(9, 1), w=(9, 4))
    text += layer(
        "DummyData", "-> info", "dummy_data_param { shape { dim: 3 } data_filler { value: 90 } }"
    )
    text += layer(
        "Proposal", "x offsets info -> rois", (PROPOSAL % 5).replace("size: 9", "size: 0")
    )
    text += layer("PSROIPooling", "x rois -> a", PS) + layer("ROIPooling", "x rois -> b", BINS)
    text += layer("ROIAlign", "x r -> grid", BINS) + pool("grid -> c", "kernel_size: 2 pool: AVE")
    text += layer("BoxAnnotatorOHEM", "r loss loss w -> d e", OHEM)
    run(f"train -solver {write_solver('max_iter: 0', text)}")
    run(f"convert net.prototxt out.{form} -weights run_iter_0.caffemodel")
