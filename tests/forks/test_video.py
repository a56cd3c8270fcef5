"""C3D, video-caffe, TSN and ECO.

The judge called tsn is yjxiong/caffe, with the layers of C3D 1.1 built into it.
"""

from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from caffe_compat import TEST, TRAIN, CaffeError
from caffe_compat.engine.devices import choose_device
from caffe_compat.proto.definitions import read_solver
from caffe_compat.proto.forks import choosing

from .. import judge
from ..compare import net_matches_caffe, seeded
from ..nets import GAUSSIAN, inputs, layer, linear, loaded, write_solver
from .exports import exports_match, follows_definition, module_of
from .test_segmentation import follows
from .test_text import LSTM, matches

CLIP = (2, 2, 5, 7, 6)
FILLERS = f"num_output: 3 weight_filler {GAUSSIAN} bias_filler {GAUSSIAN}"
CONV = f"{FILLERS} kernel_size: 3 kernel_depth: 2 stride: 2 pad: 1 temporal_pad: 1"
POOL = "kernel_size: 2 kernel_depth: 2 stride: 2 temporal_stride: 2"
ND = "kernel_shape { dim: [2, 3, 3] } stride_shape { dim: [2, 2, 1] } pad_shape { dim: [0, 1, 1] }"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Convolution3D", f"convolution3d_param {{ {CONV} }}"),
        (
            "Convolution3D",
            f"convolution3d_param {{ {CONV} temporal_stride: 2 filter_group: 3 bias_term: false }}",
        ),
        ("Deconvolution3D", f"convolution3d_param {{ {CONV} temporal_stride: 2 }}"),
        ("Pooling3D", f"pooling3d_param {{ {POOL} }}"),
        ("Pooling3D", f"pooling3d_param {{ {POOL} pool: AVE pad: 1 }}"),
        ("Gather", ""),
    ],
)
def test_layer(kind, options):
    matches(kind, options, CLIP)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("NdPooling", ND), ("Pooling", "kernel_size: [2, 3, 3] stride: [2, 2, 1] pad: [0, 1, 1]")],
)
@pytest.mark.parametrize(("method", "pool"), [("MAX", F.max_pool3d), ("AVE", F.avg_pool3d)])
def test_pooling_on_three_axes(kind, options, method, pool):
    def definition(x):
        return pool(x, (2, 3, 3), (2, 2, 1), (0, 1, 1), ceil_mode=True)

    follows_definition(kind, f"pooling_param {{ {options} pool: {method} }}", definition, CLIP)


def test_nd_convolution_is_caffes():
    x, text = torch.tensor(seeded("x", CLIP)).float(), inputs(x=CLIP)
    plain = "kernel_size: [2, 3, 3] stride: [2, 2, 1] pad: [0, 1, 1]"
    ours, caffes = (
        module_of(text + layer(kind, "x -> y", f"convolution_param {{ {FILLERS} {window} }}"))(x)
        for kind, window in [("NdConvolution", ND), ("Convolution", plain)]
    )
    assert torch.equal(ours, caffes)


def test_clip_layers_export():
    text = inputs(x=CLIP) + layer("Convolution3D", "x -> a", f"convolution3d_param {{ {CONV} }}")
    text += layer("Deconvolution3D", "a -> b", f"convolution3d_param {{ {CONV} }}")
    text += layer("Pooling3D", "b -> c", f"pooling3d_param {{ {POOL} pool: AVE pad: 1 }}")
    text += layer("NdConvolution", "x -> d", f"convolution_param {{ {FILLERS} {ND} }}")
    text += layer("NdPooling", "d -> e", f"pooling_param {{ {ND} }}")
    exports_match(text + layer("Gather", "c e -> y z"))


# ---- C3D 1.0's files


def sized(tag, content):
    size = len(content)
    return bytes([tag, size & 127 | 128, size >> 7]) + content


def five_axis_blob(array):
    """Fields 1 to 5 are the sizes, and 6 the values."""
    sizes = bytes(byte for i, size in enumerate(array.shape) for byte in (8 * (i + 1), size))
    return sizes + sized(0x32, np.float32(array).tobytes())


def test_a_net_and_caffemodel_of_version_1_0():
    shapes = {"c": [(3, 2, 2, 3, 3), (1, 1, 1, 1, 3)], "f": [(1, 1, 1, 4, 36), (1, 1, 1, 1, 4)]}
    blobs = {name: [seeded(name, shape) / 4 for shape in each] for name, each in shapes.items()}
    stored = (
        sized(0x22, name.encode()) + b"".join(sized(0x32, five_axis_blob(x)) for x in each)
        for name, each in blobs.items()
    )
    Path("w.caffemodel").write_bytes(b"".join(sized(0x12, each) for each in stored))
    text = f"""input: "x" input_dim: [2, 2, 5, 7, 6]
        layers {{ name: "c" type: CONVOLUTION3D bottom: "x" top: "c" convolution_param {{ {CONV} }} }}
        layers {{ name: "p" type: POOLING3D bottom: "c" top: "p" pooling_param {{ {POOL} }} }}
        layers {{ name: "f" type: INNER_PRODUCT bottom: "p" top: "f"
            inner_product_param {{ num_output: 4 }} }}"""
    x = torch.tensor(seeded("x", CLIP)).float()
    kernel, bias, matrix, offset = (
        torch.tensor(b).float() for each in blobs.values() for b in each
    )
    pooled = F.max_pool3d(F.conv3d(x, kernel, bias.flatten(), (1, 2, 2), 1), 2, ceil_mode=True)
    expected = F.linear(pooled.flatten(1), matrix[0, 0, 0], offset.flatten())
    torch.testing.assert_close(module_of(text, weights="w.caffemodel")(x), expected)


# ---- Data


def make_frames(pattern, count=9, folder="v", axes=""):
    """Seeded frames, from number 1 on, stored without loss. Returns them as C x L x H x W."""
    Path(folder).mkdir(exist_ok=True)
    frames = np.random.RandomState(len(pattern)).randint(
        256, size=(count, 20, 24, 3), dtype=np.uint8
    )
    for i, frame in enumerate(frames, 1):
        files = {pattern % (a, i): frame[..., c] for c, a in enumerate(axes)} or {
            pattern % i: frame
        }
        for name, image in files.items():
            Path(folder, name).write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return frames.transpose(3, 0, 1, 2).astype(np.float32)


def source(options, transform="", lines="v 9 4\n"):
    Path("list.txt").write_text(lines)
    blocks = (
        f'video_data_param {{ source: "list.txt" {options} }} transform_param {{ {transform} }}'
    )
    return layer("VideoData", " -> data label", blocks)


def net_of(text, phase=TEST, fork=None):
    Path("net.prototxt").write_text(text)
    with choosing(fork):
        return loaded("net.prototxt", phase=phase, seed=1)


def batch(text, phase=TEST, fork=None):
    tops = net_of(text, phase, fork)()
    return tops["data"].numpy(), tops["label"].tolist()


@pytest.mark.parametrize(
    ("options", "transform"),
    [
        (
            "modality: RGB num_segments: 2 new_length: 2",
            "crop_size: 8 mean_value: [1, 2, 3] scale: 0.5",
        ),
        ("modality: RGB num_segments: 2 new_length: 4", "crop_size: 5 multi_scale: true"),
        ("num_segments: 3 new_height: 10 new_width: 12", "mean_value: 128 is_flow: true"),
    ],
)
def test_tsn_tests_on_the_forks_frames(options, transform):
    make_frames("image_%04d.jpg"), make_frames("flow_%c_%04d.jpg", axes="xy")
    text = source(f"batch_size: 3 {options}", transform, "v 9 4\nv 7 1\n")
    net_matches_caffe(text, TEST, fork="tsn")


@pytest.mark.parametrize(
    ("crops", "places"), [("more_fix_crop: true", 13), ("scale_ratios: [1, 0.5] max_distort: 0", 5)]
)
def test_tsn_trains_on_the_forks_crops(crops, places):
    """Its random draws are not the fork's, so compare all that it can draw."""
    make_frames("flow_%c_%04d.jpg", axes="xy")
    transform = f"crop_size: 4 mirror: true is_flow: true fix_crop: true multi_scale: true {crops}"
    text = source("batch_size: 300 num_segments: 1", transform, "v 1 0\n")
    theirs = judge.ask(
        "passes", text, None, "tsn", phase=TRAIN, level=0, stages=[], seed=1, weights=None
    )
    (reader,) = net_of(text.replace("300", "1"), TRAIN).sequence
    draws = product(range(2), range(10), range(places), [0], [0])
    ours = {
        np.float32(reader.item(reader.listing.lines[0], list(words))[0]).tobytes()
        for words in draws
    }
    drawn = {crop.tobytes() for crop in theirs["output data"]}
    assert drawn <= ours
    assert len(drawn) > 0.6 * len(ours)


def test_training_follows_the_forks():
    """From TSN's frames, through C3D's layers and an Lstm. The fork's caffemodel is then read."""
    make_frames("image_%04d.jpg")
    options = "batch_size: 1 modality: RGB new_length: 4 new_height: 6 new_width: 6 shuffle: true"
    text = source(options, "scale: 0.004 crop_size: 6", "v 4 1\nv 4 0\nv 4 0\n")
    text += layer("Reshape", "data -> clip", "reshape_param { shape { dim: [1, 3, 4, 6, 6] } }")
    text += layer("Convolution3D", "clip -> c", f"convolution3d_param {{ {CONV} }}")
    text += layer("Pooling3D", "c -> p", f"pooling3d_param {{ {POOL} }}")
    text += layer("Transpose", "p -> t", "transpose_param { dim: [2, 0, 1, 3, 4] }")
    text += layer("Lstm", "t -> h", LSTM % "")
    text += layer("Transpose", "h -> n", "transpose_param { dim: [1, 0, 2] }")
    text += linear("n -> scores", 2) + layer("SoftmaxWithLoss", "scores label -> loss")
    follows("tsn", text)


def test_eco_stacks_by_colour():
    frames = make_frames("image_%04d.jpg")
    data, _ = batch(source("modality: RGB new_length: 4 step: 2 length_first: true"))
    np.testing.assert_array_equal(data[0], frames[:, [3, 5]].reshape(6, 20, 24))


def test_c3d_reads_a_folder():
    frames = make_frames("%06d.jpg")
    options = (
        "use_image: true new_length: 3 sampling_rate: 2 use_multiple_label: true num_of_labels: 3"
    )
    data, labels = batch(source(options, "crop_size: 8 mean_value: 128", "v 2 0,2\n"))
    np.testing.assert_array_equal(data[0], frames[:, 1:7:2, 6:14, 8:16] - 128)
    assert labels == [[1, 0, 1]]


def test_c3d_1_0_subtracts_a_mean_clip_and_then_mirrors():
    frames, mean = make_frames("%06d.jpg"), seeded("mean", (1, 3, 2, 20, 24)).astype(np.float32)
    Path("mean.binaryproto").write_bytes(five_axis_blob(mean))
    Path("list.txt").write_text("v 3 0\n")
    text = """layers { name: "d" type: VIDEO_DATA top: "data" top: "label" image_data_param {
        source: "list.txt" mean_file: "mean.binaryproto" use_image: true use_temporal_jitter: true
        new_length: 2 batch_size: 40 mirror: true } }"""
    clips = [frames[:, first : first + 2] - mean[0] for first in (0, 1)]
    expected = {x.tobytes() for clip in clips for x in (clip, clip[..., ::-1])}
    assert {clip.tobytes() for clip in batch(text, TRAIN)[0]} == expected


@pytest.mark.parametrize(("fork", "first"), [("c3d", 3), ("video_caffe", 1)])
def test_a_video_file(fork, first):
    video = cv2.VideoWriter("v.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (16, 16))
    for i in range(6):
        video.write(np.full((16, 16, 3), 40 * i, np.uint8))
    video.release()
    data, labels = batch(source("new_length: 2", "", "v.avi 3 7\n"), fork=fork)
    assert (np.round(data.mean((0, 1, 3, 4)) / 40).tolist(), labels) == ([first, first + 1], [7])
    with pytest.raises(CaffeError, match=r"list\.txt:1: .*has no frame 6"):
        batch(source("new_length: 7", "", "v.avi 3 7\n"), fork=fork)


def test_video_caffe_reads_a_folder():
    frames = make_frames("image_%04d.jpg")
    data, _ = batch(source("new_length: 2 is_color: true", "", "v 3 0\n"))
    np.testing.assert_array_equal(data[0], frames[:, 2:4])


def test_a_video_data_that_may_be_any_forks_is_refused():
    with pytest.raises(CaffeError, match="--fork c3d or --fork tsn or --fork video_caffe"):
        net_of(source("new_length: 2"))


def test_a_list_of_devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    solver = read_solver(write_solver("solver_mode: GPU device_id: [2, 3] richness: 100"))
    assert choose_device(None, solver) == torch.device("cuda", 2)
