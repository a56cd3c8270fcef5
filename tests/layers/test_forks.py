"""Layers from forks: against OpenCV 4 where it reads them, and otherwise a definition."""

from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import TEST, TRAIN, CaffeError, Net, to_torch

from .. import judge
from ..compare import layer_net, seeded
from ..nets import FILLED, GAUSSIAN, SHARED, assert_close, inputs, layer, needs_corpus
from .test_forward_only import module
from .test_layers import IMAGE, case, options_of

prior_box = options_of("PriorBox", "prior_box_param")
interp = options_of("Interp", "interp_param")
normalize = options_of("Normalize", "norm_param", f"scale_filler {GAUSSIAN}")
PICTURE = (2, 3, 30, 40)
REGIONS = np.array([[0, 0, 0, 11, 9], [1, 2, 1, 7, 8], [1, 5, 3, 5, 4]])

# fmt: off
CASES = [
    case("Permute", "permute_param { order: [0, 2, 3, 1] }", IMAGE),
    prior_box("min_size: 6 clip: false variance: 0.1", IMAGE, PICTURE),
    prior_box("min_size: [5, 7] max_size: [9, 12] aspect_ratio: [2, 3] clip: true variance: [0.1, 0.1, 0.2, 0.2]", IMAGE, PICTURE),
    prior_box("min_size: 8 aspect_ratio: 2 flip: false clip: false step: 4 offset: 0.25 variance: 0.3", IMAGE, PICTURE),
    normalize("across_spatial: false channel_shared: false", IMAGE),
    case("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }", IMAGE, REGIONS),
    interp("height: 7 width: 11", IMAGE),
    interp("height: 3 width: 2", IMAGE),
    case("ReLU6", "", seeded("far", IMAGE) * 6),
    case("ShuffleChannel", "shuffle_channel_param { group: 2 }", (2, 6, 2, 3)),
    case("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }", IMAGE),
    case("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }", IMAGE),
    case("ConvolutionDepthwise", f"convolution_param {{ num_output: 4 group: 4 kernel_size: 3 {FILLED} }}", IMAGE),
]
# fmt: on


def outputs_of_both(text, given):
    Path("net.prototxt").write_text(text)
    net = Net("net.prototxt", TEST)
    for blob in (blob for blobs in net.params.values() for blob in blobs):
        blob.data[...] = seeded("blob", blob.shape)
    net.save("net.caffemodel")
    given = {n: np.float32(given.get(n, seeded(n, net.blobs[n].shape))) for n in net.inputs}
    (ours,), (theirs,) = (
        net.forward(**given).values(),
        judge.opencv("net.prototxt", given, "net.caffemodel"),
    )
    return ours, theirs


@pytest.mark.parametrize(("kind", "options", "bottoms", "more"), CASES)
def test_layer_matches_opencv(kind, options, bottoms, more):
    ours, theirs = outputs_of_both(*layer_net(kind, options, *bottoms, **more))
    assert_close(ours, theirs, 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        "code_type: CENTER_SIZE keep_top_k: 200",
        "code_type: CENTER_SIZE keep_top_k: 7",
        "code_type: CORNER keep_top_k: 200",
    ],
)
def test_detection_output_matches_opencv(options):
    text = (
        inputs(cells=(1, 1, 3, 4), image=(1, 3, 30, 40), offsets=(1, 192), scores=(1, 144))
        + layer(
            "PriorBox",
            "cells image -> priors",
            "prior_box_param { min_size: 12 max_size: 20 clip: false aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }",
        )
        + layer(
            "DetectionOutput",
            "offsets scores priors -> y",
            f"detection_output_param {{ num_classes: 3 share_location: true background_label_id: 0 confidence_threshold: 0.1 nms_param {{ nms_threshold: 0.3 top_k: 15 }} {options} }}",
        )
    )
    ours, theirs = outputs_of_both(
        text, {"offsets": seeded("offsets", (1, 192)) * (0.05 if "CORNER" in options else 1)}
    )
    assert ours.shape[2] >= 7
    assert_close(
        *(rows[rows[:, 2].argsort()][-ours.shape[2] :] for rows in (ours[0, 0], theirs[0, 0])), 1e-5
    )
    assert (theirs[0, 0, :, 2] > 0).sum() == ours.shape[2]


@needs_corpus
def test_the_trained_face_detector_matches_opencv():
    stem = SHARED / "corpus/Linzaer-Ultra-Light-Fast-Generic-Face-Detector-1MB/slim-320"
    for suffix in ".prototxt", ".caffemodel":
        Path(f"net{suffix}").write_bytes(stem.with_suffix(suffix).read_bytes())
    net = Net("net.prototxt", "net.caffemodel", TEST)
    given = {name: np.float32(seeded(name, net.blobs[name].shape)) for name in net.inputs}
    ours = {array.shape: array for array in net.forward(**given).values()}
    assert_close(
        ours,
        {array.shape: array for array in judge.opencv("net.prototxt", given, "net.caffemodel")},
        1e-4,
    )


def test_axpy_scales_its_second_bottom_where_opencv_scales_the_third():
    a, x, y = seeded("a", (1, 4, 1, 1)), seeded("x", (1, 4, 5, 6)), seeded("y", (1, 4, 5, 6))
    ours, theirs = outputs_of_both(*layer_net("Axpy", "", a, x, y))
    assert_close(ours, a * x + y, 1e-5)
    assert_close(theirs, a * y + x, 1e-5)


def test_options_that_opencv_lacks():
    x = torch.randn(IMAGE)
    assert torch.equal(
        module("Permute", "permute_param { order: [2, 0] }", IMAGE)(x), x.permute(2, 0, 1, 3)
    )
    expected = 3 * x / x.flatten(1).norm(dim=1).view(-1, 1, 1, 1)
    torch.testing.assert_close(
        module("Normalize", "norm_param { scale_filler { value: 3 } }", IMAGE)(x), expected
    )


@pytest.mark.parametrize(
    "options", ["confidence_threshold: 0.5", "keep_top_k: 0", "nms_param { top_k: 0 }"]
)
def test_no_detections_give_a_row_of_minus_ones(options):
    net = module(
        "DetectionOutput",
        f"detection_output_param {{ num_classes: 2 {options} }}",
        (2, 4),
        (2, 2),
        (1, 2, 4),
    )
    assert net(torch.zeros(2, 4), torch.zeros(2, 2), torch.ones(1, 2, 4))[0, 0].tolist() == [
        [0, *[-1] * 6],
        [1, *[-1] * 6],
    ]


@pytest.mark.parametrize("weights", [0, 1, 2])
def test_smooth_l1_loss(weights):
    a, b, *given = torch.randn(2 + weights, 3, 8)
    inner, outer = [*given, 1, 1][:2]
    error = (inner * (a - b)).abs()
    expected = (outer * torch.where(error < 1 / 4, 0.5 * 4 * error**2, error - 0.5 / 4)).sum() / 3
    net = module("SmoothL1Loss", "smooth_l1_loss_param { sigma: 2 }", *[(3, 8)] * (2 + weights))
    torch.testing.assert_close(net(a, b, *given), expected)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("zoom_factor: 3", (13, 16)),
        ("shrink_factor: 2", (3, 3)),
        ("zoom_factor: 2 pad_end: -1", (7, 9)),
    ],
)
def test_interp_factors_keep_the_corners(options, size):
    x = torch.randn(IMAGE)
    y = module("Interp", f"interp_param {{ {options} }}", IMAGE)(x)
    assert y.shape[2:] == size
    end = -2 if "pad_end" in options else -1
    torch.testing.assert_close(y[..., [0, -1], [0, -1]], x[..., [0, end], [0, end]])


def test_upsample_repeats_pixels_or_undoes_a_pooling():
    x = torch.randn(IMAGE)
    assert torch.equal(
        module("Upsample", "upsample_param { scale: 3 }", IMAGE)(x),
        x.repeat_interleave(3, 2).repeat_interleave(3, 3),
    )
    pooled = layer("Pooling", "x -> p mask", "pooling_param { kernel_size: 2 stride: 2 }")
    Path("net.prototxt").write_text(
        inputs(x=IMAGE)
        + pooled
        + layer("Upsample", "p mask -> y", "upsample_param { pad_out_h: true }")
    )
    maxima = (
        torch.nn.functional.max_pool2d(x, 2, ceil_mode=True)
        .repeat_interleave(2, 2)
        .repeat_interleave(2, 3)[:, :, :5]
    )
    assert torch.equal(to_torch("net.prototxt")(x), x * (x == maxima))


def test_depthwise_convolutions_are_grouped_ones():
    x, options = torch.randn(IMAGE), f"kernel_size: 3 {FILLED}"
    expected = module(
        "Convolution", f"convolution_param {{ num_output: 4 group: 4 {options} }}", IMAGE
    )(x)
    assert torch.equal(
        module(
            "DepthwiseConvolution",
            f"convolution_param {{ num_output: 4 group: 4 {options} }}",
            IMAGE,
        )(x),
        expected,
    )
    assert torch.equal(
        module("ConvolutionDepthwise", f"convolution_param {{ {options} }}", IMAGE)(x), expected
    )


def test_dropout_without_scale_train_does_not_scale_in_training():
    net = module("Dropout", "dropout_param { scale_train: false }", IMAGE, phase=TRAIN)
    assert net(torch.ones(IMAGE)).unique().tolist() == [0, 1]


def test_nvidias_batch_norm_scales_shifts_and_keeps_finished_averages():
    options = "batch_norm_param { scale_bias: true moving_average_fraction: 0.75 scale_filler { value: 2 } bias_filler { value: 3 } }"
    net, batches = module("BatchNorm", options, (6, 2), phase=TRAIN), torch.randn(2, 6, 2)
    for x in batches:
        torch.testing.assert_close(
            net(x), 2 * (x - x.mean(0)) / (x.var(0, False) + 1e-5).sqrt() + 3
        )
    mean, variance = (
        torch.tensor([0.75, 0.25]) @ each for each in (batches.mean(1), batches.var(1, False))
    )
    torch.testing.assert_close(net.eval()(x), 2 * (x - mean) / (variance + 1e-5).sqrt() + 3)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("Normalize", "", "--fork amsoftmax or --fork ssd"),
        ("Upsample", "", "without a mask, it needs a `scale`"),
        ("ReLU", "dense_crf_param { }", "it is from DeepLab"),
    ],
)
def test_refusal(kind, options, cause):
    with pytest.raises(CaffeError, match=f"net.prototxt:3: .*{cause}"):
        module(kind, options, IMAGE)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("PriorBox", "prior_box_param { aspect_ratio: 2 }", "it needs a min_size"),
        ("PriorBox", "prior_box_param { min_size: 2 aspect_ratio: inf }", "ratios above 0"),
        ("SmoothL1Loss", "smooth_l1_loss_param { sigma: 0 }", "sigma must be positive"),
    ],
)
def test_refusal_of_two_bottoms(kind, options, cause):
    with pytest.raises(CaffeError, match=cause):
        module(kind, options, IMAGE, IMAGE)


@pytest.mark.parametrize(
    ("kind", "bottoms", "cause"),
    [
        ("Interp", [IMAGE, (3, 1)], "not be 2 x 4 x 5 x 6 and 3 x 1"),
        ("Axpy", [(), (), ()], "not N x C"),
        ("ArgMax", [()], "not a batch"),
        ("Upsample", [IMAGE, (1, 4, 5, 6)], "not 2 x 4 x 5 x 6 and 1 x 4 x 5 x 6"),
        ("DetectionOutput", [(1, 4), (1, 2), (1, 4)], "not offsets, scores and 1 x 2 x 4n priors"),
    ],
)
def test_bottoms_that_do_not_fit_are_named(kind, bottoms, cause):
    with pytest.raises(CaffeError, match=cause):
        module(kind, "", *bottoms)
