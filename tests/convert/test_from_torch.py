import copy
from itertools import count
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from caffe_compat import TEST, TRAIN, CaffeError, from_torch, to_torch
from caffe_compat.convert.tracing.tracer import tensors_in
from caffe_compat.lint.hazards import hazards

from .. import judge
from ..compare import seeded
from ..nets import assert_close, loaded

SHAPE = (2, 4, 6, 7)


class Custom(nn.Module):
    """`function` takes the module and then the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def conv(kernel=1, **options):
    return nn.Conv2d(4, 4, kernel, **options)


def of(function):
    return Custom(lambda _, x: function(x))


def residual(m, x):
    y = m.act(m.norm(m.conv(x)))
    kept = y
    y += m.norm(m.conv(y))
    return m.act(y) - kept / 2


def overwritten_view(m, x):
    y = m.conv(x)
    y.view(len(y), -1).relu_()
    total = torch.zeros_like(y)
    total += y
    return total.mul_(2)


def excite(m, x):
    batch, channels = x.shape[:2]
    gate = m.fc(x.mean((2, 3))).sigmoid().view(batch, channels, 1, 1)
    return x * gate.expand_as(x), F.adaptive_max_pool2d(x, 1) + x


def several_outputs(m, x):
    y = m.conv(x)
    return {"scores": [y.flatten(1).softmax(1), y], "input": x, "again": y}


MODULES = {
    "lone layer": nn.Linear(7, 2),
    "residual block, called twice": Custom(residual, conv=conv(), norm=nn.BatchNorm2d(4), act=nn.ReLU(True)),
    "overwritten view": Custom(overwritten_view, conv=conv()),
    "squeeze and excitation": Custom(excite, fc=nn.Linear(4, 4)),
    "spatial attention": of(lambda x: x * x.mean(1, keepdim=True) + x.max(1, keepdim=True)[0]),
    "several outputs": Custom(several_outputs, conv=conv()),
    "floor pooling": nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d((3, 2), 2, (1, 0))),
    "ceil pooling": nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AdaptiveAvgPool2d(2)),
    "average without padding": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "uneven adaptive pooling": nn.AdaptiveAvgPool2d((4, 9)),
    "mobile block": nn.Sequential(conv((3, 1), stride=2, groups=4, bias=False), nn.BatchNorm2d(4), nn.ReLU6(), nn.Dropout()),
    "same padding": nn.Sequential(conv((2, 3), padding="same"), nn.ZeroPad2d((0, 2, 1, -1)), conv(2, dilation=2, padding="valid")),
    "decoder": nn.Sequential(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.PReLU(2), nn.ConvTranspose2d(2, 1, 2), nn.PReLU()),
    "enlarging": of(lambda x: [F.interpolate(x[:, :1], None, f, m) for f in (2, 3) for m in ("nearest", "bilinear")]),
    "gated activations": of(lambda x: [f(x) for f in (F.silu, F.hardswish, F.mish, F.hardsigmoid)]),
    "plain activations": of(lambda x: [f(x) for f in (F.elu, F.softplus, F.leaky_relu, F.hardtanh, torch.tanh)]),
    "arithmetic": of(lambda x: (1 - x) ** 2 / (2 + x.abs()).sqrt() - 3 / x.clamp(min=0.5) + sum([-x, torch.max(x, x / 2)])),
    "constants": Custom(lambda m, x: (x - torch.arange(4.0).view(4, 1, 1)) * m.gain.expand_as(x) + m.shift, gain=nn.Parameter(torch.ones(4, 1, 7)), shift=nn.Parameter(torch.ones(1))),
    "slices": of(lambda x: (torch.cat(x.chunk(2, 1)[::-1], -1), x[:, 1, None, 2:-1], torch.stack([x[..., 0]] * 2, 2))),
    "reductions": of(lambda x: (x.sum((2, 3)), x.mean(-1), x.sum(dim=2), x.amax((1, 2)), F.normalize(x))),
    "confident log-softmax": of(lambda x: F.log_softmax(x.flatten(1) * 100, dim=1)),
    "normalisations": nn.Sequential(nn.LocalResponseNorm(3, 0.5, k=2), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm((6, 7))),
    "sequences": nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 3), nn.BatchNorm1d(3, affine=False), nn.MaxPool1d(3), nn.AdaptiveAvgPool1d(1)),
    "volumes": nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 1, 2), nn.BatchNorm3d(1)),
    "computed weights": nn.utils.parametrizations.weight_norm(conv()),
}  # fmt: skip


def filled(module):
    module = copy.deepcopy(module).eval()
    for key, values in module.state_dict().items():
        noise = torch.tensor(seeded(key, values.shape))
        values.copy_(noise.abs() if key.endswith("var") else noise)
    return module


def noise(shape=SHAPE):
    return torch.tensor(seeded("x", shape) * 5).float()


def caffes_outputs(model, **inputs):
    model.save("net.prototxt", "net.caffemodel")
    given = {name: x.numpy() for name, x in inputs.items()}
    options = {"phase": TEST, "level": 0, "stages": [], "seed": 1, "weights": "net.caffemodel"}
    answer = judge.ask("passes", Path("net.prototxt").read_text(), given, **options)
    assert "refusal" not in answer, answer
    outputs = {key[7:]: array for key, array in answer.items() if key.startswith("output")}
    assert outputs.keys() == set(model.outputs)
    return [outputs[name] for name in model.outputs]


@pytest.mark.filterwarnings("ignore:Using padding=")
@pytest.mark.parametrize("name", MODULES)
@torch.no_grad()
def test_caffe_gives_pytorchs_outputs(name):
    module, x = filled(MODULES[name]), noise()
    model = from_torch(module, x[:1])
    model.param.layer[0].input_param.shape[0].dim[0] = len(x)  # the batch size is free
    for caffes, pytorchs in zip(caffes_outputs(model, data=x), tensors_in(module(x)), strict=True):
        assert_close(caffes, pytorchs, 1e-5)
    assert not list(hazards(loaded("net.prototxt", phase=TRAIN), iter_size=1))


def test_several_inputs_take_the_names_of_the_arguments():
    class Siamese(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = conv()

        def forward(self, left, right):
            return self.tower(left) - self.tower(right)

    module, left, right = filled(Siamese()), noise(), noise().flip(0)
    (output,) = caffes_outputs(from_torch(module, (left, right)), left=left, right=right)
    assert_close(output, module(left, right).detach(), 1e-5)
    layers = to_torch("net.prototxt", phase=TRAIN).layers
    assert layers["tower"].weight is layers["tower_2"].weight


@given(st.data())
def test_any_pooling_converts(data):
    kernel = data.draw(st.tuples(st.integers(1, 5), st.integers(1, 5)))
    stride = data.draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    pad, ceil = [data.draw(st.integers(0, k // 2)) for k in kernel], data.draw(st.booleans())
    pools = [
        nn.MaxPool2d(kernel, stride, pad, ceil_mode=ceil),
        nn.AvgPool2d(kernel, stride, pad, ceil, count_include_pad=data.draw(st.booleans())),
        nn.AdaptiveAvgPool2d(kernel),
    ]
    model = from_torch(of(lambda x: [pool(x) for pool in pools]), noise())
    assert model.difference < 1e-5
    assert "round_mode" not in str(model.definition)


def test_the_net_reads_as_caffes_and_trains_from_scratch():
    def forward(m, x):
        return m.head(m.body((x - torch.arange(4.0).view(4, 1, 1)) / 2))

    body = nn.Sequential(conv(3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1))
    module = Custom(forward, body=body, head=nn.Sequential(nn.Flatten(), nn.Linear(80, 3)))
    from_torch(module, noise()).save("net.prototxt", None)
    net = loaded("net.prototxt", phase=TRAIN, seed=1)
    assert [(x.name, x.param.type, *x.param.top) for x in net.sequence][3:8] == [
        ("body.0", "Convolution", "body.0"),
        ("body.1", "BatchNorm", "body.0"),
        ("body.1_scale", "Scale", "body.0"),
        ("body.2", "ReLU", "body.0"),
        ("body.3", "Dropout", "body.0"),
    ]
    assert net.layers["sub"].blobs[0].tolist() == [0, -1, -2, -3]
    net(noise()).square().sum().backward()
    assert [bool(p.grad.any()) for p in net.parameters() if p.requires_grad] == [True] * 5


def test_a_branch_beside_dropout_is_not_dropped():
    module = Custom(lambda m, x: m.drop(x) + x, drop=nn.Dropout())
    assert from_torch(module, noise()).param.layer[-1].bottom == ["drop", "data"]


def test_the_module_and_example_are_left_alone():
    module = nn.Sequential(nn.ReLU(True), nn.BatchNorm2d(4), nn.Dropout()).double()
    before, x, random_state = copy.deepcopy(module.state_dict()), noise(), torch.get_rng_state()
    with torch.inference_mode():
        from_torch(module, x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and not module._forward_hooks
    assert torch.equal(x, noise()) and torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    "name", ["resnet18", "squeezenet1_1", "mobilenet_v2", "mobilenet_v3_small"]
)
def test_torchvision_models_convert(name):
    module = pytest.importorskip("torchvision.models").get_model(name).eval()
    x = noise((1, 3, 64, 64))
    model = from_torch(module, x)
    assert model.difference <= 1e-4
    assert {x.type for x in model.param.layer}.isdisjoint({"Clip", "ReLU6", "Swish"})


def test_a_net_that_disagrees_is_refused():
    calls = count(1)
    with pytest.raises(CaffeError, match=r'Custom: "mul" differs by \d'):
        from_torch(of(lambda x: x * next(calls)), noise())


def partly_overwritten(x):
    x[:, :2].relu_()
    return x + 1


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (
            nn.Sequential(nn.ReLU(), nn.Hardshrink()),
            r'"1" \(Hardshrink\) has no counterpart in Caffe: hardshrink$',
        ),
        (nn.BatchNorm2d(4, track_running_stats=False), "without running statistics"),
        (of(torch.sin), "its forward has no counterpart in Caffe: sin"),
        (of(lambda x: x if x.sum() else -x), "bool"),
        (of(lambda x: x / x.sum().item()), "item"),
        (of(lambda x: x.max(1)[1].float()), "indices"),
        (of(lambda x: x @ x[0, 0, 0]), "matmul by a vector"),
        (of(F.dropout), "dropout that stays on in eval mode"),
        (of(partly_overwritten), "partly overwritten"),
        (of(lambda x: torch.ones(3)), "must return tensors that come from its input"),
        (nn.Linear(3, 3), "Linear cannot run on the example"),
    ],
)
def test_refusal(module, cause):
    with pytest.raises(CaffeError, match=cause):
        from_torch(module, noise())
