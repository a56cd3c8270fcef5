"""`--inputs` and `--outputs`."""

import random
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from caffe_compat import CaffeError
from caffe_compat.convert import convert
from caffe_compat.convert.verify import blobs_of
from caffe_compat.data.preprocessing import Preprocessing, read_preprocessing
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.text.files import write_text
from caffe_compat.proto.weights.files import read_weights

from ..compare import net_matches_caffe
from ..nets import (
    SHARED,
    chain,
    conv,
    data,
    inputs,
    layer,
    linear,
    loaded,
    needs_corpus,
    refusal,
    run,
    write_solver,
)
from .test_models import trained, wiring

IMAGE = inputs(x=(2, 4, 5, 5))
BODY = (
    conv("x -> a", 4, name="a")
    + layer("ReLU", "a -> a", name="relu")
    + conv("a -> b", 4, name="B")
    + layer("Slice", "b -> left right", name="halves")
    + layer("Eltwise", "left right -> c")
    + linear("c -> score", 3, name="score")
)
NET = IMAGE + BODY + layer("Softmax", "score -> prob")
HEAD = ["Slice b>left right", "Eltwise left right>c", "InnerProduct c>score", "Softmax score>prob"]
STEM = ["Input >x", "Convolution x>a", "ReLU a>a"]
PYTHON = 'python_param { module: "no_such_module" layer: "Proposals" }'


def cut(flags, text=NET, target="cut.prototxt"):
    Path("net.prototxt").write_text(text)
    run(f"convert net.prototxt {target} {flags}")
    return wiring(target)


# fmt: off
CASES = {
    "--outputs a": STEM,
    "--inputs x --outputs a": STEM,
    "--outputs layer:a": STEM[:2],
    "--outputs relu": [*STEM[:2], "ReLU a>relu"],
    "--inputs b": ["Input >b", *HEAD],
    "--inputs a --outputs b": ["Input >a", "Convolution a>b"],
    "--inputs layer:a --outputs b": ["Input >a", "ReLU a>relu", "Convolution relu>b"],
    "--outputs a,b": ["Input >x", "Convolution x>a_inner", "ReLU a_inner>a_inner", "Split a_inner>a", "Convolution a_inner>b"],
    "--outputs layer:a --outputs relu": ["Input >x", "Convolution x>a_inner", "Split a_inner>a", "ReLU a_inner>relu"],
    "--inputs b --outputs left": ["Input >b", HEAD[0], "Silence right>"],
    "--inputs right,b --outputs c": ["Input >right b", "Slice b>left halves", HEAD[1], "Silence halves>"],
}
# fmt: on


@pytest.mark.parametrize("flags", CASES)
def test_the_layers_that_stay(flags):
    assert cut(flags) == CASES[flags]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--outputs scor", 'no blob or layer "scor"; did you mean "score"?'),
        ("--inputs zzz", "--inputs: the TEST net has no blob"),
        ("--outputs halves", 'name one of its tops: "left", "right"'),
        ("--outputs x", '"x" is an input'),
        ("--inputs b --outputs b", '"b" is an input'),
        ("--inputs c --outputs b", 'no output is computed from "c"'),
        ("--inputs prob", 'no output is computed from "prob"; name some with --outputs'),
        ("--inputs layer:a --outputs a", 'would both be called "a"'),
        ("--inputs b --input-shape bb=1,4,2,2", 'the net has no input "bb"'),
    ],
)
def test_refusals(flags, cause):
    Path("net.prototxt").write_text(NET)
    assert cause in refusal(f"convert net.prototxt cut.prototxt {flags}")
    assert not Path("cut.prototxt").exists()


@pytest.mark.parametrize(
    ("flag", "shape"),
    [
        ("", [2, 4, 5, 5]),
        ("x=1,4,7,7", [1, 4, 7, 7]),
        ("3,4,6,6", [3, 4, 6, 6]),
        ("a=4,6,6", [2, 4, 6, 6]),
    ],
)
def test_the_shape_of_a_new_input(flag, shape):
    cut("--inputs a --outputs b" + f" --input-shape {flag}" * bool(flag))
    assert read_net("cut.prototxt").param.layer[0].input_param.shape[0].dim == shape


def random_net(rng):
    """Blobs of one shape, with in-place layers, several readers and several tops."""
    text, blobs, read = IMAGE + conv("x -> b", 4), ["b"], set()
    for i in range(7):
        one, other, new = rng.choice(blobs), rng.choice(blobs), f"b{i}"
        text += rng.choice(
            [conv(f"{one} -> {new}", 4), layer("Eltwise", f"{one} {other} -> {new}")]
        )
        read.update([one, other])
        text += chain(new, rng.choice(["", "leaky", "scale relu"]))
        blobs.append(new)
        if rng.random() < 0.3:
            text += layer("Split", f"{new} -> {new}x {new}y", name=f"split{i}")
            blobs += f"{new}x", f"{new}y"
    return text, blobs


@pytest.mark.parametrize("seed", range(12))
def test_a_random_part_computes_what_it_did_in_the_whole(seed):
    rng = random.Random(seed)
    text, blobs = random_net(rng)
    x = np.random.default_rng(seed).normal(size=(2, 4, 5, 5)).astype(np.float32)
    expected = blobs_of(trained(text), {"x": x})
    outputs = rng.sample(blobs[1:], 3)
    convert("net.prototxt", "front.prototxt", "w.caffemodel", outputs=outputs)
    inner = {name for each in read_net("front.prototxt").param.layer for name in each.top}
    start = rng.choice(sorted(inner.intersection(blobs).difference(outputs)))
    ends = {"inputs": start, "outputs": outputs}
    try:
        convert("net.prototxt", "part.prototxt", "w.caffemodel", **ends)
    except CaffeError as error:  # it was only a spare top of a Split
        assert "no output is computed" in str(error)
        return
    part = loaded("part.prototxt", "part.caffemodel")
    assert list(part.outputs) == sorted(outputs)
    assert start in part.inputs
    found = blobs_of(part, {name: expected[name] for name in part.inputs})
    for name in outputs:
        np.testing.assert_array_equal(found[name], expected[name])


def test_exports_return_an_output_that_is_read_further_on():
    x = np.random.default_rng(0).normal(size=(2, 4, 5, 5)).astype(np.float32)
    expected = blobs_of(trained(NET), {"x": x})
    for target in "cut.onnx", "cut.py":
        convert("net.prototxt", target, "w.caffemodel", inputs="a", outputs="b,left,prob")
    names = ["b", "left", "prob"]
    from_onnx = onnxruntime.InferenceSession("cut.onnx").run(names, {"a": expected["a"]})
    from_source = runpy.run_path("cut.py")["load"]()(torch.tensor(expected["a"]))
    for name, array in zip(names, from_onnx, strict=True):
        np.testing.assert_allclose(array, expected[name], atol=1e-5)
        np.testing.assert_allclose(from_source[name].detach(), expected[name], atol=1e-5)


@pytest.mark.parametrize("source", ["net.prototxt -weights w.caffemodel", "w.caffemodel"])
def test_only_the_weights_of_the_part_are_written(source):
    trained(NET)
    run(f"convert {source} cut.safetensors --inputs a --outputs c")
    assert [each.name for each in read_weights("cut.safetensors").holders()] == ["B"]
    run(f"convert {source} bare.prototxt --inputs b --outputs c")
    assert not Path("bare.caffemodel").exists()


def test_a_training_net_is_deployed_but_keeps_what_is_named():
    aux = linear("a -> aux", 3) + layer("SoftmaxWithLoss", "aux label -> low", "loss_weight: 0.3")
    text = data(tops="x label") + BODY + aux + layer("SoftmaxWithLoss", "score label -> loss")
    write_solver(net=text)
    assert cut("--inputs b", text) == ["Input >b", *HEAD]
    assert cut("--outputs aux", text, "aux.prototxt") == [*STEM, "InnerProduct a>aux"]
    run("convert solver.prototxt loss.yaml --inputs score --outputs loss,prob")
    assert wiring("loss.yaml") == [
        "Input >label",
        "Input >score",
        "SoftmaxWithLoss score label>loss",
        HEAD[-1],
    ]


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("Python", PYTHON, "its code is not run"),
        ("Decode", "", '"Decode"'),
        ("Decode", "decode_param { anchors: 5 }", 'no field "decode_param"'),
        ("ReLU", "relu_param { ceiling: 5 }", 'no field "ceiling"'),
    ],
)
def test_what_is_cut_away_need_not_be_known(kind, options, cause):
    text = IMAGE + conv("x -> a", 4) + layer(kind, "a -> b", options) + conv("b -> c", 2)
    assert cut("--outputs a", text) == STEM[:2]
    said = refusal("convert net.prototxt back.prototxt --inputs b")
    assert cause in said
    assert "--input-shape b=N,C,H,W" in said
    flags = "--inputs b --outputs a,c --input-shape 1,3,2,2"
    assert cut(flags, text, "both.prototxt") == ["Input >x", "Input >b", STEM[1], "Convolution b>c"]
    assert kind == "Python" or cause in refusal("convert net.prototxt all.prototxt --outputs c")


@pytest.mark.parametrize("flags", ["cut.onnx", "cut.py --outputs c"])
def test_an_export_says_where_to_cut_a_python_layer_out(flags):
    text = IMAGE + conv("x -> a", 4) + layer("Python", "a x -> b", PYTHON) + conv("b -> c", 2)
    Path("net.prototxt").write_text(text)
    assert "with --outputs a or --inputs b" in refusal(f"convert net.prototxt {flags}")


def test_a_data_layer_that_we_lack_is_replaced():
    source = layer("PoseData", " -> x label", "pose_param { stride: 8 }")
    assert cut("--inputs x --outputs a --input-shape 1,3,5,5", source + BODY) == STEM


@pytest.mark.parametrize(
    ("ends", "labels"), [("c", ()), ("score", tuple("pqr")), ("c,prob", tuple("pqr"))]
)
def test_labels_stay_only_with_the_scores_that_they_name(ends, labels):
    Path("net.prototxt").write_text(NET)
    net = read_net("net.prototxt").param
    Preprocessing(mean=(5,), labels=tuple("pqr")).write(net.layer[0])
    write_text("net.prototxt", net)
    convert("net.prototxt", "front.prototxt", outputs=ends)
    record = read_preprocessing(read_net("front.prototxt").layers[0])
    assert (record.mean, record.labels) == ((5,), labels)
    convert("net.prototxt", "back.prototxt", inputs="a", outputs=ends)
    assert not read_preprocessing(read_net("back.prototxt").layers[0])


def test_comments_stay_with_their_layers():
    cut("--inputs b", "# header\n" + NET.replace("layer {", "# above\nlayer {"))
    text = Path("cut.prototxt").read_text()
    assert text.startswith("# header\n")
    assert text.count("# above") == 1 + len(HEAD)  # the first is part of the header


def test_caffe_runs_a_part_with_every_layer_that_cutting_adds():
    cut("--inputs right,layer:a --outputs relu,b,c")
    assert {"Split", "Silence"} <= {x.split()[0] for x in wiring("cut.prototxt")}
    net_matches_caffe(Path("cut.prototxt").read_text())


@needs_corpus
def test_faster_rcnn_without_its_python_layer():
    source = SHARED / "corpus/rbgirshick-py-faster-rcnn/zf_end2end_test.prototxt"
    convert(source, "rpn.prototxt", outputs="conv5,rpn_cls_prob_reshape,rpn_bbox_pred")
    assert not any(x.startswith("Python") for x in wiring("rpn.prototxt"))
    assert "RPN ====" in Path("rpn.prototxt").read_text()
    assert "--input-shape rois=" in refusal(f"convert {source} head.prototxt --inputs conv5,rois")
