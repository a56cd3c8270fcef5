"""Reading ONNX models. ONNX Runtime judges each conversion, and here judges the files written."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper, parser

from caffe_compat import TEST, CaffeError
from caffe_compat.convert import convert
from caffe_compat.convert.verify import blobs_of
from caffe_compat.data.preprocessing import Preprocessing, read_preprocessing
from caffe_compat.load import load_net
from caffe_compat.proto.definitions import read_net

from ..nets import REPOSITORY
from . import onnx_graphs
from .onnx_nodes import cases, forms, verdict

IMAGE = "float[1, 4, 8, 8] x"


def weights(name, shape):
    return np.random.default_rng(list(name.encode())).uniform(0.1, 1, shape).astype(np.float32)


def model(body, inputs=IMAGE, opset=13, outputs="y", functions="", **stored):
    """From ONNX's own text. A tuple among `stored` is the shape of random weights."""
    head = f'<ir_version: 8, opset_import: ["" : {opset}, "own" : 1]>'
    result = parser.parse_model(f"{head} net ({inputs}) => ({outputs}) {{ {body} }} {functions}")
    for name, value in stored.items():
        array = weights(name, value) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        result.graph.initializer.append(numpy_helper.from_array(array, name))
    return result


def read(source, **options):
    onnx.save(source, "model.onnx")
    net, *stored = convert("model.onnx", "net.prototxt", **options).files
    return load_net(net, stored, TEST)


def types():
    return " ".join(x.param.type for x in read_net("net.prototxt").layers[1:])


def assert_same(net, shape=None, path="model.onnx"):
    inputs = {k: 4 * weights(k, shape or net.shapes[v]) - 2 for k, v in net.inputs.items()}
    session = onnxruntime.InferenceSession(path)
    results = blobs_of(net, inputs)
    for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(results[output.name], expected, rtol=1e-4, atol=1e-5)


def refusal(source=None, **options):
    if source:
        onnx.save(source, "model.onnx")
    with pytest.raises(CaffeError) as caught:
        convert("model.onnx", "net.prototxt", **options)
    assert not Path("net.prototxt").exists()
    return str(caught.value)


def classifier(inputs=IMAGE, opset=13, channels=4):
    body = """
        [conv1] c = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        [bn1] n = BatchNormalization (c, scale, shift, mean, variance)
        [relu1] features = Relu (n)
        [pool] p = GlobalAveragePool (features)
        f = Flatten (p)
        [fc] scores = Gemm <transB = 1> (f, fw, fb)
        y = Softmax (scores)
    """
    vectors = dict.fromkeys(("b", "scale", "shift", "mean", "variance"), (6,))
    return model(body, inputs, opset, w=(6, channels, 3, 3), fw=(3, 6), fb=(3,), **vectors)


@pytest.mark.parametrize("opset", [9, 13, 21, onnx.defs.onnx_opset_version()])
def test_a_classifier_keeps_its_names_and_exact_weights(opset):
    net = read(classifier(opset=opset))
    layers = {layer.name: layer for layer in net.sequence}
    assert list(layers) == ["x", "conv1", "bn1", "bn1_scale", "relu1", "pool", "fc", "y"]
    assert list(net.last_values()) == ["x", "features", "p", "scores", "y"]
    held = {"conv1": "w b", "bn1": "mean variance", "bn1_scale": "scale shift", "fc": "fw fb"}
    for name, tensors in held.items():
        for blob, tensor in zip(layers[name].blobs, tensors.split(), strict=False):
            assert np.array_equal(blob.detach(), weights(tensor, blob.shape))


@pytest.mark.parametrize("target", ["net.py", "net.yaml", "net.caffemodel"])
def test_it_becomes_whatever_a_net_can(target):
    onnx.save(classifier(), "model.onnx")
    result = convert("model.onnx", target, fold_batchnorm=True)
    assert result.difference < 1e-5
    assert len(result.files) == 2


SHAPE_ARITHMETIC = """
    s = Shape (x)
    n = Gather (s, zero)
    u = Unsqueeze <axes = [0]> (n)
    target = Concat <axis = 0> (u, rest)
    y = Reshape (x, target)
"""
SQUEEZE_IF_ONE = """
    s = Shape (x)
    c = Gather (s, zero)
    is = Equal (c, one)
    y = If (is) <then_branch = a () => (t) { t = Relu (x) }, else_branch = b () => (e) { e = Sin (x) }>
"""
HALF_PADS = 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)'
KERNEL = {"w": (6, 4, 3, 3)}


@pytest.mark.parametrize(
    ("body", "opset", "stored", "expected"),
    [
        (SHAPE_ARITHMETIC, 9, {"zero": 0, "rest": [-1]}, "Flatten"),
        (SQUEEZE_IF_ONE, 11, {"zero": 0, "one": 1}, "ReLU"),
        ("w = DequantizeLinear (q, s) y = Conv (x, w)", 13, {"q": np.ones((2, 4, 1, 1), "i1"), "s": 0.5}, "Convolution"),
        ("c = Conv (x, w) y = Add (c, b)", 11, {**KERNEL, "b": (1, 6, 1, 1)}, "Convolution"),
        ("f = Flatten (x) m = MatMul (f, w) y = Add (m, b)", 11, {"w": (256, 3), "b": (3,)}, "InnerProduct"),
        ("m = Mul (x, a) y = Add (m, b)", 11, {"a": (4, 1, 1), "b": (4, 1, 1)}, "Scale"),
        ("m = Mul (x, a) s = Add (m, b) y = Pow (s, c)", 11, {"a": 2.0, "b": 1.0, "c": 2.0}, "Power"),
        ("p = Pad <pads = [0, 0, 1, 1, 0, 0, 1, 1]> (x) y = Conv (p, w)", 9, KERNEL, "Convolution"),
        ("p = Pad <pads = [0, 0, 1, 1, 0, 0, 1, 1]> (x) y = AveragePool <kernel_shape = [3, 3]> (p)", 9, {}, "Pooling"),
        ('y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 2]> (x)', 11, {}, "Pooling"),
        ("y = Upsample (x, s)", 9, {"s": [1.0, 1, 2, 2]}, "Deconvolution"),
        ("y = PRelu (x, s)", 9, {"s": (4, 1, 1)}, "PReLU"),
        ("y = Identity (x)", 9, {}, "Split"),
        ("y = Softmax (x)", 11, {}, "Flatten Softmax Reshape"),
        ("y = Softmax <axis = 1> (x)", 13, {}, "Softmax"),
        ("t = Transpose <perm = [0, 3, 2, 1]> (x) s = Softmax <axis = 3> (t) y = Transpose <perm = [0, 3, 2, 1]> (s)", 11, {}, "Softmax"),
        ("y, mask = Dropout (x)", 9, {}, "Dropout"),
        ("y = Relu (c) c = Conv (x, w)", 13, KERNEL, "Convolution ReLU"),
        ("y = ConvTranspose <strides = [2, 2], output_padding = [1, 1]> (x, w)", 13, {"w": (4, 2, 3, 3)}, "Deconvolution"),
        ("y = Upsample <scales = [1.0, 1.0, 2.0, 2.0]> (x)", 7, {}, "Deconvolution"),
        ("y = BatchNormalization <spatial = 1> (x, a, b, b, a)", 7, {"a": (4,), "b": (4,)}, "BatchNorm Scale"),
        ("[_nodes] y = Relu (x)", 13, {}, "ReLU"),
    ],
)  # fmt: skip
def test_exporters_idioms_become_the_shortest_layers(body, opset, stored, expected):
    assert_same(read(model(body, opset=opset, **stored)))
    assert types() == expected


@pytest.mark.parametrize(
    ("body", "opset", "stored"),
    [
        (HALF_PADS, 11, KERNEL),
        ('y = Upsample <mode = "linear"> (x, s)', 9, {"s": [1.0, 1, 2, 2]}),
        ("y = Resize (x, s)", 10, {"s": [1.0, 1, 2, 2]}),
        ('y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , , s)', 13, {"s": [1, 4, 11, 13]}),
        ("t = Transpose <perm = [0, 3, 1, 2]> (x) c = Conv (t, w) y = Transpose <perm = [0, 2, 3, 1]> (c)", 13, {"w": (2, 8, 3, 3)}),
        ("y = DepthToSpace <blocksize = 2> (x)", 13, {}),
        ("y = Clip <min = 0.0, max = 6.0> (x)", 9, {}),
        ("a, b = Split <axis = 1, split = [1, 3]> (x) y = Mul (a, b)", 11, {}),
        ("n = BatchNormalization (x, a, b, c, a) y = BatchNormalization (n, a, b, c, b)", 13, dict.fromkeys("abc", (4,))),
        ('y = Pad <mode = "reflect"> (x, s)', 13, {"s": [0, 1, 2, 0, 0, 1, -1, 0]}),
        ("t = Transpose <perm = [0, 1, 3, 2]> (x) m = MatMul (x, t) s = Softmax (m) y = MatMul (s, x)", 13, {}),
        ("y = MatMul (x, w)", 13, {"w": (4, 8, 3)}),
        ("t = Tile (x, n) y = Resize (t, , s)", 13, {"n": [1, 1, 5, 5], "s": [1, 1, 0.7, 0.9]}),
        ("y = Slice <starts = [1], ends = [-1], axes = [2]> (x)", 9, {}),
    ],
)  # fmt: skip
def test_older_opsets_and_other_layouts(body, opset, stored):
    assert_same(read(model(body, opset=opset, **stored), runtime="forks"))


PAIRS = st.lists(st.integers(1, 3), min_size=2, max_size=2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["MaxPool", "AveragePool", "Conv", "ConvTranspose"]), PAIRS, PAIRS, st.data()
)
def test_windows_of_any_geometry_are_right_or_refused_by_name(kind, kernel, strides, data):
    pads = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    options = f"kernel_shape = {kernel}, strides = {strides}, pads = {pads}"
    flags = {"MaxPool": ["ceil_mode"], "AveragePool": ["ceil_mode", "count_include_pad"]}
    options += "".join(f", {x} = {data.draw(st.integers(0, 1))}" for x in flags.get(kind, ()))
    body = f"y = {kind} <{options}> (x{'' if kind in flags else ', w'})"
    try:
        assert_same(read(model(body, "float[1, 2, 7, 8] x", 22, w=(2, 2, *kernel))))
    except CaffeError as error:
        assert f"({kind}) has no counterpart" in str(error)


def test_a_sample_of_onnxs_node_tests_pass_or_are_refused_by_name(tmp_path):
    found = cases("conv", "gemm", "prelu", "split", "slice", "reducemean")
    sample = [x for x in found if "expanded" not in x.name][::2]
    outcomes = {x.name: verdict(x, forms(x)[-1], tmp_path)[0] for x in sample}
    assert {k: x for k, x in outcomes.items() if x not in ("passed", "refused")} == {}
    assert list(outcomes.values()).count("passed") > len(outcomes) / 2


def test_a_free_batch_that_is_broadcast_over_another_axis_is_fixed():
    body = "m = ReduceMax <axes = [1, 2], keepdims = 0> (x) y = Sub (x, m)"
    net = read(model(body, "float[N, 2, 4, 3] x"))
    with pytest.raises(CaffeError, match="x_axis0_must_be_1"):
        blobs_of(net, {"x": weights("x", (4, 2, 4, 3))})


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_right_or_refused(seed):
    outcome, text = onnx_graphs.verdict(seed, ("caffe", "opencv", "forks")[seed % 3])
    assert outcome in ("passed", "refused"), text


@pytest.mark.parametrize("kind", ["float16", "double"])
def test_other_floats_become_float32(kind):
    source, values = model("y = Conv (x, w)", f"{kind}[1, 4, 8, 8] x"), weights("w", (2, 4, 1, 1))
    source.graph.initializer.append(numpy_helper.from_array(values := values.astype(kind), "w"))
    assert np.array_equal(read(source).sequence[1].blobs[0].detach(), values.astype(np.float32))


def test_an_input_of_bytes_that_is_cast_becomes_one_of_floats():
    read(model("t = Transpose <perm = [0, 2, 1]> (x) y = Cast <to = 1> (t)", "uint8[1, 4, 1] x"))
    assert types() == "Reshape"


@pytest.mark.parametrize("body", ["y = Relu (x)", "y = Identity (x)"])
def test_an_input_may_be_an_output_too(body):
    assert set(read(model(body, outputs="x, y")).outputs) == {"x_2", "y"}


def test_functions_are_inlined():
    function = '<domain: "own", opset_import: ["" : 13]> Twice (a) => (b) { b = Add (a, a) }'
    assert_same(read(model("y = own.Twice (x)", functions=function)))


def test_a_free_batch_is_followed():
    net = read(classifier("float[N, 4, 8, 8] x"))
    assert net.shapes[0] == (1, 4, 8, 8)
    assert_same(net, (3, 4, 8, 8))


def test_a_free_batch_that_is_not_followed_is_fixed():
    body = "t = Transpose <perm = [1, 0]> (x) y = Reshape (t, s)"
    net = read(model(body, "float[N, 2] x", s=[2, -1]))
    with pytest.raises(CaffeError, match="must_be_1"):
        blobs_of(net, {"x": weights("x", (5, 2))})


BRANCHES = """
    c = Conv (x, w)
    r = Relu (c)
    a, b, unused = Split <axis = 2, num_outputs = 3> (r)
    y = Softsign (b)
    d = Conv (b, v)
    z = Relu (d)
"""


def test_names_and_order_suit_opencv():
    """tools/sweep_onnx.py asks OpenCV itself."""
    read(model(BRANCHES, opset=18, outputs="a, y, z", v=(2, 6, 1, 1), **KERNEL), runtime="opencv")
    layers = read_net("net.prototxt").param.layer
    tops = {x.top[0] if x.type == "Convolution" else x.name: x.top for x in layers}
    assert len(tops) == len(layers)
    assert [tops[name] for name in "ayz"] == [["a"], ["y"], ["z"]]
    assert layers[-1].type != "Silence"


@pytest.mark.parametrize(
    ("how", "rounding", "old", "new"),
    [("asymmetric", "floor", 14, 46), ("half_pixel", "round_prefer_ceil", 20, 6)],
)
def test_nearest_breaks_ties_as_onnx_runtime_does(how, rounding, old, new):
    options = f'coordinate_transformation_mode = "{how}", nearest_mode = "{rounding}"'
    body = f"y = Resize <{options}> (x, , , s)"
    assert_same(read(model(body, f"float[1, 1, {old}] x", s=[1, 1, new])))


def test_opencv_is_told_each_axis_of_a_volume():
    source = model("y = Pad (x, s)", "float[1, 1, 2, 2, 2] x", s=[0, 0, 0, 0, 0, 0, 0, 2, 0, 0])
    read(source, runtime="opencv")
    extent = read_net("net.prototxt").param.layer[2].convolution_param
    assert (extent.kernel_size, extent.stride, extent.pad) == ([3, 1, 1], [1] * 3, [0] * 3)


def test_an_average_is_right_where_caffe_drops_a_window_that_starts_in_the_pad():
    body = "y = AveragePool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)"
    assert_same(read(model(body, "float[1, 2, 5, 5] x", 22), runtime="opencv"))


def test_free_sizes_are_asked_for():
    source = classifier("float[N, 4, H, W] x")
    assert "--input-shape x=1,4,224,224" in refusal(source)
    assert "has 4 axes" in refusal(input_shapes={"": (4, 4)})
    assert '"p" is none of its inputs: x' in refusal(input_shapes={"p": (1, 4, 5, 6)})
    assert read(source, input_shapes={"": (4, 5, 6)}).shapes[0] == (1, 4, 5, 6)


DETECTOR = """
    [head] h = Conv (x, w)
    [a] a = Sin (h)
    [b] b = Sin (a)
    [q] q = QuantizeLinear (b, s)
    [d] d = DequantizeLinear (q, s)
    [t] t = Resize <mode = "cubic", exclude_outside = 1> (d, , , size)
    [own] o = own.Decode (t)
    [last] y = Relu (o)
"""


def test_all_that_cannot_be_expressed_is_listed_at_once():
    text = refusal(model(DETECTOR, s=0.5, size=[1, 6, 9, 9], **KERNEL))
    for part in '"a" (Sin) and 1 more', "before quantization", "these cubics", "Decode of own":
        assert part in text
    assert "last" not in text


def test_a_cut_comes_before_the_lowering():
    source = model(DETECTOR, s=0.5, size=[1, 6, 9, 9], **KERNEL)
    assert 'no tensor "hh"' in refusal(source, outputs="hh")
    assert 'no output depends on "t"' in refusal(source, inputs="t", outputs="h")
    assert list(read(source, outputs="h").outputs) == ["h"]
    net = read(classifier(), inputs="features", outputs="p,y")
    assert {name: net.shapes[v] for name, v in net.inputs.items()} == {"features": (1, 6, 8, 8)}
    assert list(net.outputs) == ["p", "y"]


def with_external_data(**entries):
    source = classifier()
    onnx.save(source, "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for tensor in source.graph.initializer:
        for entry in tensor.external_data:
            entry.value = entries.get(entry.key, entry.value)
    Path("model.onnx").write_bytes(source.SerializeToString())


def test_external_data_is_read_from_the_models_folder():
    with_external_data()
    assert convert("model.onnx", "net.prototxt").difference < 1e-5
    with pytest.raises(CaffeError, match="is an input too"):
        Path("other.caffemodel").symlink_to("data")
        convert("model.onnx", "other.prototxt")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../data"}, "outside its folder"),
        ({"location": "link"}, "outside its folder"),
        ({"location": "absent"}, '"absent" is missing'),
        ({"length": "3"}, "damaged"),
        ({"offset": "100000"}, "damaged"),
        ({"length": str(2**30)}, "a caffemodel holds"),
    ],
)
def test_bad_external_data(entries, cause, monkeypatch):
    Path("data").write_bytes(bytes(4096))
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    Path("link").symlink_to("../data")
    with_external_data(**entries)
    assert cause in refusal()


def doubling(levels):
    calls = (f"c = own.F{i - 1} (a) b = own.F{i - 1} (c)" for i in range(1, levels + 1))
    head = '<domain: "own", opset_import: ["" : 13, "own" : 1]>'
    bodies = enumerate(["b = Relu (a)", *calls])
    return " ".join(f"{head} F{i} (a) => (b) {{ {body} }}" for i, body in bodies)


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        ("c = ConstantOfShape (s) y = Add (x, c)", {"s": [2**20, 2**20]}, "the limit is"),
        ("c = Range (a, b, a) y = Add (x, c)", {"a": 1.0, "b": 1e12}, "the limit is"),
        ("c = Tile (a, s) y = Add (x, c)", {"a": (8,), "s": [2**40]}, "the limit is"),
        ("y = Tile (x, s)", {"s": [1, 1, 2**20, 2**20]}, "the limit is"),
        ("y = Conv <pads = [0, 0, 999999, 999999], strides = [99999, 99999]> (x, w)", KERNEL, "the limit is"),
        ("y = Relu (x)", {"inputs": "float[1, 4, 1000000, 1000000] x"}, "the limit is"),
        ("y = own.F40 (x)", {"functions": doubling(40)}, "more than 100,000 nodes"),
        ("c = Loop (n, , a) <body = g (i, k, v) => (k, w) { w = Concat <axis = 0> (v, v) }> y = Add (x, c)", {"n": 99, "a": (8,)}, "Loop"),
        ("y = Relu (x)", {"opset": 6}, "too old"),
        ("y = Relu (x)", {"opset": 99}, "upgrade"),
        ("y = Add (x, z) z = Relu (y)", {}, "damaged"),
        ("y = Relu (z) z = Relu (y)", {}, "nodes are in a cycle"),
        ("y = Relu (w)", KERNEL, "reads no input"),
        ("t = Transpose (x) y = MatMul (x, t)", {"inputs": "float[512, 512] x"}, "terms in the whole net"),
        ("y = Conv (x, w)", {"w": (6, 5, 3, 3)}, '"y" (Conv)'),
        ("y = Gather (w, x)", {"inputs": "int64[1, 4] x", "w": (5, 2)}, "the input of Gather"),
    ],
)  # fmt: skip
def test_a_small_file_cannot_ask_for_too_much(body, options, cause):
    assert cause in refusal(model(body, **options))


def test_files_that_are_no_models():
    whole = classifier().SerializeToString()
    contents = {
        whole[:-99]: "damaged or incomplete",
        b"": "empty",
        b"version https://git-lfs": "Git LFS",
        b'name: "net"': "damaged or incomplete",
    }
    for content, cause in contents.items():
        Path("model.onnx").write_bytes(content)
        assert cause in refusal()
    with Path("model.onnx").open("wb") as file:
        file.write(whole)
        file.truncate(2**31)
    assert "a caffemodel holds" in refusal()


def test_a_mutated_file_converts_or_gets_an_error():
    whole, seeded, refused = classifier().SerializeToString(), random.Random(0), 0
    for _ in range(40):
        content = bytearray(whole)
        content[seeded.choice([*range(420), *range(-90, 0)])] = seeded.randrange(256)
        Path("model.onnx").write_bytes(content)
        try:
            convert("model.onnx", "net.prototxt")
        except CaffeError:
            refused += 1
    assert refused > 20


def test_preprocessing_and_labels_come_back():
    source = classifier("float[N, 3, H, W] x", channels=3)
    record = Preprocessing("RGB", resize=(10,), mean=(1, 2, 3), labels=("a", "b", "c"))
    helper.set_model_props(source, record.metadata((8, 8)))
    read(source, input_shapes={"": (3, 16, 16)})
    assert read_preprocessing(read_net("net.prototxt").layers[0]) == replace(record, resize=(20,))
    helper.set_model_props(source, {"preprocessing": "someone else's"})
    onnx.save(source, "model.onnx")
    notes = convert("model.onnx", "net.prototxt", input_shapes={"": (3, 8, 8)}).notes
    assert "left out" in notes[0]


RECORDED = REPOSITORY / "tests/formats/onnx"


def test_recorded_layers_come_back():
    convert(RECORDED / "1.onnx", "net.prototxt", runtime="forks")
    original = [x.param.type for x in read_net(RECORDED / "net.prototxt").layers[1:]]
    assert sorted(types().split()) == sorted(original)
    convert(RECORDED / "net.prototxt", "model.onnx")
    convert("model.onnx", "net.prototxt", runtime="forks")
    assert sorted(types().split()) == sorted(original)


def test_a_recorded_layer_that_the_target_lacks_is_spelt_out_or_named():
    text = refusal(onnx.load(RECORDED / "1.onnx"))
    assert "needs the layer DetectionOutput" in text
    assert "NonMaxSuppression" not in text
    convert("model.onnx", "net.prototxt", outputs="norm")
    assert "Normalize" not in types()


def test_a_record_can_neither_run_code_nor_change_the_outputs():
    def recording(layer, body="y = Abs (x)"):
        source, entry = (
            model(body, size=[2**20, 2**20, 1, 1]),
            {"layer": f'{layer} bottom: "x" top: "y"', "blobs": []},
        )
        record = json.dumps({"version": 1, "layers": [entry]})
        helper.set_model_props(source, {"caffe_layers": record})
        return source

    assert "the limit is" in refusal(recording('type: "Exp"', "y = Tile (x, size)"))
    assert "differs from the source's" in refusal(recording('type: "Exp"'))
    read(recording('type: "Python" python_param { module: "absent" layer: "A" }'), runtime="forks")
    assert types() == "AbsVal"
