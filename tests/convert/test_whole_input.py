"""An export follows the size that it is given or refuses it, and returns something."""

import copy
import runpy
from pathlib import Path

import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import caffe_compat as caffe
from caffe_compat import CaffeError, from_torch, to_torch
from caffe_compat.convert import convert

from .. import judge
from ..nets import assert_close, conv, dims, inputs, layer, refusal
from .test_from_torch import Custom, caffes_outputs, filled, noise, of

EXAMPLE = (1, 4, 12, 12)
OTHERS = (1, 4, 13, 12), (2, 4, 24, 7), (1, 4, 6, 24)  # the last has the example's count


def head():
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)


FOLLOWING = {
    "ResNet's stem": nn.Sequential(nn.Conv2d(4, 4, 3, 1, 1), nn.MaxPool2d(3, 2, 1), *head()),
    "pooling that fits the example": nn.Sequential(nn.Conv2d(4, 2, 1), nn.MaxPool2d(2), nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    "padding": nn.Sequential(nn.Conv2d(4, 2, 2, padding="same"), nn.ZeroPad2d((0, 2, 1, -1))),
    "decoder": nn.Sequential(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
    "groups and rows": nn.Sequential(nn.GroupNorm(2, 4), nn.Flatten(2), nn.MaxPool1d(3), nn.AdaptiveMaxPool1d(1)),
}  # fmt: skip
# Each with the axes that it fixes.
FIXED = {
    "adaptive pooling that does nothing": (nn.AdaptiveAvgPool2d(12), "23"),
    "adaptive windows": (nn.AdaptiveMaxPool2d(3), "23"),
    "uneven adaptive windows": (nn.AdaptiveAvgPool2d(5), "23"),
    "a window of the map's size": (of(lambda x: F.avg_pool2d(x, x.shape[2:])), "23"),
    "a resize to a size": (nn.Upsample((24, 24)), "23"),
    "the last rows": (of(lambda x: x[:, :, -2:]), "2"),
    "halves": (of(lambda x: torch.maximum(*x.chunk(2, 3))), "3"),
    "a size as a number": (of(lambda x: x.sum((2, 3)) / x.shape[2]), "2"),
    "a branch on small sizes": (of(lambda x: x.relu() if x.shape[3] < 8 else -x), "3"),
    "a branch on odd sizes": (of(lambda x: F.pad(x, (0, x.shape[3] % 2)) * 2), "3"),
    "a batch's size": (of(lambda x: x / len(x)), "0"),
    "a batch flattened": (of(lambda x: x.view(1, -1) * 2), "0"),
    "LeNet": (nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(144, 2)), "23"),
}


def resized(model, shape):
    model = copy.deepcopy(model)
    model.param.layer[0].input_param.shape[0].dim[:] = shape
    return model


def exports(prototxt, weights=None):
    """Each as a function of one tensor, with the error by which it refuses."""
    convert(prototxt, "net.py", weights)
    convert(prototxt, "net.onnx", weights)
    session = onnxruntime.InferenceSession("net.onnx")
    return {
        to_torch(prototxt, weights): CaffeError,
        runpy.run_path("net.py")["load"](): (ValueError, RuntimeError),
        lambda x: session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]: (
            onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument
        ),
    }


@pytest.mark.filterwarnings("ignore:Using padding=")
@pytest.mark.parametrize("name", FOLLOWING)
@torch.no_grad()
def test_caffe_follows_other_sizes(name):
    module = filled(FOLLOWING[name])
    model = from_torch(module, noise(EXAMPLE))
    for x in map(noise, OTHERS[:2]):
        assert_close(caffes_outputs(resized(model, x.shape), data=x)[0], module(x), 1e-5)


@pytest.mark.parametrize("name", FIXED)
@torch.no_grad()
def test_a_size_that_cannot_be_followed_is_refused(name):
    module, axes = FIXED[name]
    from_torch(module := filled(module), noise(EXAMPLE)).save("net.prototxt", "net.caffemodel")
    net = to_torch("net.prototxt", "net.caffemodel")
    for x in map(noise, (EXAMPLE, *OTHERS, (3, 4, 12, 12))):
        if any(x.shape[int(axis)] != EXAMPLE[int(axis)] for axis in axes):
            with pytest.raises(CaffeError, match=r"data_axis\d_must_be_"):
                net(x)
        else:
            assert_close(net(x), module(x), 1e-5)


def test_caffe_refuses_too():
    model = from_torch(nn.AdaptiveAvgPool2d(3), noise(EXAMPLE))
    options = {"phase": caffe.TEST, "level": 0, "stages": [], "seed": 1, "weights": None}
    for shape in OTHERS:
        answer = judge.ask("passes", str(resized(model, shape).definition), **options)
        assert "output count must match input count" in str(answer["refusal"])


def test_inputs_that_grow_only_together_are_fixed_together():
    module = Custom(lambda _, a, b: F.adaptive_max_pool2d(a + b, 2))
    layers = from_torch(module, (noise(EXAMPLE), noise(EXAMPLE))).param.layer
    assert {x.name for x in layers} >= {f"data{i}_axis{k}_must_be_12" for i in "01" for k in "23"}


@settings(max_examples=25)
@given(st.data())
def test_any_pooling_follows_any_size(data):
    pairs = [st.tuples(st.integers(low, high), st.integers(low, high)) for low, high in ((1, 4), (4, 15))]  # fmt: skip
    kernel, stride, ceil = data.draw(pairs[0]), data.draw(pairs[0]), data.draw(st.booleans())
    pad = [data.draw(st.integers(0, k // 2)) for k in kernel]
    pools = nn.MaxPool2d(kernel, stride, pad, ceil_mode=ceil), nn.AvgPool2d(kernel, stride, pad, ceil, False)  # fmt: skip
    module = of(lambda x: torch.cat([pool(x) for pool in pools], 1))
    from_torch(module, noise((1, 2, *data.draw(pairs[1])))).save("net.prototxt", "net.caffemodel")
    x = noise((2, 2, *data.draw(pairs[1])))
    assert_close(to_torch("net.prototxt", "net.caffemodel")(x), module(x), 1e-5)


@pytest.mark.filterwarnings("ignore:Using padding=")
@torch.no_grad()
def test_exports_follow_what_the_net_follows():
    parts = [FOLLOWING[name] for name in ("decoder", "padding", "ResNet's stem")]
    widen = [nn.Conv2d(2, 4, 1) for _ in range(2)]
    module = filled(nn.Sequential(parts[0], widen[0], parts[1], widen[1], parts[2][:2]))
    from_torch(module, noise(EXAMPLE)).save("net.prototxt", "net.caffemodel")
    for export in exports("net.prototxt", "net.caffemodel"):
        for x in map(noise, OTHERS):
            assert_close(export(x), module(x), 1e-5)


CUTS = {
    # As 0.2.0's from_torch wrote it.
    "Crop": layer("DummyData", "-> size", f"dummy_data_param {{ {dims((1, 1, 5, 5))} }}")
    + layer("Crop", "a size -> y"),
    "Slice": layer("Slice", "a -> y rest", "slice_param { axis: 2 slice_point: 11 }")
    + layer("Silence", "rest ->"),
    "Reshape": layer("Reshape", "a -> y", f"reshape_param {{ {dims((0, 0, 12, 0))} }}"),
}


@pytest.mark.parametrize("name", CUTS)
@torch.no_grad()
def test_exports_refuse_what_the_net_would_cut_off(name):
    Path("net.prototxt").write_text(inputs(x=EXAMPLE) + conv("x -> a", 2) + CUTS[name])
    net, taller = caffe.Net("net.prototxt", caffe.TEST), (1, 4, 20, 12)
    net.save("net.caffemodel")
    x = noise((2, 4, 12, 12 if name == "Crop" else 9))
    net.blobs["x"].reshape(*x.shape)
    for export, error in exports("net.prototxt", "net.caffemodel").items():
        assert_close(export(x), net.forward(x=x.numpy())["y"], 1e-5)
        with pytest.raises(error):
            export(noise(taller))
    if name != "Reshape":  # pycaffe does as Caffe does
        net.blobs["x"].reshape(*taller)
        assert net.forward()["y"].shape[2] < 12


SILENCED = conv("x -> ab", 2) + layer("Silence", "ab ->")


@torch.no_grad()
def test_a_net_that_ends_in_silence_returns_what_it_silences():
    Path("net.prototxt").write_text(inputs(x=EXAMPLE) + SILENCED)
    net, x = caffe.Net("net.prototxt", caffe.TEST), noise(EXAMPLE)
    net.save("net.caffemodel")
    assert net.forward(x=x.numpy()) == {}
    for export in exports("net.prototxt", "net.caffemodel"):
        assert_close(export(x), net.blobs["ab"].data, 1e-5)
    for options in {}, {"deploy": True}:
        notes = convert("net.prototxt", "other.py", "net.caffemodel", **options).notes
        assert len(notes) == 1 and "ends in Silence" in notes[0] and '"ab"' in notes[0]
    convert("net.prototxt", "deploy.prototxt", deploy=True)
    assert caffe.Net("deploy.prototxt", caffe.TEST).outputs == ["ab"]


def test_a_net_that_computes_nothing_is_refused():
    Path("net.prototxt").write_text(inputs(x=EXAMPLE) + layer("Silence", "x ->"))
    for target in "net.py", "net.onnx":
        assert "would return nothing" in refusal(f"convert net.prototxt {target}")
