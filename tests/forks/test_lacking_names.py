"""What `check` says of names that we lack, and of faults in one phase."""

from pathlib import Path

import pytest

from caffe_compat.cli import main

from ..nets import conv, inputs, layer

INPUT = inputs(x=(1, 1, 8, 8))


@pytest.fixture
def errors(capsys):
    def check(text, *flags):
        Path("net.prototxt").write_text(text)
        main(["check", "net.prototxt", *flags])
        return [x for x in capsys.readouterr().out.splitlines() if x.startswith("error:")]

    return check


@pytest.mark.parametrize(
    "text",
    [
        INPUT + "".join(layer("DenseCRF", f"x -> y{i}") for i in range(60)),
        INPUT + "".join(layer("DenseCRF", f"x -> y{i}", "dense_crf_param {}") for i in range(60)),
        "layers { type: DENSE_CRF }\n" * 60,
        "".join(layer("MatRead", "-> x", f"include {{ phase: {x} }}") for x in ("TRAIN", "TEST")),
    ],
    ids=["type", "block", "old-style name", "in two phases"],
)
def test_a_name_is_given_once_with_its_fork(errors, text):
    (error,) = errors(text)
    assert "it is from DeepLab" in error


@pytest.mark.parametrize(("block", "meant"), [("margin_loss", None), ("hing_loss", "hinge_loss")])
def test_blocks_are_not_alike_for_ending_in_param(errors, block, meant):
    (error,) = errors(INPUT + layer("ReLU", "x -> y", f"{block}_param {{}}"))
    assert f'did you mean "{meant}_param"' in error if meant else "did you mean" not in error


@pytest.mark.parametrize(
    ("kind", "block", "hint"),
    [
        ("CPMData", "cpm_transform", "; it is from OpenPose"),
        ("CropCenter", "crop_center", "; it is from waifu2x-caffe"),
        ("PoseData", "pose_transform", "; if the layer is your own"),
        ("Pooling", "max_pooling", '; did you mean "pooling_param"'),
    ],
)
def test_a_block_with_a_word_added_is_a_slip_only_in_caffes_layers(errors, kind, block, hint):
    (error,) = errors(INPUT + layer(kind, "x -> y", f"{block}_param {{}}"))
    assert f"in BVLC Caffe{hint}" in error


@pytest.mark.parametrize(
    ("options", "fork"),
    [
        ("data_param { side: 13 }", "gklz1982/caffe-yolov2"),
        ("transform_param { " + "resize_param {} " * 9 + "}", "eric612/MobileNet-YOLO"),
    ],
)
def test_a_forks_field_is_not_taken_for_a_slip(errors, options, fork):
    (error,) = errors(layer("Data", "-> x", options))
    assert f"it is from {fork}" in error


def test_a_fault_in_one_phase_names_it(errors):
    net = INPUT + conv("x -> c", 1, "kernel_size: 3")
    net += layer("EuclideanLoss", "c x -> loss", "include { phase: TRAIN }")
    (error,) = errors(net)
    assert error.endswith("(in the TRAIN phase)")
    assert len(errors(net, "-phase", "TRAIN")) == 1
    assert not errors(net, "-phase", "TEST")
    (in_both,) = errors(net.replace("kernel_size: 3", "kernel_size: 9"))
    assert "phase" not in in_both
