"""Typical slips in a net's meaning: each gets its line, the line itself, a hint and status 1."""

from pathlib import Path

import pytest

from ..nets import make_database, run

NET = """\
name: "small"
layer {
  name: "images" type: "Data"
  top: "data" top: "label"
  data_param { source: "db" backend: LMDB batch_size: 6 }
}
layer {
  name: "conv1" type: "Convolution"
  bottom: "data"
  top: "conv1"
  param { lr_mult: 1 }
  convolution_param {
    num_output: 4
    kernel_size: 3 pad: 1
    weight_filler { type: "xavier" }
  }
}
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer {
  name: "conv2" type: "Convolution" bottom: "conv1"
  top: "conv2"
  convolution_param { num_output: 4 kernel_size: 1 weight_filler { type: "msra" } }
}
layer { name: "sum" type: "Eltwise" bottom: "conv1" bottom: "conv2" top: "sum" }
layer {
  name: "pool" type: "Pooling" bottom: "sum" top: "pool"
  pooling_param { kernel_size: 2 stride: 2 }
}
layer {
  name: "fc" type: "InnerProduct" bottom: "pool" top: "score"
  inner_product_param { num_output: 4 weight_filler { type: "gaussian" } }
}
layer {
  name: "loss" type: "SoftmaxWithLoss"
  bottom: "score" bottom: "label"
}
"""
SOLVER = 'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 1'

# What is written, what it should have been, the line at fault, and what the message must say.
# fmt: off
SLIPS = {
    "type misspelt": ('"Poolling"', '"Pooling"', 26, 'did you mean "Pooling"?'),
    "type in the wrong case": ('"Relu"', '"ReLU"', 18, 'did you mean "ReLU"?'),
    "type from another library": ('"Linear"', '"InnerProduct"', 30, 'did you mean "InnerProduct"?'),
    "type cut short": ('"conv1" type: "Conv"', '"conv1" type: "Convolution"', 8, 'did you mean "Convolution"?'),
    "type left out": ("", 'type: "Pooling"', 25, "it has no type; add one"),
    "bottom misspelt": ('bottom: "dta"', 'bottom: "data"', 9, 'did you mean "data"?'),
    "bottom given as a layer's name": ('bottom: "fc"', 'bottom: "score"', 35, 'the top of layer "fc" (net.prototxt:29) is "score"'),
    "bottom from a later layer": ('bottom: "score" top: "pool"', 'bottom: "sum" top: "pool"', 26, 'move it after "fc" (net.prototxt:29)'),
    "bottom of another phase": ('top: "pool" include { phase: TEST }', 'top: "pool"', 30, 'the include rule of "pool" (net.prototxt:26)'),
    "bottom left out": ('bottom: "score"', 'bottom: "score" bottom: "label"', 33, "takes 2 bottom(s), not 1; add bottom"),
    "label left out": ('top: "data"', 'top: "data" top: "label"', 35, 'give the data layer a second top, "label"'),
    "top left out": ('bottom: "conv1" }', 'bottom: "conv1" top: "conv1" }', 18, "takes 1 top(s), not 0; add top"),
    "top copied": ('top: "data"\n  convolution_param { num_output: 4 k', 'top: "conv2"\n  convolution_param { num_output: 4 k', 21, 'already produced by "images" (net.prototxt:2); rename'),
    "channels unlike": ("num_output: 8 kernel_size: 1", "num_output: 4 kernel_size: 1", 24, '"conv1" is 6 x 4 x 8 x 9, from layer "conv1" (net.prototxt:7), which was given 6 x 3 x 8 x 9. "conv2" is 6 x 8 x 8 x 9, from layer "conv2" (net.prototxt:19)'),
    "pad left out": ("kernel_size: 3 weight_filler", "kernel_size: 1 weight_filler", 24, '"conv2" is 6 x 4 x 6 x 7, from layer "conv2" (net.prototxt:19), which was given 6 x 4 x 8 x 9'),
    "kernel too large": ("kernel_size: 12", "kernel_size: 2", 25, '"sum" is 6 x 4 x 8 x 9, from layer "sum" (net.prototxt:24)'),
    "kernel left out": ("stride: 2", "kernel_size: 2 stride: 2", 27, "kernel_size is missing; add it"),
    "group that does not divide": ("pad: 1 group: 2", "pad: 1", 14, '"data" is 6 x 3 x 8 x 9, from layer "images" (net.prototxt:2)'),
    "another type's block": ("convolution_param { num_output: 4 weight", "inner_product_param { num_output: 4 weight", 29, "InnerProduct ignores convolution_param: it reads inner_product_param"),
    "filler misspelt": ('"xaver"', '"xavier"', 15, 'did you mean "xavier"?'),
    "scores and labels swapped": ('bottom: "label" bottom: "score"', 'bottom: "score" bottom: "label"', 33, '"label" is 6, from layer "images"'),
    "param for a blob that it lacks": ("param { } param { } param { }", "param { lr_mult: 1 }", 11, "2 blob(s), but 3 param entries; remove"),
}
# fmt: on


@pytest.mark.parametrize("name", SLIPS)
def test_slip(name, capsys):
    wrong, right, line, hint = SLIPS[name]
    assert NET.count(right) == 1
    text = NET.replace(right, wrong)
    make_database()
    Path("net.prototxt").write_text(text)
    Path("solver.prototxt").write_text(SOLVER)
    run("check solver.prototxt", status=1)
    for shown in capsys.readouterr().out.splitlines(), run("train -solver solver.prototxt", 1):
        (at,) = [i for i, x in enumerate(shown) if f"net.prototxt:{line}: " in x and hint in x]
        assert shown[at + 1].split("| ")[1] == text.splitlines()[line - 1].strip()
        assert not any("Traceback" in x for x in shown)


def test_the_net_is_right_without_them(capsys):
    make_database()
    Path("net.prototxt").write_text(NET)
    run("check net.prototxt")
    assert capsys.readouterr().out == "net.prototxt: no errors, no warnings\n"
