"""A net's shapes without its data."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import TRAIN, CaffeError
from caffe_compat.graph.outline import outline, partial_outline
from caffe_compat.layers import base
from caffe_compat.proto.binary import write_mean
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.schema import NetState

from ..nets import (
    REPOSITORY,
    chain,
    conv,
    data,
    dims,
    inputs,
    layer,
    linear,
    make_database,
    pool,
)


def outlined(text, how=outline, **shapes):
    Path("net.prototxt").write_text(text)
    return how(read_net("net.prototxt"), NetState(phase=TRAIN), shapes, runs_python=True)


def images(options):
    return layer("ImageData", "-> data label", f'image_data_param {{ source: "no" {options} }}')


@pytest.mark.parametrize(
    ("source", "shape", "guessed"),
    [
        (data(), (6, 3, 8, 9), False),
        (data('mean_file: "no"'), (6, 3, 8, 9), False),
        (data('mean_file: "mean"', source="no"), (6, 2, 5, 7), False),
        (data("crop_size: 9 mean_value: [1, 2, 3, 4]", source="no"), (6, 4, 9, 9), False),
        (data("crop_size: 9 force_gray: true", source="no"), (6, 1, 9, 9), False),
        (data("crop_size: 9", source="no"), (6, 3, 9, 9), True),
        (data(source="examples/cifar10/cifar10_train_pad4_lmdb"), (6, 3, 40, 40), False),
        (data(source="elsewhere/mnist_train_lmdb"), (6, 1, 28, 28), True),
        (images("new_height: 4 new_width: 5 is_color: false"), (1, 1, 4, 5), False),
        (images("batch_size: 2"), (2, 3, 224, 224), True),
        (layer("Python", "-> data label", 'python_param { module: "no" }'), (1, 3, 224, 224), True),
    ],
)
def test_shapes_of_data(source, shape, guessed):
    make_database()
    write_mean("mean", np.zeros((2, 5, 7), np.float32))
    net = outlined(source + linear("data -> y", 2))
    assert (net.shapes, net.guessed) == ([shape, shape[:1], (shape[0], 2)], guessed)
    assert bool(net.assumptions) == (source != data())
    assert all(each.blob.is_meta for each in net.learnables)


def test_given_shapes():
    assert outlined(data(), data=(1, 2, 3)).shapes == [(6, 1, 2, 3), (6,)]
    assert outlined(data(), **{"": (2, 5), "label": (2, 3)}).shapes == [(2, 5), (2, 3)]
    shared = layer("Input", "-> a b", f"input_param {{ {dims([7, 1, 1, 1])} }}")
    assert outlined(shared, b=(1, 2, 3)).shapes == [(7, 1, 1, 1), (7, 1, 2, 3)]
    with pytest.raises(CaffeError, match='no input "dta"; did you mean "data"'):
        outlined(data(), dta=(1,))


def test_a_guess_at_a_later_top_is_stated():
    source = layer("HDF5Data", "-> data target", 'hdf5_data_param { source: "no" batch_size: 2 }')
    assert 'and "target" to be 2 by a guess' in outlined(source).assumptions[0].hint


def test_a_guess_that_suits_the_net_is_found():
    sliced = layer("Slice", "data -> a b", "slice_param { slice_point: 1 }")
    assert outlined(data() + sliced + layer("EuclideanLoss", "a b -> loss")).shapes[0][1] == 2


@given(st.integers(1, 9), st.integers(4, 900), st.sampled_from(range(5)))
def test_a_guess_never_condemns_a_net_that_some_data_fits(channels, side, kind):
    fixed = layer("Reshape", "v -> r", f"reshape_param {{ {dims([6, 1, side, side])} }}")
    body = [
        conv("data -> a", channels, f"kernel_size: {side} group: {channels}"),
        conv("data -> a", channels) + layer("Eltwise", "data a -> b"),
        pool("data -> a") + conv("a -> b", 1, f"kernel_size: {side // 2}"),
        pool("data -> p", "global_pooling: true")
        + linear("p -> v", side**2)
        + fixed
        + layer("Concat", "data r -> c"),
        layer("Reshape", "data -> a", f"reshape_param {{ {dims([6, channels * side**2])} }}"),
    ][kind]
    assert outlined(data() + body, data=(channels, side, side))
    net = outlined(data() + body, partial_outline)
    assert net.faults == net.doubts


@pytest.mark.parametrize(
    "body",
    [
        conv("data -> a", 4) + conv("a -> b", 5) + layer("Eltwise", "a b -> c"),
        conv("data -> a", 4) + pool("a -> b") + layer("Concat", "a b -> c"),
        conv("data -> a", 4) + conv("a -> b", 4, "kernel_size: 1 group: 3"),
        conv("data -> a", 4, "pad: 1"),
    ],
)
def test_a_fault_that_no_data_would_mend_is_certain(body):
    net = outlined(data() + body, partial_outline)
    assert (len(net.faults), net.doubts) == (1, [])


COMMON = (
    conv("x -> a", 4, "kernel_size: {k} stride: {s} pad: 1")
    + chain("a")
    + pool("a -> b", "kernel_size: {k} stride: {s}")
    + pool("a -> c", "kernel_size: {k} stride: {s} pool: AVE")
    + layer("LRN", "c -> d")
    + layer("Eltwise", "b d -> e")
    + layer("Concat", "e a -> f")
    + linear("f -> y", 5)
    + layer("Softmax", "y -> p")
    + layer("Accuracy", "y t -> accuracy")
    + layer("SoftmaxWithLoss", "y t -> loss")
)


@given(st.tuples(*[st.integers(1, 7)] * 4), st.integers(1, 4), st.integers(1, 3))
def test_shortcuts_give_what_torchs_meta_kernels_do(shape, kernel, stride):
    text = inputs(x=shape, t=shape[:1]) + COMMON.replace("{k}", f"{kernel}").replace(
        "{s}", f"{stride}"
    )
    ours = outlined(text, partial_outline)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "Shortcuts", contextlib.nullcontext)
        theirs = outlined(text, partial_outline)
    assert (ours.shapes, ours.faults) == (theirs.shapes, theirs.faults)


def test_common_layers_do_not_import_torchs_compiler():
    text = inputs(x=(2, 3, 4, 4), t=(2,)) + COMMON.replace("{k}", "1").replace("{s}", "1")
    Path("net.prototxt").write_text(text)
    script = (
        f"import sys; sys.path.insert(0, {str(REPOSITORY)!r}); import torch; before = set(sys.modules);"
        "import caffe_compat; caffe_compat.to_torch('net.prototxt', phase=0);"
        "assert not {'sympy', 'torch._dynamo'} & (set(sys.modules) - before)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
