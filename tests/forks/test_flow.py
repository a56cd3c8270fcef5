"""FlowNet. But for Mean, its layers are held to definitions written from its GPU source."""

import math
import struct
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from caffe_compat import CaffeError

from ..compare import seeded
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
                return image[..., round(y), round(x)]
            w = torch.tensor(
                [[weight(ay * (y - v)) * weight(ax * (x - u)) for u in range(9)] for v in range(7)]
            )
            return (image * w).sum((2, 3)) / (w.sum() or 1)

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
    def written():
        if kind == "HDF5Output":
            with h5py.File("out/x.h5") as file:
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


def test_flownet_exports():
    text = inputs(a=FLOW, b=FLOW) + layer("Mean", "a b -> c d", MEAN % "ADD")
    text += layer("Correlation", "c d -> e", CORRELATION % (1, 2, 2, 1, 2, "MULTIPLY")) + conv(
        "e -> f", 2
    )
    text += layer("Eltwise", "f -> g", "eltwise_param { coeff: 20 }")
    text += layer("Resample", "g -> h", "resample_param { height: 4 width: 5 }")
    exports_match(text + layer("Downsample", "a h -> y") + layer("Power", "h -> z"))
