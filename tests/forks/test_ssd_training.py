"""SSD's data, training, tests and commands.

The fork passes augmented images through JPEG, on which libraries differ. So its judge for those,
ssd-turbo, has libjpeg-turbo, as our OpenCV does.
"""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

import caffe_compat
from caffe_compat import TRAIN
from caffe_compat.data.database import open_database
from caffe_compat.forks.ssd.draws import Draws, seeded_state
from caffe_compat.forks.ssd.solver import average_precision
from caffe_compat.proto.schema import AnnotatedDatum
from caffe_compat.rng.stream import RandomStream

from .. import judge
from ..compare import solver_matches_caffe
from ..nets import assert_close, inputs, refusal, run, stored, write_solver
from .ssd_data import (
    AUGMENT,
    BODY,
    CONVERT,
    DISTORT,
    METHODS,
    SAMPLERS,
    annotated,
    detections,
    make_set,
    resize,
    small_ssd,
)

TESTING = 'solver_mode: CPU eval_type: "detection" test_iter: 7 test_interval: 10 test_initialization: false momentum: 0.9'
AUGMENTED = f"{AUGMENT} {resize(METHODS)}"

BATCHES = """
import caffe, numpy as np
caffe.set_random_seed(5)
net, kept = caffe.Net("net.prototxt", caffe.TRAIN), {}
for i in range(3):
    kept.update({name + str(i): top.copy() for name, top in net.forward().items()})
np.savez("batches.npz", **{k: v.astype("f2" if k[0] == "d" else "f4") for k, v in kept.items()})
"""


def batches_match(transform, samplers="", batch=3, levels=0.1, fork="ssd"):
    """Equal labels, and pixels that differ by no more than so many levels on average."""
    Path("net.prototxt").write_text(annotated(transform, samplers, batch))
    Path("batches.py").write_text(BATCHES)
    asked = "ssd-turbo" if fork == "ssd" else fork
    judge.tool("python batches.py", ["net.prototxt", "batches.py"], ["batches.npz"], asked)
    caffe_compat.set_random_seed(5)
    net, theirs = caffe_compat.Net("net.prototxt", TRAIN, fork=fork), np.load("batches.npz")
    for i in range(3):
        ours = net.forward()
        assert_close(ours["label"], theirs[f"label{i}"], 1e-6)
        assert ours["data"].shape == theirs[f"data{i}"].shape
        assert np.abs(ours["data"] - theirs[f"data{i}"]).mean() <= levels


def small(options=""):
    return resize(options, 10, 12)


@pytest.mark.parametrize(
    "transform",
    [
        f"{small(METHODS)} mirror: true mean_value: [104, 117, 123] scale: 0.5",
        f"{small()} crop_size: 7 emit_constraint {{ emit_type: MIN_OVERLAP emit_overlap: 0.6 }}",
        f"{small()} crop_h: 5 crop_w: 8 mirror: true force_gray: true",
        small("resize_mode: FIT_LARGE_SIZE_AND_PAD pad_value: [1, 2, 3]"),
        small("resize_mode: FIT_LARGE_SIZE_AND_PAD pad_mode: MIRRORED"),
        f"{small()} noise_param {{ gauss_blur: true erode: true inverse: true hist_eq: true }}",
        f"{small()} noise_param {{ decolorize: true posterize: true saltpepper: true saltpepper_param {{ fraction: 0.1 value: 255 }} }}",
        f"{small()} noise_param {{ clahe: true convert_to_hsv: true }}",
    ],
)
def test_transforms(transform):
    make_set()
    batches_match(transform)


def test_images_of_their_own_shape():
    make_set()
    batches_match(small("resize_mode: FIT_SMALL_SIZE height_scale: 8 width_scale: 9"), batch=1)


@pytest.mark.parametrize(
    "samplers",
    [
        SAMPLERS,
        "batch_sampler { sampler { min_scale: 0.4 } max_trials: 13 sample_constraint { min_object_coverage: 0.9 } }",
        "batch_sampler { sampler { min_scale: 0.2 } max_sample: 3 sample_constraint { min_sample_coverage: 0.4 max_object_coverage: 0.1 } }",
    ],
)
def test_sampling_expansion_and_distortion(samplers):
    make_set()
    batches_match(f"{AUGMENT} {small(METHODS)} mean_value: [104, 117, 123]", samplers)


def test_faceboxes_samples_squares_and_drops_small_faces():
    make_set()
    # This judge has another libjpeg than ours.
    sampler = "batch_sampler { sampler { min_scale: 0.3 } max_sample: 1 sample_constraint { min_object_coverage: 1 } }"
    batches_match(f"{resize()} emit_constraint {{}}", sampler, 2, levels=2, fork="faceboxes")


@pytest.mark.parametrize("bounds", [(0, 0), (1, 1), (-3, 5)])
def test_single_draws_are_the_streams(bounds):
    draws, stream = Draws(seeded_state(4)), RandomStream(4)
    assert [draws.uniform(*bounds) for _ in range(1500)] == stream.uniform(1500, *bounds).tolist()
    assert draws.finish()[0] == stream.state


@pytest.mark.parametrize("version", ["11point", "MaxIntegral", "Integral"])
def test_training_on_raw_records_follows_the_fork(version):
    make_set(flags="-resize_height 32 -resize_width 32")
    net = small_ssd(
        "mirror: true", "", evaluate='name_size_file: "sizes.txt" evaluate_difficult_gt: false'
    )
    solver_matches_caffe(f'{TESTING} ap_version: "{version}"', net, fork="ssd")


def test_101_points():
    """Recall is 0.25 at a precision of 1, and 0.5 at 2/3."""
    expected = (26 * 1 + 25 * 2 / 3) / 101
    assert average_precision(np.array([1, 0, 1]), 4, "101point") == pytest.approx(expected)


def figures(log):
    found = re.findall(
        r"(?:Train net output #0: loss =|detection_eval =|class\d:) (\S+)", "\n".join(log)
    )
    return np.array(found, float)


def test_training_with_sampling_and_distortion_follows_the_fork():
    make_set()
    write_solver(f"{TESTING} show_per_class_result: true", small_ssd(AUGMENTED))
    command = "train -solver solver.prototxt"
    ours = figures(run(command))
    theirs = figures(
        judge.tool(f"caffe {command}", ["solver.prototxt", "net.prototxt"], fork="ssd-turbo")
    )
    assert len(theirs) == 13 and theirs[-1] > 0.02
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def saving(form):
    files = 'label_map_file: "labels.prototxt" name_size_file: "sizes.txt"'
    return f'save_output_param {{ output_directory: "out" output_name_prefix: "a" output_format: "{form}" {files} }}'


def test_resuming_equals_never_stopping():
    make_set()
    net = small_ssd(AUGMENTED, output=saving("VOC"), evaluate='name_size_file: "sizes.txt"')
    write_solver('eval_type: "detection" test_iter: 3 test_interval: 3 snapshot: 5', net)
    unbroken = figures(run("train -solver solver.prototxt"))
    weights, results = stored("run_iter_10"), Path("out/ared.txt").read_text()
    Path("out/ared.txt").unlink()
    resumed = figures(run("train -solver solver.prototxt -snapshot run_iter_5.solverstate"))
    assert resumed.tolist() == unbroken[-7:].tolist()
    assert_close(stored("run_iter_10"), weights, 0)
    assert Path("out/ared.txt").read_text() == results


@pytest.mark.parametrize(
    ("form", "name"), [("VOC", "out/agreen.txt"), ("ILSVRC", "out/a.txt"), ("COCO", "out/a.json")]
)
def test_saved_detections(form, name):
    make_set()
    settings = 'solver_mode: CPU eval_type: "detection" test_iter: 7 test_interval: 1 max_iter: 0 snapshot_after_train: false'
    write_solver(settings, small_ssd(resize(), "", saving(form)))
    run("train -solver solver.prototxt")
    ours = Path(name).read_text()
    judge.tool(
        "caffe train -solver solver.prototxt", ["solver.prototxt", "net.prototxt"], [name], "ssd"
    )
    texts = ours, Path(name).read_text()
    if form == "COCO":
        ours, theirs = map(json.loads, texts)
        assert [x["category_id"] for x in ours] == [x["category_id"] for x in theirs]
        ours, theirs = (
            [[x["image_id"], 1e3 * x["score"], *x["bbox"]] for x in y] for y in (ours, theirs)
        )
    else:
        ours, theirs = (np.loadtxt(text.splitlines()) for text in texts)
    assert len(theirs) > 7
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.011 if form == "COCO" else 1e-5)


def records(path):
    return [
        (key, AnnotatedDatum.FromString(bytes(x))) for key, x in open_database(Path(path)).records()
    ]


@pytest.mark.parametrize(
    ("flags", "suffix"),
    [
        ("--encoded=True", ".xml"),
        ("--label_type=txt --gray=True --max_dim=15", ".txt"),
        ("--label_type=json --resize_height=5 --resize_width=6", ".json"),
    ],
)
def test_convert_annoset_stores_the_forks_records(flags, suffix):
    make_set(2, side=20)
    entries = [{"category_id": "red", "bbox": [1.5, 2, 7, 9.25], "iscrowd": i} for i in (0, 1)]
    for i in range(2):
        Path(f"{i}.json").write_text(
            json.dumps({"image": {"height": 30, "width": 40}, "annotation": entries})
        )
    Path("list.txt").write_text(f"0.png 0{suffix}\n1.png 1{suffix}\n0.png none{suffix}\n")
    judge.tool(f"{CONVERT} {flags} ./ list.txt theirs", ["list.txt"], ["theirs/data.mdb"], "ssd")
    run(f"{CONVERT} {flags} ./ list.txt ours")
    ours, theirs = records("ours"), records("theirs")
    for _, record in (*ours, *theirs) if "encoded" in flags else ():
        record.datum.data = cv2.imdecode(np.frombuffer(record.datum.data, np.uint8), -1).tobytes()
    assert ours == theirs


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<annotation><object>", "it is not XML: no element found: line 1"),
        ("<annotation><object><name>red</name></object></annotation>", "a box of four numbers"),
        (
            "<annotation><object><name>gren</name></object></annotation>",
            'no name "gren"; did you mean "green"',
        ),
    ],
)
def test_a_bad_annotation_is_named_and_leaves_no_database(content, cause):
    make_set(2)
    Path("1.xml").write_text(content)
    assert re.search(f"1.xml: .*{cause}", refusal(f"{CONVERT} ./ list.txt new"))
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("transform", "samplers", "cause"),
    [
        ("resize_param { height: 3 }", "", "needs a height and a width"),
        (resize(), "batch_sampler { sampler { min_scale: 2 } }", "min_scale <= max_scale"),
        (
            f"{resize()} noise_param {{ convert_to_lab: true }}",
            "",
            "convert_to_lab is not supported",
        ),
        (f"{resize()} {DISTORT} force_gray: true", "", "need force_color"),
        ("", "", "in a batch of"),
    ],
)
def test_bad_data_options(transform, samplers, cause):
    make_set()
    write_solver("", annotated(transform, samplers))
    assert cause in refusal("train -solver solver.prototxt")


def test_check_needs_none_of_the_files():
    Path("net.prototxt").write_text(
        small_ssd(AUGMENTED, output=saving("VOC"), evaluate='name_size_file: "x"')
    )
    run("check net.prototxt")


def test_detect_prints_and_draws_what_the_net_finds(capsys):
    make_set()
    run(f"train -solver {write_solver('', small_ssd(resize(), ''))}")
    Path("deploy.prototxt").write_text(
        inputs(data=(2, 3, 32, 32)) + BODY + detections(saving("VOC"))
    )
    capsys.readouterr()
    run(
        "detect 0.png 1.png 2.png -model deploy.prototxt -weights run_iter_10.caffemodel --threshold 0 "
        "--labels labels.prototxt --mean 104,117,123 --scale 0.01 --out drawn"
    )
    lines = capsys.readouterr().out.partition("2.png\n")[2].splitlines()
    image = cv2.imread("2.png")
    data = (cv2.resize(image, (32, 32)) - np.float32([104, 117, 123])).transpose(2, 0, 1) * 0.01
    rows = caffe_compat.Net("deploy.prototxt", "run_iter_10.caffemodel", 1).forward(
        data=np.stack([data] * 2)
    )
    _, label, score, *box = max(rows["found"][0, 0], key=lambda row: row[2])
    box = (np.clip(box, 0, 1) * (image.shape[1::-1] * 2)).round().astype(int)
    assert lines[0].split() == [f"{score:.4f}", *map(str, box), ["red", "green"][int(label) - 1]]
    assert len(lines) == 15
    drawn = cv2.imread("drawn/2.boxes.png")
    assert drawn.shape == image.shape and (drawn != image).any()
    Path("names.txt").write_text("nothing\nred\ngreen\n")
    run("convert deploy.prototxt d.json --labels names.txt --mean 104,117,123 --scale 0.01")
    command = "detect 2.png -model d.json -weights run_iter_10.caffemodel --threshold 0"
    run(command)
    assert capsys.readouterr().out.partition("2.png\n")[2].splitlines() == lines
    Path("names.txt").write_text("red\ngreen\n")
    assert "the background needs one" in refusal(f"{command} --labels names.txt")
