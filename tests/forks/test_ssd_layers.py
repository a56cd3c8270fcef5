"""SSD's layers, and its heirs', against the forks themselves."""

from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import TEST, TRAIN, CaffeError, Net
from caffe_compat.ops.multibox import matched_priors

from .. import judge
from ..compare import layer_matches_caffe, layer_net, net_matches_caffe, seeded
from ..nets import assert_close, conv, inputs, layer, loaded

VARIANCES = "variance: [0.1, 0.1, 0.2, 0.2]"
PRIORS = inputs(cells=(1, 1, 3, 4), image=(1, 1, 30, 40)) + layer(
    "PriorBox",
    "cells image -> priors",
    f"prior_box_param {{ min_size: 12 max_size: 22 aspect_ratio: 2 {VARIANCES} }}",
)
# The third image has no objects, and two of the first want the same prior.
OBJECTS = np.float32(
    [
        [0, 1, 0, 0.11, 0.12, 0.42, 0.47, 0],
        [0, 2, 0, 0.12, 0.11, 0.43, 0.49, 0],
        [0, 2, 1, 0.52, 0.43, 0.98, 0.91, 1],
        [1, 1, 0, 0.61, 0.02, 0.67, 0.13, 0],
        [1, 2, 0, 0.01, 0.33, 0.36, 0.97, 0],
    ]
)[None, None]


def loss_net(options, classes=3, extra="", objects=OBJECTS, batch=3):
    """Offsets and scores are learned blobs, since the fork refuses force_backward."""
    sets = classes if "share_location: false" in options else 1
    text = PRIORS + layer(
        "Input", "-> label", f"input_param {{ shape {{ dim: {list(objects.shape)} }} }}"
    )
    for name, size in ("offsets", 192 * sets), ("scores", 48 * classes):
        filler = 'num_axes: -1 axis: 0 filler { type: "gaussian" std: 0.7 }'
        text += layer(
            "DummyData",
            f"-> no_{name}",
            f"dummy_data_param {{ shape {{ dim: [{batch}, {size}] }} }}",
        )
        text += layer("Bias", f"no_{name} -> {name}", f"bias_param {{ {filler} }}")
    options = f"multibox_loss_param {{ num_classes: {classes} {options} }} {extra}"
    return text + layer("MultiBoxLoss", "offsets scores priors label -> loss", options)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "code_type: CENTER_SIZE loc_weight: 0.7 neg_pos_ratio: 2.5 neg_overlap: 0.2",
        "code_type: CORNER_SIZE loc_loss_type: L2 conf_loss_type: LOGISTIC",
        "match_type: BIPARTITE use_difficult_gt: false",
        "overlap_threshold: 0.3 ignore_cross_boundary_bbox: true",
        "overlap_threshold: 0.3 bp_inside: true code_type: CENTER_SIZE",
        "encode_variance_in_target: true code_type: CENTER_SIZE",
        "use_prior_for_matching: false bp_inside: true code_type: CENTER_SIZE",
        "use_prior_for_matching: false ignore_cross_boundary_bbox: true",
        "mining_type: NONE",
        "mining_type: NONE share_location: false",
        "mining_type: NONE share_location: false use_prior_for_matching: false overlap_threshold: 0.3",
        "mining_type: HARD_EXAMPLE sample_size: 4",
        "mining_type: HARD_EXAMPLE sample_size: 30 ignore_cross_boundary_bbox: true",
        "mining_type: HARD_EXAMPLE nms_param { nms_threshold: 0.3 top_k: 30 }",
        "nms_param { nms_threshold: 0.2 top_k: 12 } use_prior_for_nms: true",
    ],
)
def test_multibox_loss(options):
    net_matches_caffe(loss_net(options), fork="ssd", label=OBJECTS)


@pytest.mark.parametrize(
    "extra",
    [
        "loss_param { normalization: FULL } loss_weight: 2",
        "loss_param { normalize: false }",
        "propagate_down: [false, true, false, false]",
    ],
)
def test_multibox_loss_weighing(extra):
    net_matches_caffe(loss_net("", extra=extra), fork="ssd", label=OBJECTS)


def test_multibox_loss_on_odd_labels():
    none = np.full((1, 1, 1, 8), -1, np.float32)
    net_matches_caffe(loss_net("", objects=none), fork="ssd", label=none)
    agnostic = "map_object_to_agnostic: true mining_type: NONE"
    net_matches_caffe(loss_net(agnostic, classes=2), fork="ssd", label=OBJECTS)
    one = OBJECTS[:, :, :3]
    unmined = loss_net("conf_loss_type: LOGISTIC mining_type: NONE", objects=one, batch=1)
    net_matches_caffe(unmined, fork="ssd", label=one)


def test_a_label_outside_the_classes_is_an_error():
    Path("net.prototxt").write_text(loss_net("", classes=2))
    with pytest.raises(
        CaffeError, match=r"net.prototxt:\d+: .*has label 2, but the labels are from 0 to 1"
    ):
        Net("net.prototxt", TRAIN).forward(
            label=OBJECTS, cells=np.zeros((1, 1, 3, 4)), image=np.zeros((1, 1, 30, 40))
        )


@pytest.mark.parametrize("seed", range(20))
def test_matching_in_rounds_equals_a_greedy_search_even_with_ties(seed):
    random = np.random.RandomState(seed)
    overlaps, groups = random.randint(4, size=(9, 5)) / 4, random.randint(2, size=9)
    expected, left = np.full((2, 5), -1), overlaps.copy()
    while left.any():
        prior, owner = divmod(left.T.argmax(), 9)
        expected[groups[owner], prior] = owner
        left[owner], left[groups == groups[owner], prior] = 0, 0
    matches, _ = matched_priors(torch.tensor(overlaps), torch.tensor(groups), 2, None)
    assert matches.tolist() == expected.tolist()


def outputs_match(text, fork="ssd", tolerance=1e-5, **given):
    """For layers that have no gradient."""
    text = text.replace("force_backward: true\n", "")
    Path("net.prototxt").write_text(text)
    net = Net("net.prototxt", TEST, fork=fork)
    given = {x: np.float32(given.get(x, seeded(x, net.blobs[x].shape))) for x in net.inputs}
    theirs = judge.ask(
        "passes", text, given, fork, phase=TEST, level=0, stages=[], seed=1, weights=None
    )
    for name, ours in net.forward(**given).items():
        assert_close(ours, theirs[f"output {name}"], tolerance)


@pytest.mark.parametrize(
    ("fork", "options"),
    [
        ("ssd", f"min_size: [7.8, 12] max_size: [15.9, 20] aspect_ratio: [2, 0.5, 3] {VARIANCES}"),
        (
            "ssd",
            "min_size: 9 aspect_ratio: 2 flip: false clip: true step: 8 offset: 0.2 img_size: 44",
        ),
        ("ssd", "min_size: 9 step_h: 8 step_w: 7 img_h: 31 img_w: 37 variance: 0.3"),
        (
            "textboxes",
            f"min_size: 7.5 max_size: 20 aspect_ratio: [2, 5] flip: false clip: true {VARIANCES}",
        ),
        ("faceboxes", f"min_size: [32, 64, 128] step: 32 {VARIANCES}"),
        ("faceboxes", "min_size: 20 max_size: 30 aspect_ratio: 2"),
    ],
)
def test_prior_box(fork, options):
    text, _ = layer_net(
        "PriorBox", f"prior_box_param {{ {options} }}", (1, 1, 3, 4), (1, 1, 30, 44)
    )
    outputs_match(text, fork, tolerance=0)


@pytest.mark.parametrize(("boxes", "fork"), [(3, "ssd"), (6, "textboxes"), (21, "faceboxes")])
def test_the_number_of_offsets_tells_whose_prior_box_it_is(boxes, fork):
    Path("net.prototxt").write_text(
        inputs(x=(1, 1, 2, 2))
        + conv("x -> a", 4 * boxes)
        + layer("Flatten", "a -> offsets")
        + conv("x -> scores", 2 * boxes)
        + layer("PriorBox", "x x -> priors", "prior_box_param { min_size: [32, 64, 128] }")
        + layer(
            "DetectionOutput",
            "offsets scores priors -> y",
            "detection_output_param { num_classes: 2 }",
        )
    )
    (priors,) = (x for x in loaded("net.prototxt").sequence if x.param.type == "PriorBox")
    assert priors.definition.fork == fork


@pytest.mark.parametrize(
    "options",
    [
        "code_type: CENTER_SIZE nms_param { nms_threshold: 0.8 eta: 0.9 top_k: 40 }",
        "code_type: CORNER_SIZE share_location: false keep_top_k: 9 background_label_id: 1",
        "variance_encoded_in_target: true confidence_threshold: 1 visualize: false",
        "confidence_threshold: 9",
    ],
)
def test_detection_output(options):
    shape = (2, 576 if "share" in options else 192)
    text = PRIORS + inputs(offsets=shape, scores=(2, 144)).replace('"input"', '"more"')
    options = f"detection_output_param {{ num_classes: 3 {options} }}"
    text += layer("DetectionOutput", "offsets scores priors -> y", options)
    outputs_match(text, offsets=seeded("offsets", shape) / 9)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "evaluate_difficult_gt: false overlap_threshold: 0.7",
        'name_size_file: "sizes.txt" overlap_threshold: 0.7',
        'name_size_file: "sizes.txt" overlap_threshold: 0.7 resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 30 width: 30 }',
    ],
)
def test_detection_evaluate(options):
    Path("sizes.txt").write_text("a 20 30\nb 41 17\nc 9 9\n")
    found = np.repeat(OBJECTS[0, 0, :, :7], 8, 0)
    found[:, 2], found[-2:, 0] = seeded("scores", (40,)), 2
    found[:, 3:] += seeded("boxes", (40, 4)) / 25
    found = found[np.lexsort((-found[:, 2], found[:, 1], found[:, 0]))]
    options = f"detection_evaluate_param {{ num_classes: 4 {options} }}"
    text, given = layer_net("DetectionEvaluate", options, found[None, None], OBJECTS)
    outputs_match(text, **given)


@pytest.mark.parametrize("across", ["true", "false"])
@pytest.mark.parametrize("shared", ["true", "false"])
def test_normalize(across, shared):
    """The fork's gradient is right only while the scales are equal."""
    filler = "scale_filler { value: 20 }"
    options = (
        f"norm_param {{ across_spatial: {across} channel_shared: {shared} eps: 0.01 {filler} }}"
    )
    layer_matches_caffe("Normalize", options, (2, 3, 4, 5), fork="ssd")


@pytest.mark.parametrize("order", ["[0, 2, 3, 1]", "[2, 0]"])
def test_permute(order):
    layer_matches_caffe("Permute", f"permute_param {{ order: {order} }}", (2, 3, 4, 5), fork="ssd")
