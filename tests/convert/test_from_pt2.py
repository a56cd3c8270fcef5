import json
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from caffe_compat import to_torch
from caffe_compat.proto.definitions import read_net

from ..nets import assert_close, refusal, run
from .test_from_torch import Custom, conv, filled, noise, of


def forward(m, x):
    y = m.body(x)
    y += F.pad(x, (0, 1, 1, 0))[..., 1:, :-1] - torch.arange(4.0).view(4, 1, 1)
    first, second = F.interpolate(y, scale_factor=2).chunk(2, 1)
    y = torch.cat([second, m.group(first)], 1).mean((2, 3), keepdim=True)
    return m.head(y.view(x.shape[0], -1)).softmax(1)


BODY = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU6(True), nn.MaxPool2d(3, 1, 1))
HEAD = nn.Sequential(nn.LayerNorm(4), nn.Dropout(), nn.Linear(4, 3))
MODULE = filled(Custom(forward, body=BODY, group=nn.GroupNorm(1, 2), head=HEAD))


@pytest.fixture(scope="module")
def program():
    return torch.export.export(MODULE, (noise(),), dynamic_shapes=(({0: torch.export.Dim.AUTO},),))


def rewritten(program, member, change):
    torch.export.save(program, "good.pt2")
    with ZipFile("good.pt2") as good, ZipFile("m.pt2", "w") as new:
        for name in good.namelist():
            new.writestr(
                name, change(good.read(name)) if name.endswith(member) else good.read(name)
            )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("decomposed", [False, True])
@torch.no_grad()
def test_a_program_converts(program, decomposed):
    torch.export.save(program.run_decompositions() if decomposed else program, "m.pt2")
    run("convert m.pt2 m.prototxt --target forks")
    x = noise((3, 4, 6, 7))
    assert_close(to_torch("m.prototxt", "m.caffemodel")(x), MODULE(x), 1e-5)
    layers = {(each.name, each.type) for each in read_net("m.prototxt").param.layer}
    assert layers >= {("body.1", "BatchNorm"), ("body.2", "ReLU6"), ("head.2", "InnerProduct")}


@torch.no_grad()
def test_a_program_is_cut_at_a_submodule_and_keeps_its_size(program):
    torch.export.save(program, "m.pt2")
    run("convert m.pt2 m.prototxt --outputs body")
    assert_close(to_torch("m.prototxt", "m.caffemodel")(noise()), MODULE.body(noise()), 1e-5)
    assert "exported for an input of" in refusal("convert m.pt2 b.prototxt --input-shape 4,9,9")


def without_weights(x):
    y = F.interpolate(F.leaky_relu(x), None, 2, "nearest-exact")
    return F.adaptive_max_pool2d(F.interpolate(y, (5, 5), None, "bilinear", antialias=True), 2)


def test_defaults_and_other_results_of_atens_operators():
    torch.export.save(torch.export.export(of(without_weights), (noise(),)), "m.pt2")
    run("convert m.pt2 m.prototxt")
    net = to_torch("m.prototxt", "m.caffemodel")
    assert_close(net(-noise().abs()).detach(), without_weights(-noise().abs()), 1e-5)


def test_a_program_without_weights_gives_only_a_net():
    torch.export.save(torch.export.export(nn.LeakyReLU(), (noise(),)), "m.pt2")
    run("convert m.pt2 m.prototxt")
    assert_close(to_torch("m.prototxt")(noise()), F.leaky_relu(noise()), 1e-6)
    assert not Path("m.caffemodel").exists()


def test_nothing_in_the_file_is_run(program):
    def with_code(text):
        return json.dumps(json.loads(text) | {"guards_code": ["open('ran', 'w')"]})

    rewritten(program, "model.json", with_code)
    run("convert m.pt2 m.prototxt")
    rewritten(program, "model.pt", lambda _: b"cbuiltins\nopen\n(Vran\nVw\ntR.")
    run("convert m.pt2 m.prototxt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("member", "old", "new", "cause"),
    [
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "a pickled object"),
        ("model.json", b"aten.conv2d.", b"aten.from_file.", "no counterpart of aten.from_file"),
        ("model.json", b'"nodes"', b'"nods"', "it is damaged"),
        ("weights_config.json", b'"as_int": 4', b'"as_int": 400', "it is damaged"),
    ],
)
def test_refusal(program, member, old, new, cause):
    rewritten(program, member, lambda text: text.replace(old, new))
    assert cause in refusal("convert m.pt2 m.prototxt")


def test_a_model_in_training_mode_is_refused():
    torch.export.save(torch.export.export(nn.BatchNorm2d(4), (noise(),)), "m.pt2")
    assert "call the model's eval() first" in refusal("convert m.pt2 m.prototxt")
