"""CTPN, CRNN, caffe_ocr and YOLO, against those forks.

The judge called tsn is yjxiong/caffe, with these forks' layers built into it.
"""

import numpy as np
import pytest
import torch

from caffe_compat import CaffeError

from ..compare import layer_net, net_matches_caffe, seeded
from ..nets import GAUSSIAN, inputs, layer
from .exports import exports_match, module_of
from .test_segmentation import one_layer

SCORES = (6, 4, 5)
LABELS = np.float32([[1, 2, 0, 0], [3, 3, 0, 4], [0, 0, 0, 0], [2, 2, 2, 2]])  # the last cannot fit
PATHS = np.eye(5, dtype=np.float32)[
    [[1, 1, 0, 2, 2, 0], [3, 0, 3, 1, 4, 2], [0] * 6, [2, 0, 4, 0, 2, 2]]
]
STEPS_FIRST = PATHS.transpose(1, 0, 2)
LSTM = f"lstm_param {{ num_output: 3 weight_filler {GAUSSIAN} bias_filler {GAUSSIAN} %s }}"
V2 = "yolo_detection_output_param { num_classes: 3 num_box: 2 biases: [1, 2, 3, 1.5] %s }"
V3 = """yolov3_detection_output_param { num_classes: 3 num_box: 2 confidence_threshold: 0.3
    biases: [10, 14, 23, 27, 37, 58, 81, 82] mask: [2, 3, 0, 1] anchors_scale: [32, 16] }"""
DETECTORS = [
    ("YoloDetectionOutput", V2 % "confidence_threshold: 0.3", [(1, 16, 4, 4)]),
    ("YoloDetectionOutput", V2 % "nms_threshold: 0.2", [(1, 16, 3, 3), (1, 16, 4, 4)]),
    ("YoloDetectionOutput", V2 % "confidence_threshold: 1", [(1, 16, 3, 3)]),
    ("Yolov3DetectionOutput", V3, [(1, 16, 2, 3), (1, 16, 4, 6)]),
]


def matches(kind, options, *bottoms, backward=True):
    text, given = one_layer(kind, options, bottoms, {})
    text = text if backward else text.replace("force_backward: true", "")
    net_matches_caffe(text, fork=((), "tsn"), **given)


@pytest.mark.parametrize(
    ("kind", "options", "shape"),
    [
        ("Lstm", LSTM % "", (5, 1, 4)),
        ("Lstm", LSTM % "clipping_threshold: 0.05", (5, 1, 2, 3)),
        ("Transpose", "transpose_param { dim: [3, 0, 2, 1] }", (2, 3, 4, 5)),
        ("Reverse", "", (3, 2, 4)),
        ("Reverse", "reverse_param { axis: 2 }", (3, 2, 4)),
        ("Reorg", "reorg_param { stride: 2 }", (2, 8, 4, 6)),
        ("Reorg", "reorg_param { stride: 3 reverse: true }", (2, 18, 2, 3)),
    ],
)
def test_layer(kind, options, shape):
    matches(kind, options, shape)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("CtcLoss", "ctc_loss_param { alphabet_size: 5 time_step: 6 } loss_weight: 2"),
        ("CtcLoss", "ctc_loss_param { alphabet_size: 5 time_step: 5 blank_label: 2 }"),
        ("WarpCTCLoss", "loss_weight: 3"),
        ("WarpCTCLoss", "ctc_loss_param { blank_index: 2 }"),
    ],
)
def test_ctc_loss(kind, options):
    # Without force_backward, since the forks refuse a gradient for the labels.
    labels = (
        LABELS
        if "blank" not in options
        else np.float32([[1, 2, 2, 3], [2, 4, 0, 2], [0, 1, 2, 2], [2, 2, 2, 3]])
    )
    product = f"inner_product_param {{ num_output: 5 axis: 2 weight_filler {GAUSSIAN} }}"
    text = 'input: "x" input_shape { dim: [6, 6, 3] } input: "labels" input_shape { dim: [6, 4] }'
    text += layer("InnerProduct", "x -> scores", product) + layer(
        kind, "scores labels -> y", options
    )
    net_matches_caffe(text, fork=((), "tsn"), labels=np.resize(labels, (6, 4)))


@pytest.mark.parametrize(
    ("kind", "options", "bottoms"),
    [
        ("CTCGreedyDecoder", "", [STEPS_FIRST]),
        (
            "CTCGreedyDecoder",
            "ctc_decoder_param { blank_index: -1 ctc_merge_repeated: false }",
            [SCORES],
        ),
        ("CTCGreedyDecoder", "", [STEPS_FIRST, LABELS]),
        ("CTCGreedyDecoder", "", [SCORES, np.where(LABELS == 3, -1, LABELS)]),
        ("LabelsequenceAccuracy", "", [PATHS, LABELS]),
        (
            "ContinuationIndicator",
            "continuation_indicator_param { time_step: 3 batch_size: 2 }",
            [],
        ),
    ],
)
def test_decoding(kind, options, bottoms):
    matches(kind, options, *bottoms, backward=False)


@pytest.mark.parametrize(("kind", "options", "bottoms"), DETECTORS)
def test_detections(kind, options, bottoms):
    matches(kind, options, *bottoms, backward=False)


def test_an_lstms_items_are_apart():
    x = torch.tensor(seeded("x", (5, 3, 4))).float()
    module = module_of(layer_net("Lstm", LSTM % "", (5, 3, 4))[0])
    torch.testing.assert_close(module(x), torch.cat(list(map(module, x.split(1, 1))), 1))


def test_mish():
    x = torch.tensor(seeded("x", (2, 9)) * 9).float()
    y = module_of(layer_net("Mish", "", (2, 9))[0])(x)
    torch.testing.assert_close(y, x * x.double().exp().log1p().tanh().float())


def test_a_reader_of_text_exports():
    text = inputs(x=(2, 4, 2, 6), labels=(2, 3)) + layer("Mish", "x -> m")
    text += layer("Reorg", "m -> r", "reorg_param { stride: 2 }")
    text += layer("Transpose", "r -> t", "transpose_param { dim: [3, 0, 1, 2] }")
    text += layer("Reverse", "t -> b") + layer("Lstm", "b -> h", LSTM % "")
    text += layer("CTCGreedyDecoder", "h -> path") + layer("CTCGreedyDecoder", "h labels -> right")
    text += layer("Transpose", "h -> n", "transpose_param { dim: [1, 0, 2] }")
    text += layer("LabelsequenceAccuracy", "n labels -> lines")
    text += layer(
        "ContinuationIndicator",
        " -> cont",
        "continuation_indicator_param { time_step: 3 batch_size: 2 }",
    )
    exports_match(text)


@pytest.mark.parametrize(("kind", "options", "bottoms"), DETECTORS[-1:])
def test_a_detector_exports(kind, options, bottoms):
    exports_match(layer_net(kind, options, *bottoms)[0])


@pytest.mark.parametrize(
    ("kind", "options", "bottoms", "cause"),
    [
        ("Lstm", LSTM % "", [(6, 4)], "junhyukoh"),
        ("Transpose", "transpose_param { dim: [0, 0] }", [(6, 4)], "each axis"),
        ("WarpCTCLoss", "ctc_loss_param { blank_index: 5 }", [SCORES, LABELS], "not among"),
        ("Reorg", "reorg_param { stride: 2 }", [(1, 3, 4, 4)], "does not divide"),
        ("YoloDetectionOutput", V2 % "", [(2, 16, 3, 3)], "one image"),
    ],
)
def test_refusal(kind, options, bottoms, cause):
    with pytest.raises(CaffeError, match=rf"net\.prototxt:\d+: .*{cause}"):
        module_of(layer_net(kind, options, *bottoms)[0])
