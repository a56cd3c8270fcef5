"""ONNX exports in ONNX Runtime and OpenCV, against the layers that real Caffe has judged."""

import re
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from caffe_compat import CaffeError, register_layer
from caffe_compat.convert import onnx as exporter
from caffe_compat.layers.base import LAYER_TYPES

from ..compare import seeded
from ..nets import (
    FILLED,
    GAUSSIAN,
    REPOSITORY,
    chain,
    conv,
    dims,
    inputs,
    layer,
    linear,
    loaded,
    pool,
)

needs_opencv_5 = pytest.mark.skipif(int(cv2.__version__.split(".")[0]) < 5, reason="needs OpenCV 5")
RUNTIMES = ["ONNX Runtime", pytest.param("OpenCV", marks=needs_opencv_5)]
IMAGE = (1, 4, 9, 10)
FREE_IMAGE = ["batch", 4, "height", "width"]


class Export:
    """A net with seeded blobs, and its file."""

    def __init__(self, text):
        Path("net.prototxt").write_text(text)
        self.net, self.path = loaded("net.prototxt", seed=1), Path("net.onnx").resolve()
        for each in self.net.sequence:
            for i, blob in enumerate(each.blobs):
                values = torch.tensor(seeded(f"{each.name} {i}", blob.shape))
                blob.data.copy_(
                    values.abs() + 0.5 if each.param.type == "BatchNorm" else values / 2
                )
        self.run = exporter.write_onnx(self.net, self.path)
        self.model = onnx.load(self.path)
        onnx.checker.check_model(self.model, full_check=True)
        self.graph = self.model.graph
        self.operators = [node.op_type for node in self.graph.node]
        self.sizes = {
            tensor.name: [
                d.dim_param or d.dim_value or None for d in tensor.type.tensor_type.shape.dim
            ]
            for tensor in (*self.graph.input, *self.graph.output)
        }
        self.results = cache(self._results)

    def _inputs(self, grown):
        """If `grown`, with three times the batch, and one more row and column where those are free."""
        arrays = {}
        for (name, value), tensor in zip(self.net.inputs.items(), self.graph.input, strict=True):
            shape = [
                n if not grown or n == free else 3 * n if "batch" in free else n + 1
                for n, free in zip(self.net.shapes[value], self.sizes[tensor.name], strict=True)
            ]
            noise = seeded(name, shape)
            arrays[name] = np.float32(
                {"labels": noise > 0, "sizes": abs(noise) + 0.1}.get(name, noise)
            )
        return arrays

    def _in_opencv(self, arrays):
        net = cv2.dnn.readNetFromONNX(str(self.path))
        for tensor, array in zip(self.graph.input, arrays.values(), strict=True):
            net.setInput(cv2.Mat(array, wrap_channels=False), tensor.name)
        outputs = net.forward([tensor.name for tensor in self.graph.output])
        return dict(zip(self.net.outputs, outputs, strict=True))

    def _results(self, runtime, grown):
        arrays = self._inputs(grown)
        with torch.no_grad():
            values = self.net.evaluate(
                {v: torch.tensor(arrays[n]) for n, v in self.net.inputs.items()}
            )
        theirs = self._in_opencv(arrays) if runtime == "OpenCV" else self.run(arrays)
        return {name: (theirs[name], values[v].numpy()) for name, v in self.net.outputs.items()}

    def check(self, runtime, outputs=None):
        for grown in False, True:
            for name in outputs or self.net.outputs:
                theirs, ours = self.results(runtime, grown)[name]
                np.testing.assert_allclose(theirs, ours, 1e-4, 2e-5, err_msg=name, strict=True)


def case(kind, field="", options="", bottoms="x", tops=1):
    return kind, f"{field}_param {{ {options} }}" if field else "", bottoms, tops


# An export takes half a second however small, so cases share one: its inputs, and then its cases.
# fmt: off
FAMILIES = {
    "same at any size": (inputs(x=IMAGE, y=IMAGE, sizes=IMAGE) + layer("Eltwise", "x y sizes -> all") + layer("Silence", "all ->"), [
        case("Convolution", "convolution", "num_output: 6 kernel_h: 2 kernel_w: 3 stride: 2 pad: 1 dilation: 2 group: 2"),
        case("Convolution", "convolution", "num_output: 2 kernel_size: 1 bias_term: false", "x y", tops=2),
        case("Deconvolution", "convolution", "num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2"),
        case("Deconvolution", "convolution", "num_output: 4 kernel_size: 3 dilation: 2 group: 4 bias_term: false"),
        case("DepthwiseConvolution", "convolution", "num_output: 4 group: 4 kernel_size: 3"),
        case("ConvolutionDepthwise", "convolution", "kernel_size: 3"),
        *(case("Pooling", "pooling", f"pool: {method} {options}") for method in ("MAX", "AVE") for options in (
            "kernel_size: 3 stride: 2", "kernel_size: 3 stride: 2 pad: 1", "kernel_size: 2 stride: 3 pad: 1", "kernel_size: 3 pad: 2",
            "kernel_size: 10 stride: 3", "kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR", "global_pooling: true")),
        case("Pooling", "pooling", "kernel_size: 1 stride: 2"),
        case("BatchNorm", "batch_norm", "eps: 0.1"),
        case("BatchNorm", "batch_norm", "scale_bias: true"),
        case("LRN", "lrn", "local_size: 3 alpha: 0.3 beta: 0.6 k: 2"),
        case("LRN", "lrn", "local_size: 11"),
        case("Scale", "scale", "bias_term: true"),
        case("Scale", "scale", "axis: 0", "x y"),
        case("Bias"),
        case("Eltwise", "eltwise", "coeff: [0.5, -1]", "x y"),
        *(case("Eltwise", "eltwise", f"operation: {operation}", "x y") for operation in ("PROD", "MAX")),
        *(case(kind) for kind in ("ReLU", "ReLU6", "PReLU", "ELU", "Sigmoid", "TanH", "AbsVal", "BNLL", "Threshold", "Swish", "Dropout", "Softmax")),
        case("ReLU", "relu", "negative_slope: 0.1"),
        case("PReLU", "prelu", "channel_shared: true"),
        case("Clip", "clip", "min: -1 max: 0.5"),
        case("Power", "power", "power: 0.3 scale: 2 shift: 1", "sizes"),
        case("Exp", "exp", "base: 2 shift: 1"),
        case("Log", "log", "base: 3", "sizes"),
        case("Dropout", "dropout", "scale_train: false"),
        case("Concat", bottoms="x y"),
        case("Split", tops=2),
        case("Flatten"),
        case("Permute", "permute", "order: [0, 2, 3, 1]"),
        case("ShuffleChannel", "shuffle_channel", "group: 2"),
    ]),
    "computed sizes": (inputs(x=IMAGE) + pool("x -> small") + pool("x -> gains", "global_pooling: true"), [
        case("Crop", "crop", "offset: [1, 2]", "x small"),
        case("Reshape", "reshape", dims((0, 2, -1))),
        case("Flatten", "flatten", "axis: 0 end_axis: 2"),
        case("Slice", tops=2),
        case("Slice", "slice", "axis: -1 slice_point: [1, 4]", tops=3),
        case("Tile", "tile", "tiles: 2 axis: 2"),
        case("Im2col", "convolution", "kernel_size: 2 stride: 2 pad: 1"),
        case("Convolution", "convolution", "num_output: 2 kernel_size: 1 axis: 2", "gains"),
        case("InnerProduct", "inner_product", "num_output: 3 transpose: true", "gains"),
        case("BatchNorm", "batch_norm", "use_global_stats: false"),
        case("LRN", "lrn", "local_size: 3 norm_region: WITHIN_CHANNEL"),
        case("LRN", "lrn", "beta: -0.5"),
        case("MVN"),
        case("Normalize", "norm", "across_spatial: false channel_shared: false"),
        case("Reduction", "reduction", "operation: MEAN axis: 1 coeff: 2"),
        case("ArgMax", "argmax", "axis: 1"),
        case("ArgMax", "argmax", "top_k: 3 out_max_val: true"),
        case("Axpy", bottoms="gains x x"),
        case("Interp", "interp", "zoom_factor: 2 pad_end: -1"),
        case("Interp", bottoms="small x"),
        case("Upsample", "upsample", "scale: 2"),
        case("Parameter", "parameter", dims((2, 3)), ""),
        case("DummyData", "dummy_data", dims((2, 3)) + " data_filler { value: 2 }", ""),
    ]),
    "fixed image": (inputs(x=IMAGE) + layer("AbsVal", "x -> positive") + pool("x -> small mask") + conv("small -> offsets", 8) + conv("small -> scores", 6)
                    + layer("PriorBox", "small x -> priors", "prior_box_param { min_size: 3 max_size: 5 variance: 0.1 }"), [
        case("Pooling", "pooling", "kernel_size: 3 stride: 2 pad: 1", tops=2),
        case("Pooling", "pooling", "pool: AVE kernel_size: 2 stride: 3"),
        case("Pooling", "pooling", "pool: STOCHASTIC kernel_size: 2 stride: 2", "positive"),
        case("SPP", "spp", "pyramid_height: 3"),
        case("Upsample", "upsample", "pad_out_h: true", "small mask"),
        case("InnerProduct", "inner_product", "num_output: 3 axis: 2"),
        case("PriorBox", "prior_box", "min_size: 3 aspect_ratio: 2 clip: true", "small x"),
        *(case("DetectionOutput", "detection_output", f"num_classes: 3 {options}", "offsets scores priors") for options in (
            "code_type: CENTER_SIZE keep_top_k: 7 confidence_threshold: 0.1 nms_param { top_k: 20 }", "code_type: CORNER", "confidence_threshold: 50")),
    ]),
    "labels": (inputs(x=(5, 4), y=(5, 4), sizes=(5, 4), labels=(5,)) + layer("Parameter", "-> matrix", f"parameter_param {{ {dims((4, 4))} }}"), [
        case("Embed", "embed", "input_dim: 2 num_output: 3", "labels"),
        *(case(kind, bottoms="x labels") for kind in ("BatchReindex", "Filter", "SoftmaxWithLoss", "HingeLoss")),
        case("Accuracy", "accuracy", "top_k: 2", "x labels", tops=2),
        case("MultinomialLogisticLoss", bottoms="sizes labels"),
        case("InfogainLoss", bottoms="x labels matrix"),
        *(case(kind, bottoms="x y") for kind in ("EuclideanLoss", "SigmoidCrossEntropyLoss", "SmoothL1Loss")),
        case("ContrastiveLoss", bottoms="x y labels"),
    ]),
    "sequences": (inputs(x=(3, 2, 5), labels=(3, 2), static=(2, 4), h=(1, 2, 2), c=(1, 2, 2), gates=(1, 2, 8)) + layer("Slice", "labels -> first rest", "slice_param { axis: 0 slice_point: 1 }"), [
        case("LSTM", "recurrent", "num_output: 2", "x labels static"),
        case("LSTM", "recurrent", "num_output: 2 expose_hidden: true", "x labels h c", tops=3),
        case("RNN", "recurrent", "num_output: 2", "x labels"),
        case("LSTMUnit", bottoms="c gates first", tops=2),
    ]),
}
# fmt: on


def tops_of(index, count):
    return [f"top{index}_{k}" for k in range(count)]


@cache
def family_export(family):
    text, cases = FAMILIES[family]
    for i, (kind, options, bottoms, tops) in enumerate(cases):
        text += layer(kind, f"{bottoms} -> {' '.join(tops_of(i, tops))}", options)
    return Export(text)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    ("family", "tops"),
    [
        pytest.param(family, tops_of(i, tops), id=f"{kind} {options}")
        for family, (_, cases) in FAMILIES.items()
        for i, (kind, options, _, tops) in enumerate(cases)
    ],
)
def test_layer(family, tops, runtime):
    family_export(family).check(runtime, tops)


def test_every_computing_layer_has_a_case():
    covered = {kind for _, cases in FAMILIES.values() for kind, *_ in cases}
    modules = re.compile(r"caffe_compat\.layers\.(?!data|python|custom)")
    computing = {name for name, kind in LAYER_TYPES.items() if modules.match(kind.__module__)}
    assert computing - covered == {"Input", "Silence"}


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("same at any size", FREE_IMAGE),
        ("computed sizes", FREE_IMAGE),
        ("fixed image", ["batch", *IMAGE[1:]]),
        ("labels", ["batch", 4]),
        ("sequences", [3, "batch", 5]),
    ],
)
def test_free_sizes(family, sizes):
    assert family_export(family).sizes["x"] == sizes


def test_regions_have_a_batch_of_their_own():
    options = "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }"
    export = Export(inputs(x=IMAGE, rois=(1, 5)) + layer("ROIPooling", "x rois -> y", options))
    assert export.sizes == {"x": FREE_IMAGE, "rois": ["batch2", 5], "y": ["batch2", 4, 2, 3]}
    x, rois = (
        torch.randn(2, 4, 7, 8),
        torch.tensor([[0.0, 0, 0, 11, 9], [1, 2, 1, 7, 8], [1, 5, 3, 5, 4]]),
    )
    theirs = export.run({"x": x.numpy(), "rois": rois.numpy()})
    np.testing.assert_array_equal(theirs["y"], export.net(x, rois))


def test_a_batch_that_the_net_fixes_stays_fixed():
    export = Export(
        inputs(x=(2, 6)) + layer("Reshape", "x -> y", f"reshape_param {{ {dims((3, 4))} }}")
    )
    assert export.sizes == {"x": [2, 6], "y": [3, 4]}


def test_an_image_stays_fixed_where_more_pixels_would_make_more_items():
    rows = layer("Reshape", "x -> rows", f"reshape_param {{ {dims((-1, 6))} }}")
    export = Export(inputs(x=(2, 6, 1, 1)) + rows + linear("rows -> y", 2))
    assert export.sizes == {"x": ["batch", 6, 1, 1], "y": ["batch", 2]}


def test_weights_are_stored_once_however_often_they_are_used():
    shared = 'recurrent_param { num_output: 6 } param { } param { } param { name: "hidden" }'
    both = layer("LSTM", "x cont -> y", shared) + layer("LSTM", "x cont -> z", shared)
    graph = Export(inputs(x=(2, 1, 6), cont=(2, 1)) + both).graph
    assert [tensor.dims for tensor in graph.initializer].count([24, 6]) == 1


@st.composite
def windows(draw):
    kernels = draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    method = draw(st.sampled_from(["MAX", "AVE"]))
    return f"pool: {method} " + " ".join(
        f"kernel_{side}: {k} pad_{side}: {draw(st.integers(0, k - 1))} "
        f"stride_{side}: {draw(st.integers(1, 5 if method == 'MAX' else k))}"
        for side, k in zip("hw", kernels, strict=True)
    )


@needs_opencv_5
@settings(max_examples=5)
@given(st.lists(windows(), min_size=25, max_size=25), st.integers(4, 9), st.integers(4, 9))
def test_any_pooling_is_exact_at_other_sizes(poolings, height, width):
    layers = "".join(pool(f"x -> y{i}", options) for i, options in enumerate(poolings))
    export = Export(inputs(x=(1, 4, height, width)) + layers)
    assert export.sizes["x"] == FREE_IMAGE
    export.check("ONNX Runtime")
    export.check("OpenCV")


def test_a_classifier_is_a_clean_graph_with_caffes_names(capfd, recwarn):
    export = Export(
        inputs(data=IMAGE) + conv("data -> conv1", 3, name="conv1") + chain("conv1", "norm scale relu")
        + layer("LRN", "conv1 -> norm1") + pool("norm1 -> pool1") + layer("Eltwise", "pool1 pool1 -> twice")
        + linear("twice -> fc", 2, name="fc") + chain("fc", "drop") + layer("Softmax", "fc -> prob")
    )  # fmt: skip
    assert [(node.op_type, *node.output) for node in export.graph.node] == [
        ("Conv", "conv1/Conv"),
        ("BatchNormalization", "batchnorm_conv1/BatchNormalization"),
        ("Relu", "conv1"),
        ("LRN", "norm1"),
        ("MaxPool", "pool1"),
        ("Add", "twice"),
        ("Flatten", "fc/Flatten"),
        ("Gemm", "fc"),
        ("Softmax", "prob"),
    ]
    assert export.sizes == {"data": ["batch", *IMAGE[1:]], "prob": ["batch", 2]}
    export.check("ONNX Runtime")
    assert sorted(path.name for path in Path().iterdir()) == ["net.onnx", "net.prototxt"]
    assert not re.search(rb"\.py\b|torch|" + re.escape(bytes(REPOSITORY)), export.path.read_bytes())
    assert capfd.readouterr() == ("", "")
    assert not recwarn


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_odd_and_repeated_names(runtime):
    export = Export(
        inputs(x=IMAGE, unread=(1, 2), y=IMAGE) + chain("x", "relu")
        + 'layer { type: "TanH" bottom: "y" top: "" } layer { type: "Sigmoid" bottom: "" top: "a b/\\"é\\":0" }'
        + 'layer { type: "AbsVal" bottom: "y" top: "x_2" }'
    )  # fmt: skip
    assert list(export.sizes) == ["x", "unread", "y", 'a b/"é":0', "unread_2", "x_3", "x_2"]
    export.check(runtime)


@register_layer("OnnxGate")
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x * torch.erf(self.gain * x)


@register_layer("OnnxBranch")
class Branch(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@register_layer("OnnxEachItem")
class EachItem(nn.Module):
    def forward(self, x):
        return torch.stack([x[i] * i for i in range(len(x))])


@pytest.mark.parametrize(("kind", "batch"), [("OnnxGate", "batch"), ("OnnxEachItem", 2)])
def test_a_registered_layer_is_traced(kind, batch):
    export = Export(inputs(x=(2, 3, 4, 5)) + layer(kind, "x -> y"))
    assert export.sizes == {"x": [batch, 3, 4, 5], "y": [batch, 3, 4, 5]}
    export.check("ONNX Runtime")


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (layer("Dropout", "y -> z", "phase: TRAIN"), "draws random numbers"),
        (layer("DummyData", "-> z", f"dummy_data_param {{ {dims((2,))} data_filler {GAUSSIAN} }}"), "draws random numbers"),
        (layer("HDF5Output", "y cont ->", 'hdf5_output_param { file_name: "out.h5" }'), "uses files"),
        (layer("RNN", "y cont -> z", f"recurrent_param {{ num_output: 2 {FILLED} }}"), "set expose_hidden"),
        (layer("OnnxBranch", "y -> z"), "torch cannot export it"),
    ],
)  # fmt: skip
def test_refusal_names_the_layer(last, cause, capfd):
    with pytest.raises(CaffeError, match=rf'net\.prototxt:3: layer "\w+": .*{cause}'):
        Export(inputs(x=(1, 2, 3), cont=(1, 2)) + layer("ReLU", "x -> y") + last)
    assert not Path("net.onnx").exists()
    assert capfd.readouterr() == ("", "")


def test_weights_past_the_limit_of_a_file_are_refused(monkeypatch):
    monkeypatch.setattr(exporter, "MAX_BYTES", 1000)
    with pytest.raises(CaffeError, match="its weights are 1,444 bytes"):
        Export(inputs(x=IMAGE) + linear("x -> y", 1))
