"""FlowNet and its heirs. A layer with no CPU code is held to a definition from its GPU source.

The judge called flownet has LiteFlowNet's, OSVOS's, ArcFace's and caffe_ocr's layers built into it.
"""

import math
import struct
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import caffe_compat as caffe
from caffe_compat import TEST, CaffeError

from ..compare import layer_matches_caffe, layer_net, net_matches_caffe, seeded
from ..convert.test_torch_source import source_matches_net
from ..nets import GAUSSIAN, conv, dims, inputs, layer, loaded, run, write_solver
from .exports import exports_match, follows_definition, module_of
from .test_text import matches

FLOW = (2, 2, 7, 9)
# No window of Downsample's is exactly a third holes, which rounding would decide.
HOLED = np.where(seeded("holes", FLOW) > 0.7, np.nan, seeded("flow", FLOW))
MEAN = "mean_param { operation: %s value: [1, 2] input_scale: 0.5 mean_scale: 3 output_scale: 2 }"
CORRELATION = """correlation_param { kernel_size: %d max_displacement: %d pad: %d
    stride_1: %d stride_2: %d correlation_type: %s }"""


def grid(function, *sizes):
    """The function's (N, ...) results for each place, as the last axes."""
    return torch.stack([function(*at) for at in product(*map(range, sizes))], -1).unflatten(
        -1, sizes
    )


@pytest.mark.parametrize("operation", ["ADD", "SUBTRACT"])
def test_mean(operation):
    matches("Mean", MEAN % operation, (2, 4, 3, 3), backward=False)


@pytest.mark.parametrize(
    "options",
    [(1, 2, 2, 1, 2, "MULTIPLY"), (3, 3, 2, 2, 2, "MULTIPLY"), (1, 1, 1, 2, 1, "SUBTRACT")],
)
def test_correlation(options):
    kernel, reach, pad, stride, step, kind = options

    def definition(a, b):
        a, b, radius = F.pad(a, [pad] * 4), F.pad(b, [pad] * 4), reach // step

        def value(i, j, y, x):
            y, x = y * stride + reach, x * stride + reach
            v, u = y + (i - radius) * step, x + (j - radius) * step
            p, q = a[..., y : y + kernel, x : x + kernel], b[..., v : v + kernel, u : u + kernel]
            return (p * q if kind == "MULTIPLY" else (p - q).abs()).mean((1, 2, 3))

        sides = (math.ceil((n - 2 * (reach + kernel // 2)) / stride) for n in a.shape[2:])
        return grid(value, 2 * radius + 1, 2 * radius + 1, *sides).flatten(1, 2)

    follows_definition("Correlation", CORRELATION % options, definition, FLOW, FLOW)


def test_downsample():
    x = torch.tensor(HOLED).float()

    def value(row, column):
        total = weight = unknown = 0
        for v, u in product(range(7), range(9)):
            w = max(0, 1 - abs(v - row * 3) / 3) * max(0, 1 - abs(u - column * 8 / 3) / (8 / 3))
            sample = x[..., v, u]
            total, weight = total + w * sample.nan_to_num(), weight + w * ~sample.isnan()
            unknown = unknown + w * sample.isnan()
        return torch.where(unknown / weight > 0.5, math.nan, total / weight)

    y = module_of(inputs(x=FLOW, like=(1, 1, 3, 4)) + layer("Downsample", "x like -> y"))(
        x, torch.zeros(1, 1, 3, 4)
    )
    assert 0 < y.isnan().sum() < y.numel()
    torch.testing.assert_close(y, grid(value, 3, 4), equal_nan=True)


@pytest.mark.parametrize(
    ("kind", "size", "antialias"),
    [
        ("LINEAR", (3, 4), True),
        ("LINEAR", (3, 11), False),
        ("CUBIC", (10, 4), True),
        ("CUBIC", (9, 10), True),
        ("NEAREST", (5, 6), True),
    ],
)
def test_resample(kind, size, antialias):
    fy, fx = 7 / size[0], 9 / size[1]
    ay, ax = (1 / fy, 1 / fx) if antialias and max(fx, fy) > 1 else (1, 1)

    def weight(d):
        d = abs(d)
        if kind == "LINEAR":
            return max(0, 1 - d)
        return (
            1.5 * d**3 - 2.5 * d**2 + 1
            if d <= 1
            else (d < 2) * (-0.5 * d**3 + 2.5 * d**2 - 4 * d + 2)
        )

    def definition(image):
        def value(row, column):
            y, x = row * fy + fx / 2 - 0.5, column * fx + fy / 2 - 0.5
            if kind == "NEAREST":
                return image.detach()[..., round(y), round(x)]
            w = torch.tensor(
                [[weight(ay * (y - v)) * weight(ax * (x - u)) for u in range(9)] for v in range(7)]
            )
            return (image.detach() * w).sum((2, 3)) / (w.sum() or 1)

        return grid(value, *size)

    options = f"height: {size[0]} width: {size[1]} type: {kind} antialias: {str(antialias).lower()}"
    follows_definition("Resample", f"resample_param {{ {options} }}", definition, FLOW)


@pytest.mark.parametrize(
    ("options", "definition"),
    [
        ("", lambda d: d.abs().sum() / 2),
        ("plateau: 1", lambda d: (d.abs() * (d.abs() >= 1)).sum() / 2),
        (
            "normalize_by_num_entries: true",
            lambda d: d.abs().sum() / (np.isfinite(HOLED).sum() / 2),
        ),
        ("l2_per_location: true", lambda d: ((d * d).sum(1) + 0.01).sqrt().sum() / 2),
        (
            "l2_per_location: true l2_prescale_by_channels: true epsilon: 0.5 plateau: 0.5",
            lambda d: (F.threshold((d * d).mean(1), 0.25, 0) + 0.5).sqrt().sum() / 2,
        ),
    ],
)
def test_l1_loss(options, definition):
    block = f"l1_loss_param {{ {options} }}"
    follows_definition("L1Loss", block, lambda a, b: definition((a - b).nan_to_num()), FLOW, HOLED)


# Whole pixels, the edges and the overhang past the last of them, and places well outside.
STEPS = np.round(seeded("steps", FLOW) * 6) / 4
PLACES = STEPS + np.mgrid[:7, :9][::-1]
IMAGE = (2, 3, 7, 9)


@pytest.mark.parametrize(
    ("kind", "options", "bottoms"),
    [
        ("FlowWarp", "", [IMAGE, STEPS]),
        ("FlowWarp", "", [IMAGE, FLOW]),
        ("ChannelNorm", "", [seeded("x", IMAGE) * (STEPS[:, :1] > 0)]),
        ("Accum", "", [(2, 1, 3, 9), (2, 2, 7, 4)]),
        ("Accum", "accum_param { size_divisible_by: 4 }", [FLOW]),
        ("Accum", "accum_param { size_divisible_by: 7 }", [FLOW]),
        ("Accum", "accum_param { top_height: 8 top_width: 12 }", [FLOW]),
        ("Accum", "accum_param { have_reference: true }", [FLOW, (1, 1, 5, 11)]),
    ],
)
def test_flownet_2(kind, options, bottoms):
    layer_matches_caffe(kind, options, *bottoms, fork="flownet")


def test_liteflownets_warp_takes_places():
    layer_matches_caffe("Warp", "", IMAGE, PLACES, fork=("liteflownet", "flownet"))
    net_matches_caffe(inputs(x=IMAGE) + layer("Grid", "x -> y"), fork=("liteflownet", "flownet"))


def test_a_grid_tells_the_warps_apart():
    image, steps = torch.tensor(seeded("x", IMAGE)).float(), torch.tensor(STEPS).float()
    text = inputs(x=IMAGE, flow=FLOW)
    by_flow = module_of(text + layer("Warp", "x flow -> y"))(image, steps)
    text += layer("Grid", "flow -> grid") + layer("Eltwise", "flow grid -> places")
    by_places = module_of(text + layer("Warp", "x places -> y"))(image, steps)
    inside = ((PLACES >= 0) & (np.reshape([8, 6], (2, 1, 1)) >= PLACES)).all(1, keepdims=True)
    torch.testing.assert_close(by_flow, by_places * torch.tensor(inside))


def test_flow_warp_may_fill_with_nan():
    flow = torch.zeros(1, 2, 1, 4)
    flow[0, 0, 0] = torch.tensor([-0.1, math.nan, 1.9, 1])
    options = "flow_warp_param { fill_value: NOT_A_NUMBER }"
    text = layer_net("FlowWarp", options, (1, 1, 1, 4), (1, 2, 1, 4))[0]
    y = module_of(text)(torch.arange(4.0).view(1, 1, 1, 4), flow)
    np.testing.assert_array_equal(y.flatten(), [np.nan, np.nan, 3, np.nan])
    source_matches_net(text)


def test_liteflownets_kernels():
    follows_definition("NegSquare", "", lambda x: -x * x, IMAGE)
    follows_definition(
        "ExpMax",
        "expmax_param { base: 2 scale: 3 shift: 1 }",
        lambda x: 2 * 8 ** (x - x.max(1, keepdim=True).values.detach()),
        IMAGE,
    )


def centring(options, shape=IMAGE, path="net.prototxt", weights=None):
    block = f"augmentation_param {{ augment_during_test: true {options} }}"
    Path(path).write_text(inputs(x=shape) + layer("DataAugmentation", "x -> y", block))
    return caffe.Net(path, TEST, weights=weights)


@pytest.mark.parametrize(("per_pixel", "axes"), [("true", (0, 1)), ("false", (0, 1, 3, 4))])
def test_the_mean_is_that_of_the_first_passes_and_loads_at_any_size(per_pixel, axes):
    options, batches = f"recompute_mean: 2 mean_per_pixel: {per_pixel}", seeded("x", (3, *IMAGE))
    net = centring(options)
    for count, x in zip((1, 2, 2), batches, strict=True):
        mean = batches[:count].mean(axes, keepdims=True)[0]
        np.testing.assert_allclose(net.forward(x=x)["y"], x - mean, atol=1e-6)
    net.save("w.caffemodel")
    again = centring(options, weights="w.caffemodel").forward(x=x)["y"]
    np.testing.assert_array_equal(again, net.blobs["y"].data)
    zeros = np.zeros((1, 3, 1, 2))
    small = centring(options, zeros.shape, weights="w.caffemodel").forward(x=zeros)["y"]
    np.testing.assert_allclose(-small[0, :, 0, 1], batches[:2].mean((0, 1, 3, 4)), atol=1e-6)
    np.testing.assert_allclose(centring("", weights="w.caffemodel").forward(x=x)["y"], x, atol=1e-6)
    with pytest.raises(CaffeError, match="its blobs are"):
        centring(options, FLOW, weights="w.caffemodel")


def test_the_crop_is_central_and_stops_short_of_the_edge():
    options = "crop_height: 7 crop_width: 4 mean: [1, 2, 3] mean_per_pixel: false"
    x = seeded("x", IMAGE)
    expected = (x[..., 2:6] + x[..., 3:7]) / 2 - np.reshape([1, 2, 3], (3, 1, 1))
    expected[:, :, 6] = 0.95 * expected[:, :, 6] + 0.05 * expected[:, :, 5]
    np.testing.assert_allclose(centring(options).forward(x=x)["y"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options", "bottoms", "cause"),
    [
        ("FlowWarp", "", [IMAGE, IMAGE], "must be 2 x 2 x 7 x 9, not 2 x 3 x 7 x 9"),
        ("Accum", "accum_param { have_reference: true }", [FLOW], "besides any reference"),
        ("ChannelNorm", "", [(2, 3)], "four axes"),
        (
            "DataAugmentation",
            "augmentation_param { crop_width: 10 crop_height: 1 }",
            [FLOW],
            "crop",
        ),
        ("DataAugmentation", "augmentation_param { zoom {} }", [FLOW], "from lmb-freiburg"),
    ],
)
def test_refusals(kind, options, bottoms, cause):
    with pytest.raises(CaffeError, match=rf"net\.prototxt:\d+: .*{cause}"):
        module_of(layer_net(kind, options, *bottoms)[0])


def test_an_eltwise_of_one_bottom_scales_it():
    follows_definition("Eltwise", "eltwise_param { coeff: 20 }", lambda x: 20 * x, FLOW)


def test_the_diagonal_filler():
    options = 'num_output: 2 kernel_size: 1 weight_filler { type: "diagonal" diag_val: 3 }'
    module = module_of(
        inputs(x=FLOW) + layer("Convolution", "x -> y", f"convolution_param {{ {options} }}")
    )
    assert module(torch.ones(FLOW))[0, :, 0, 0].tolist() == [3, 1]


def test_flo_files_are_read_and_written():
    content = struct.pack("<fii12f", 202021.25, 3, 2, *range(12))
    Path("a.flo").write_bytes(content)
    Path("list.txt").write_text("a.flo\n")
    text = layer("FloData", " -> flow", 'image_data_param { source: "list.txt" }')
    text += layer("FLOWriter", "flow -> ", 'writer_param { folder: "out" prefix: "p-" }', "writer")
    Path("net.prototxt").write_text(text + layer("Power", "flow -> y"))
    net = loaded("net.prototxt")
    assert net()[0, 1].tolist() == [[1, 3, 5], [7, 9, 11]]
    assert Path("out/p-0000000.flo").read_bytes() == content
    Path("a.flo").write_bytes(content[:-1])
    with pytest.raises(CaffeError, match=r"list\.txt:1: .*cut short"):
        loaded("net.prototxt")


@pytest.mark.parametrize(
    ("kind", "wiring", "options"),
    [
        ("FLOWriter", "x ->", 'writer_param { folder: "out" }'),
        ("MatWrite", "x ->", 'mat_write_param { prefix: "out/" }'),
        ("HDF5Output", "x x ->", 'hdf5_output_param { file_name: "out/x.h5" }'),
    ],
)
def test_a_resumed_run_writes_what_an_unbroken_one_does(kind, wiring, options):
    def written(folder="out"):
        if kind == "HDF5Output":
            with h5py.File(f"{folder}/x.h5") as file:
                return file["data"][:].tolist()
        return {x.name: x.read_bytes()[-64:] for x in Path("out").iterdir()}  # past any date

    Path("out").mkdir()
    text = layer("DummyData", "-> x", f"dummy_data_param {{ {dims(FLOW)} data_filler {GAUSSIAN} }}")
    text += layer(kind, wiring, options) + layer("EuclideanLoss", "x x -> loss")
    command = f"train -solver {write_solver('max_iter: 4 snapshot: 2 display: 0', text)}"
    run(command)
    unbroken = written()
    run(f"{command} -snapshot run_iter_2.solverstate")
    assert len(unbroken) >= 4
    assert written() == unbroken
    if kind == "HDF5Output":  # a shorter branch loses none of the first run's rows
        run(f"{command} -snapshot run_iter_2.solverstate --set max_iter=3")
        assert written("out/set-aside/2") == unbroken != written()


def test_flownet_exports():
    text = inputs(a=FLOW, b=FLOW) + layer("Mean", "a b -> c d", MEAN % "ADD")
    text += layer("Correlation", "c d -> e", CORRELATION % (1, 2, 2, 1, 2, "MULTIPLY")) + conv(
        "e -> f", 2
    )
    text += layer("Eltwise", "f -> g", "eltwise_param { coeff: 20 }")
    text += layer("Resample", "g -> h", "resample_param { height: 4 width: 5 }")
    exports_match(text + layer("Downsample", "a h -> y") + layer("Power", "h -> z"))


@pytest.mark.parametrize("form", ["onnx", "py"])
def test_flownet_2_exports(form):
    """`convert` compares what it wrote with the net."""
    options = "augmentation_param { recompute_mean: 9 crop_height: 4 crop_width: 5 }"
    text = inputs(a=FLOW) + layer("DataAugmentation", "a -> b", options)
    text += layer("Accum", "b a -> c", "accum_param { have_reference: true }")
    text += layer("FlowWarp", "a c -> d") + layer("NegSquare", "d -> e") + layer("ExpMax", "e -> f")
    text += layer("Grid", "f -> g") + layer("Eltwise", "f g -> h") + layer("ChannelNorm", "h -> y")
    Path("net.prototxt").write_text(text)
    caffe.Net("net.prototxt", TEST).save("w.caffemodel")
    run(f"convert net.prototxt out.{form} -weights w.caffemodel")
    assert Path(f"out.{form}").exists()
