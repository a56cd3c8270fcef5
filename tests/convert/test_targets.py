"""The layers that each target is given, and what is said of those that it lacks."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from caffe_compat import CaffeError, from_torch
from caffe_compat.convert.target import Target
from caffe_compat.convert.tracing.trace import Aim, Trace
from caffe_compat.convert.tracing.tracer import tensors_in
from caffe_compat.proto.definitions import read_net
from caffe_compat.shipped_files import ROOT

from .. import judge
from ..nets import assert_close, inputs, layer, refusal, run
from .test_from_torch import MODULES, Custom, caffes_outputs, conv, filled, noise, of


def shuffle(x):
    n, _, h, w = x.shape
    return x.view(n, 2, 2, h, w).transpose(1, 2).contiguous().view(n, -1, h, w)


def channels_last(m, x):
    y = m.fc(m.norm(x.permute(0, 2, 3, 1))).relu() * m.gain
    return y.permute(0, 3, 1, 2)


def excite(m, x):
    return x * m.conv(x.mean((2, 3), keepdim=True)).sigmoid() + x.relu()


def resize(**options):
    return of(lambda x: F.interpolate(x, **options))


NORM = "Convolution {0} Eltwise Power Convolution Power {0} Eltwise Scale Convolution ReLU Scale"
GATE = "Pooling Convolution Sigmoid Flatten Scale ReLU Eltwise"
# Each with its layers for Caffe, OpenCV and the forks. Those left out are the same as the last.
SHORTEST = {
    "ReLU6": (nn.ReLU6(), "ReLU Power ReLU Eltwise", "ReLU6"),
    "hard swish": (nn.Hardswish(), "Power ReLU Power ReLU Eltwise", "Power ReLU6 Power Eltwise", "Power Clip Eltwise"),
    "SiLU": (of(lambda x: x.sigmoid() * x), "Sigmoid Eltwise", "Swish"),
    "Mish": (nn.Mish(), "BNLL TanH Eltwise", "Mish"),
    "floor pooling": (nn.MaxPool2d(3, 2, 1), "Pooling Convolution Crop", "Pooling"),
    "shuffle": (of(shuffle), "Convolution", "ShuffleChannel"),
    "SSD's head": (of(lambda x: x.permute(0, 2, 3, 1).flatten(1)), "Deconvolution Flatten", "Permute Flatten"),
    "SSD's norm": (of(F.normalize), "Power Convolution Power Tile Eltwise", "Normalize"),
    "pixel shuffle": (nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2)), "Deconvolution Convolution"),
    "nearest": (resize(scale_factor=2), "Deconvolution", "Deconvolution", "Upsample"),
    "aligned": (resize(size=(9, 13), mode="bilinear", align_corners=True), "Reshape Convolution Reshape InnerProduct", "Interp"),
    "squeeze and excite": (Custom(excite, conv=conv()), GATE, GATE, "Pooling Convolution Sigmoid ReLU Axpy"),
    "uneven pad": (nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), conv(3, stride=2)), "Convolution"),
    "frozen norm": (of(lambda x: x * torch.arange(4.0).view(4, 1, 1) + torch.arange(4.0).view(4, 1, 1)), "Scale"),
    "channels last": (Custom(channels_last, norm=nn.LayerNorm(4), fc=nn.Linear(4, 3), gain=nn.Parameter(torch.ones(3))), NORM.format("Tile"), NORM.format("Convolution"), NORM.format("Tile")),
}  # fmt: skip
MORE = {
    "GELU": of(lambda x: [F.gelu(x), F.gelu(x, approximate="tanh"), x.erf(), F.selu(x), F.gelu(x * 1e9) / 1e9]),
    "bounds": of(lambda x: [x.clamp(-1, 2), x.clamp(max=1), x.clamp(0, 3), x.minimum(-x), x.amin(1), x.square() * 2 + 1]),
    "resizing": of(lambda x: [F.interpolate(x, (4, 9), mode=m) for m in ("nearest", "bilinear", "bicubic", "area")] + [F.interpolate(x, None, 1.5)]),
    "pads": of(lambda x: [F.pad(x, (2, 1, 0, 3), m) for m in ("reflect", "replicate", "circular")] + [F.pad(x, (1, 1, 0, 0, 1, 2), value=2)]),
    "pooling of the same size": of(lambda x: F.max_pool2d(F.pad(x, (1, 1, 0, 1), value=-torch.inf), 3, 2)),
    "pooling after a pad": of(lambda x: F.avg_pool2d(F.pad(x, (1, 1, 2, 2)), 3, 2)),
    "picking": of(lambda x: [x[..., 1::2, ::2], x[:, [2, 1, 0]], x.flip(2, 3), x.narrow(3, -3, 2), *x.unbind(1)]),
    "transposing": of(lambda x: [x.permute(0, 3, 2, 1), x.mT, x.flatten(2).transpose(1, 2).sum(1), x.norm(dim=(1, 3))]),
}  # fmt: skip


def traced(module, x, target, follows=True):
    with torch.no_grad():
        return Trace(module, {"data": x}, follows, aim=Aim(Target(target)))


@pytest.mark.parametrize("name", SHORTEST)
@torch.no_grad()
def test_the_net_is_the_shortest_that_the_target_has(name):
    module, *nets = SHORTEST[name]
    for target, kinds in zip(("caffe", "opencv", "forks"), nets + nets[-1:] * 2, strict=False):
        trace = traced(filled(module), noise(), target)
        assert [x.type for x in trace.param.layer[1:]] == kinds.split(), target
        assert trace.difference([noise()]) < 1e-5


def joined(module):
    """With one output, as OpenCV gives them in an order of its own."""
    flat = Custom(lambda m, x: torch.cat([y.flatten(1) for y in tensors_in(m.inner(x))], 1), inner=module)  # fmt: skip
    return filled(flat)


ALL = {name: case[0] for name, case in SHORTEST.items()} | MORE


@pytest.mark.parametrize("name", ALL)
@torch.no_grad()
def test_caffe_gives_pytorchs_outputs(name):
    module, x = joined(ALL[name]), noise()
    model = from_torch(module, x[:1])
    model.param.layer[0].input_param.shape[0].dim[0] = len(x)
    assert_close(caffes_outputs(model, data=x)[0], module(x), 1e-5)


@pytest.mark.filterwarnings("ignore:Using padding=")
@pytest.mark.parametrize("name", [x for x in ALL | MODULES if x != "confident log-softmax"])
@torch.no_grad()
def test_opencv_gives_pytorchs_outputs(name):
    module, x = joined((ALL | MODULES)[name]), noise()
    for follows in False, True:
        trace = traced(module, x, "opencv", follows)
        Path("net.caffemodel").write_bytes(trace.param.SerializeToString())
        for each in trace.param.layer:
            each.ClearField("blobs")
        Path("net.prototxt").write_text(str(trace.param))
        outputs = judge.opencv("net.prototxt", {"data": x.numpy()}, "net.caffemodel")
        assert_close(next(y for y in outputs if y.ndim == 2), module(x), 1e-5)


@settings(max_examples=30)
@given(st.data())
@torch.no_grad()
def test_any_permutation_converts_without_permute(data):
    shape = data.draw(st.lists(st.integers(1, 4), min_size=2, max_size=6))
    order = data.draw(st.permutations(range(len(shape))))
    trace = traced(of(lambda x: x.permute(order)), x := noise(tuple(shape)), "caffe")
    assert trace.difference([x]) == 0


def test_all_obstacles_are_listed_with_the_flag_that_admits_them():
    module = nn.Sequential(of(torch.exp), of(torch.log), of(torch.exp), of(lambda x: (x.sin() > 0).float()))  # fmt: skip
    with pytest.raises(CaffeError) as caught:
        from_torch(module, noise(), target="opencv", allow="Tile")
    assert str(caught.value).replace("Sequential: ", "").splitlines() == [
        '"0" (Custom) and 1 more need the layer Exp, which OpenCV 4 lacks',
        '"1" (Custom) needs the layer Log, which OpenCV 4 lacks',
        '"3" (Custom) has no counterpart in Caffe: sin',
        '"3" (Custom) has no counterpart in Caffe: gt',
        "--allow Exp,Log,Tile would admit what OpenCV 4 lacks",
    ]
    assert from_torch(module[:3], noise(), target="opencv", allow=["exp, Log"]).difference < 1e-5


@pytest.mark.parametrize(("allow", "field"), [("ceil_mode", "ceil_mode: false"), ("pooling_param.round_mode", "round_mode: FLOOR")])  # fmt: skip
def test_a_vendors_own_list(allow, field):
    model = from_torch(nn.Sequential(nn.MaxPool2d(2), nn.ReLU6()), noise(), allow=f"Clip,{allow}")
    assert [x.type for x in model.param.layer] == ["Input", "Pooling", "Clip"]
    assert field in str(model.definition)


def test_a_constant_is_a_parameter_where_it_must_be_a_bottom():
    row = torch.arange(7.0).expand(2, 4, 1, 7)
    model = from_torch(of(lambda x: torch.cat([x.maximum(row), row], 2)), x := noise())
    assert_close(caffes_outputs(model, data=x)[0], torch.cat([x.maximum(row), row], 2), 0)


def test_a_crop_beside_a_deconvolution_is_not_taken_for_a_forks():
    module = Custom(lambda m, x: F.max_pool2d(m.up(x), 3, 2), up=nn.ConvTranspose2d(3, 2, 4, 2))
    from_torch(module, torch.zeros(1, 3, 5, 5)).save("net.prototxt", "net.caffemodel")
    assert "Crop" in Path("net.prototxt").read_text()
    run("convert net.prototxt net.py -weights net.caffemodel")


def test_what_lies_beyond_the_outputs_need_not_convert():
    body = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU(True))
    module = filled(Custom(lambda m, x: (m.body(x) + x).sin().tolist(), body=body))
    model = from_torch(module, x := noise(), outputs="add,body.1,body")
    expected = module.body(x) + x, module.body[:2](x), module.body(x)
    for ours, theirs in zip(caffes_outputs(model, data=x), expected, strict=True):
        assert_close(ours, theirs.detach(), 1e-5)
    assert model.outputs == ["add", "body.1", "body"]
    with pytest.raises(CaffeError, match='did you mean "body"'):
        from_torch(module, x, outputs="boddy")


def test_for_opencv_an_output_has_a_layer_of_its_name_and_is_not_overwritten():
    model = from_torch(nn.Sequential(conv(), nn.ReLU()), noise(), target="opencv", outputs="1")
    assert [(x.name, *x.top) for x in model.param.layer[1:]] == [("0", "0"), ("1", "1")]


def test_a_caffe_net_is_checked_against_the_target():
    pool = layer("Pooling", "a -> b", "pooling_param { kernel_size: 2 round_mode: FLOOR }")
    permute = layer("Permute", "b -> c", "permute_param { order: 1 }")
    Path("a.prototxt").write_text(inputs(a=(1, 2, 4, 4)) + pool + permute)
    assert "--allow Permute,round_mode would" in refusal("convert a.prototxt b.yaml --target caffe")
    assert 'layer "permute_c" needs the layer Permute' in refusal(
        "convert a.prototxt b.yaml --allow ceil_mode"
    )
    run("convert a.prototxt b.yaml --allow Permute --allow round_mode")
    assert 'did you mean "Permute"' in refusal("convert a.prototxt c.yaml --allow Permut")
    assert "use caffe, opencv, forks" in refusal("convert a.prototxt c.yaml --target ncnn")
    assert "Caffe's formats" in refusal("convert a.prototxt c.onnx --target forks")


def test_a_caffe_net_is_spelt_as_the_target_spells_it():
    net = inputs(a=(1, 2, 5, 5))
    net += layer(
        "Pooling", "a -> b", "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }"
    )
    net += layer("Clip", "b -> c", "clip_param { min: 0 max: 6 }")
    Path("a.prototxt").write_text(net)
    run("convert a.prototxt b.prototxt --target opencv")
    x = noise((1, 2, 5, 5)) * 3
    assert_close(judge.opencv("b.prototxt", {"a": x.numpy()})[0], F.relu6(F.max_pool2d(x, 2)), 0)
    run("convert b.prototxt c.prototxt --allow Clip,round_mode")
    assert read_net("c.prototxt").param == read_net("a.prototxt").param


def test_the_shipped_resnet_loses_its_crop_for_opencv():
    source = f"{ROOT}/prototxt/report/resnet18.prototxt"
    assert "give --deploy" in refusal(f"convert {source} b.prototxt --target opencv")
    run(f"convert {source} b.prototxt --target opencv --deploy")
    layers = read_net("b.prototxt").param.layer
    assert not any(map(Target("opencv").obstacles, layers))
    assert "Crop" not in {each.type for each in layers}
