"""Generated source against the nets that it came from, which other tests hold to real Caffe."""

import json
import pkgutil
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import CaffeError, ops
from caffe_compat.convert.samples import scramble
from caffe_compat.convert.torch_source import library, write_torch_source
from caffe_compat.convert.torch_source.syntax import literal
from caffe_compat.layers.base import LAYER_TYPES, Layer
from caffe_compat.layers.custom import Custom
from caffe_compat.layers.data import BatchSource
from caffe_compat.proto.binary import write_mean
from caffe_compat.proto.schema import NetParameter

from ..compare import layer_net, seeded
from ..layers import test_forks, test_layers, test_more_layers
from ..layers.test_layers import IMAGE, LABELS, PIXEL_LABELS, TIES, case, pooling
from ..nets import assert_close, chain, conv, dims, inputs, layer, linear, loaded, pool, run

PLACES = np.random.RandomState(0).permutation(20)[:12].reshape(1, 2, 2, 3)
PRIORS = np.sort(np.random.RandomState(0).rand(1, 2, 12, 2, 2), 3).reshape(1, 2, 48)
REGIONS = np.array([[1, -9, -7, 3, 5], [0, 5, 3, 40, 31], [1, 50, 50, 60, 60], [0, 7, 5, 1, 1]])


def detection(options, sets=1):
    options = f"detection_output_param {{ num_classes: 3 {options} }}"
    return case("DetectionOutput", options, seeded("o", (2, 48 * sets)) / 9, (2, 36), PRIORS)


# fmt: off
CASES = [
    *(c for c in (*test_layers.CASES, *test_more_layers.CASES, *test_forks.CASES) if "phase: TRAIN" not in c.values[1] and "data_filler" not in c.values[1]),
    *(case("Accuracy", f"accuracy_param {{ {o} }}", np.round(seeded("s", IMAGE)), PIXEL_LABELS, tops="y z") for o in ("", "top_k: 2 ignore_label: 1")),
    *(case("ArgMax", f"argmax_param {{ {o} }}", TIES) for o in ("", "top_k: 3 out_max_val: true", "axis: -1 top_k: 2", "axis: 1 out_max_val: true")),
    *(case("Axpy", "", a, IMAGE, IMAGE) for a in ((2, 4), (2, 4, 1, 1))),
    case("BatchNorm", "batch_norm_param { scale_bias: true }", IMAGE),
    *(case("BatchNorm", "", (2, 3, *[2] * axes)) for axes in (3, 4)),
    case("Clip", "clip_param { min: -inf max: 0.3 }", IMAGE),
    case("Concat", "", *[(2, 1)] * 30),
    case("DepthwiseConvolution", "convolution_param { num_output: 8 group: 4 kernel_size: 3 }", IMAGE),
    detection("code_type: CENTER_SIZE keep_top_k: 7 nms_param { nms_threshold: 0.3 top_k: 5 }"),
    detection("code_type: CORNER share_location: false background_label_id: -1", sets=3),
    detection("code_type: CORNER_SIZE variance_encoded_in_target: true confidence_threshold: 0.2"),
    detection("confidence_threshold: 9"),
    case("DummyData", f"dummy_data_param {{ {dims((2, 3))} data_filler {{ value: 2 }} }}", tops="y z"),
    *(case("Eltwise", f"eltwise_param {{ {o} }}", *[(2, 3)] * 25) for o in ("operation: PROD", f"coeff: {list(range(-12, 13))}")),
    case("Filter", "", (3, 2), (3,), np.array([[1], [0], [2]]), tops="y z"),
    *(case("Interp", f"interp_param {{ {o} }}", IMAGE, (1, 1, 3, 9)) for o in ("", "zoom_factor: 3 shrink_factor: 2 pad_end: -1")),
    case("Normalize", "norm_param { }", IMAGE),
    case("Permute", "permute_param { order: [2, 0] }", IMAGE),
    pooling("kernel_size: 1 stride: 3", IMAGE, tops="y mask"),
    pooling("global_pooling: true", IMAGE, tops="y mask"),
    pooling("kernel_size: 3 stride: 2 pool: STOCHASTIC", np.abs(seeded("p", IMAGE))),
    case("Power", "", IMAGE),
    case("ReLU6", "relu6_param { negative_slope: 0.1 }", seeded("far", IMAGE) * 6),
    case("ROIPooling", "roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.5 }", IMAGE, REGIONS),
    case("Slice", "", (2, 30), tops=" ".join(f"part{i}" for i in range(30))),
    case("Slice", "", IMAGE),
    *(case("SmoothL1Loss", "smooth_l1_loss_param { sigma: 2 }", *[IMAGE] * count) for count in (2, 3, 4)),
    case("SoftmaxWithLoss", "", (5, 4), LABELS, tops="y p"),
    *(case("Swish", o, IMAGE) for o in ("", "swish_param { beta: -2 }")),
    case("Threshold", "threshold_param { threshold: 0.5 }", IMAGE),
    case("Upsample", "upsample_param { scale: 3 }", IMAGE),
    *(case("Upsample", f"upsample_param {{ {o} }}", PLACES.shape, PLACES) for o in ("pad_out_w: true", "upsample_h: 5 upsample_w: 7")),
]
# fmt: on


def exported(text):
    """The net with random weights, and the module that its source gives."""
    Path("net.prototxt").write_text(text, "utf-8")
    net = loaded("net.prototxt", seed=1)
    scramble(net)
    write_torch_source(net, Path("net.py"))
    return net, runpy.run_path("net.py")["load"]()


def results(module, net, arrays):
    """The outputs, and the gradients of the inputs."""
    tensors = [torch.tensor(np.float32(array), requires_grad=True) for array in arrays]
    tops = module(*tensors)
    tops = tops if isinstance(tops, dict) else dict.fromkeys(net.outputs, tops)
    total = sum((top * torch.tensor(seeded("diff", top.shape))).sum() for top in tops.values())
    if getattr(total, "requires_grad", False) and not net.sequence[-1].name.startswith("detection"):
        total.backward()
    gradients = {i: 0 * x.detach() if x.grad is None else x.grad for i, x in enumerate(tensors)}
    return {name: top.detach() for name, top in tops.items()} | gradients


def source_matches_net(text, **given):
    net, module = exported(text)
    arrays = [given.get(name, seeded(name, net.shapes[v])) for name, v in net.inputs.items()]
    for _ in range(2):  # a recurrent layer's state carries over
        assert_close(results(module, net, arrays), results(net, net, arrays), 1e-5)
    return module


def assert_tidy(*paths):
    for command in "check --select=B,C4,E,F,I,RUF,SIM,UP,W", "format --diff":
        ruff = [sys.executable, "-m", "ruff", *command.split(), "--isolated", "--line-length=100"]
        done = subprocess.run([*ruff, "--no-cache", *paths], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A folder for generated files, which must all be tidy in the end."""
    yield (folder := tmp_path_factory.mktemp("sources"))
    assert_tidy(folder)


@pytest.mark.parametrize(("kind", "options", "bottoms", "more"), CASES)
def test_layer(kind, options, bottoms, more, sources, tmp_path):
    text, given = layer_net(kind, options, *bottoms, tops=more.get("tops", "y"))
    source_matches_net(text, **given)
    Path("net.py").rename(sources / f"{tmp_path.name}_{len(list(sources.iterdir()))}.py")


def test_every_computing_layer_is_written_and_tried():
    computing = {
        name
        for name, kind in LAYER_TYPES.items()
        if kind.__module__.startswith("caffe_compat.layers")
        and not issubclass(kind, BatchSource | Custom)
    }
    written = {name for name in computing if LAYER_TYPES[name].op is not Layer.op}
    assert computing - written == {"Input", "Split", "Silence", "Python", "HDF5Output"}
    assert written <= {each.values[0] for each in CASES}


def test_no_helper_needs_more_than_torch_or_takes_anothers_name():
    modules = [each.name for each in pkgutil.iter_modules(ops.__path__, "caffe_compat.ops.")]
    items = library.gather(
        (module, name) for module in modules for name in library._top_level(module)
    )
    assert all(items.get(name, item) == item for name, item in library.available().items())
    imports = [x for x in items.values() if isinstance(x, library.Import)]
    assert {x.module.partition(".")[0] for x in imports} - sys.stdlib_module_names == {"torch"}


@pytest.mark.parametrize(
    ("kind", "options", "bottoms", "more"), [x for x in CASES if x.values[0] in ("DetectionOutput", "ROIPooling")]
)  # fmt: skip
def test_detection_needs_no_torchvision(kind, options, bottoms, more):
    text, given = layer_net(kind, options, *bottoms)
    net, _ = exported(text)
    source = Path("net.py").read_text()
    Path("net.py").write_text(source.replace("hasattr(torch.ops.torchvision", "hasattr(None"))
    arrays = [given.get(name, seeded(name, net.shapes[v])) for name, v in net.inputs.items()]
    assert_close(
        results(runpy.run_path("net.py")["load"](), net, arrays), results(net, net, arrays), 1e-5
    )


@given(st.data())
def test_pooling_holds_at_other_sizes_than_the_declared(data):
    sizes = {}
    for side in "hw":
        kernel = sizes[f"kernel_{side}"] = data.draw(st.integers(1, 4))
        sizes[f"stride_{side}"] = data.draw(st.integers(1, 4))
        sizes[f"pad_{side}"] = data.draw(st.integers(0, kernel - 1))
    options = " ".join(f"{field}: {size}" for field, size in sizes.items())
    options += data.draw(st.sampled_from([" pool: MAX", " pool: AVE", " round_mode: FLOOR"]))
    net, module = exported(inputs(x=(1, 2, 8, 8)) + pool("x -> y", options))
    for size in range(4, 9):
        x = torch.randn(3, 2, size, 12 - size)
        torch.testing.assert_close(module(x), net(x), equal_nan=True)


RESIDUAL = (
    inputs(data=(1, 3, 8, 8))
    + conv("data -> a", 3, name="conv1")
    + chain("a")
    + layer("Eltwise", "a data -> b")
    + pool("b -> c", "kernel_size: 3 stride: 2")
    + linear("c -> score", 4, name="fc/1")
)


def test_a_plain_net_is_stock_modules_and_a_plain_forward():
    module = source_matches_net(RESIDUAL, data=seeded("data", (3, 3, 8, 8)))
    kinds = "Conv2d BatchNorm2d ReLU Dropout MaxPool2d Linear"
    assert [type(each) for each in module.children()] == [
        getattr(torch.nn, k) for k in kinds.split()
    ]
    forward = """
        x = self.dropout_a(x)
        x = x + data
        x = self.pooling_c(x)
        score = self.fc_1(x.flatten(1))
        return score\n"""
    assert forward in (text := Path("net.py").read_text())
    assert text.count("def ") == 3
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(torch.fx.symbolic_trace(module)(x), module(x))


def test_the_command_writes_files_that_run_elsewhere_without_this_package():
    Path("net.prototxt").write_text(RESIDUAL)
    run("convert net.prototxt model.py")
    Path("moved").mkdir()
    for name in "model.py", "model.pt":
        Path(name).rename(f"moved/{name}")
    assert sorted(path.name for path in Path().iterdir()) == ["moved", "net.prototxt"]
    code = "import sys; sys.modules['caffe_compat'] = None; sys.path.append('moved'); import model; print(model.load()(model.torch.ones(3, 3, 8, 8)).tolist())"
    printed = subprocess.check_output([sys.executable, "-I", "-c", code])
    module = runpy.run_path("moved/model.py")["load"]()
    assert_close(json.loads(printed), module(torch.ones(3, 3, 8, 8)).detach(), 1e-6)


@pytest.mark.parametrize(
    "between",
    [
        layer("ReLU", "a -> b") + layer("Scale", "a -> c", "scale_param { bias_term: true }"),
        layer("Scale", "a -> c", "scale_param { bias_term: true axis: 2 }"),
        layer("Scale", "a -> c", "scale_param { bias_term: true } propagate_down: false"),
        chain("a", "gain"),
        chain("a", "scale scale"),
    ],
)
def test_a_scale_joins_its_batch_norm_only_where_that_means_the_same(between):
    source_matches_net(inputs(x=(2, 3, 3, 3)) + layer("BatchNorm", "x -> a") + between)


def test_splits_silence_and_several_outputs():
    source_matches_net(
        inputs(x=(2, 4), unread=(1,))
        + layer("Split", "x -> a b c")
        + chain("a", "leaky")
        + layer("Slice", "b -> left right")
        + layer("Silence", "right ->")
    )


def test_shared_parameters_stay_shared():
    both, one = 'param { name: "w" } param { name: "b" }', 'param { name: "w" }'
    module = source_matches_net(
        inputs(x=(2, 4), y=(2, 4), z=(2, 2))
        + linear("x -> a", 3, both, "left")
        + linear("y -> b", 3, both, "right")
        + linear("a -> c", 4, one, "back", "transpose: true")
        + linear("z -> d", 6, 'param { name: "w" share_mode: PERMISSIVE }', "other")
    )
    assert module.back.weight is module.left.weight
    assert not hasattr(module, "right")


def test_an_infogain_matrix_travels_with_the_weights():
    write_mean("matrix", np.float32(seeded("h", (1, 4, 4))))
    text, given = layer_net(
        "InfogainLoss", 'infogain_loss_param { source: "matrix" }', (5, 4), LABELS
    )
    source_matches_net(text, **given)


def test_dropout_of_a_stated_phase_stays_on():
    Path("net.prototxt").write_text(inputs(x=(9, 9)) + layer("Dropout", "x -> y", "phase: TRAIN"))
    run("convert net.prototxt net.py")
    assert runpy.run_path("net.py")["load"]()(torch.ones(9, 9)).unique().tolist() == [0, 2]


NAMES = st.text(max_size=60) | st.sampled_from(
    [
        *("class", "None", "forward", "training", "torch", "self", "nn", "F", "x", "_", "input"),
        *("1x1", "a/b", "a_b", "A.b", "__init__", "_modules", "crop", "len", "\u212a", "k", "l"),
        *('"""; 1 / 0; """', "'\n1 / 0", "end\\", "{x}", "# coding: rot13", "(a, [b", "a, b)"),
    ]
)


@given(
    st.lists(NAMES.filter(bool), min_size=5, max_size=5, unique=True),
    st.lists(NAMES, min_size=2, max_size=2),
)
def test_any_names_stay_names(blobs, names):
    net, (a, b, c, d, e) = NetParameter(name=names[0]), blobs
    net.layer.add(name="in", type="Input", top=[a]).input_param.shape.add(dim=[2, 3, 3])
    net.layer.add(name=names[0], type="PReLU", bottom=[a], top=[b])
    net.layer.add(name=names[1], type="Scale", bottom=[b], top=[c])
    net.layer.add(name=b, type="Crop", bottom=[c, b], top=[d])
    net.layer.add(name=c, type="Eltwise", bottom=[a, c], top=[e])
    source_matches_net(str(net))


@given(st.text() | st.floats(width=32, allow_nan=False))
def test_a_literal_reads_back(value):
    read = eval(literal(value))
    assert read == value or np.float32(read) == value


def test_a_layer_without_source_is_refused_by_name_and_line():
    text = inputs(x=(2, 2)) + layer("HDF5Output", "x x ->", 'hdf5_output_param { file_name: "o" }')
    with pytest.raises(CaffeError, match=r'net.prototxt:2: layer "hdf5output": type "HDF5Output"'):
        exported(text)
    assert not Path("net.py").exists()
