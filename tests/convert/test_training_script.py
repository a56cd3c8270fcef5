"""Generated training scripts against our own solver, which other tests hold to real Caffe."""

import contextlib
import io
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import TRAIN, CaffeError, to_torch
from caffe_compat.convert import convert
from caffe_compat.convert.torch_source.standalone.substitutes import parse_message, read_mean
from caffe_compat.graph.weights import write_model
from caffe_compat.proto.schema import BlobProto, Datum
from caffe_compat.shipped_files import copy_shipped_files

from ..nets import (
    AUGMENTED,
    REPOSITORY,
    SHARED,
    SMALL_NET,
    assert_close,
    chain,
    conv,
    data,
    dims,
    inputs,
    layer,
    linear,
    loaded,
    make_database,
    needs_corpus,
    run,
    write_solver,
)
from ..solver.test_public_solvers import prepare
from .test_torch_source import assert_tidy

STEADY = 'mean_file: "db.binaryproto" scale: 0.02'
NET = SMALL_NET.replace(AUGMENTED, STEADY).replace("dropout_ratio: 0.3", "dropout_ratio: 0")
TESTS = "test_iter: 2 test_interval: 4 test_compute_loss: true"
LOSS = layer("SoftmaxWithLoss", "score label -> loss")


def script(settings="", net=NET, weights=None):
    convert(write_solver(settings, net), "train.py", weights)
    return defined_in_a_copy()


def defined_in_a_copy():
    """What train.py defines. It cannot open a database that this package has open."""
    os.chdir(shutil.copytree(Path.cwd(), f"{Path.cwd()}_copy"))
    return runpy.run_path("train.py")


def logged(lines):
    """The numbers of a log, by iteration and name."""
    numbers, iteration = {}, 0
    for line in lines:
        if start := re.match(r"Iteration (\d+)", line):
            iteration = int(start[1])
        if value := re.search(
            r"(, loss =|, lr =|Test loss:|\w+ net output #\d+: \w+ =) (\S+)", line
        ):
            numbers[iteration, value[1]] = float(value[2])
    return numbers


def solved(solver):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        solver.solve()
    return logged(out.getvalue().splitlines())


def assert_same_numbers(ours, theirs):
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose(list(ours.values()), [theirs[key] for key in ours], rtol=2e-4)


def script_follows_solver(settings="", net=NET, display=2):
    """From one snapshot: the same losses, rates and tests, and the same weights in the end."""
    run(f"train -solver {write_solver('max_iter: 2 snapshot_prefix: ' + repr('start'), net)}")
    start, settings = "start_iter_2.caffemodel", f"{settings} max_iter: 9 display: {display}"
    theirs = logged(run(f"train -solver {write_solver(settings, net)} -weights {start}"))
    run("convert solver.prototxt end.py -weights run_iter_9.caffemodel")
    ours = solved(script(settings, net, start)["make_solver"]())
    assert_same_numbers(ours, theirs)
    ends = [torch.load(name, weights_only=True) for name in ("run_iter_9.pt", "end.pt")]
    assert_close(*({k: v for k, v in end.items() if "tracked" not in k} for end in ends), 1e-4)
    return Path("train.py").read_text()


@pytest.mark.parametrize(
    "settings",
    [
        'momentum: 0.9 lr_policy: "step" gamma: 0.5 stepsize: 3',
        'type: "Nesterov" momentum: 0.9 lr_policy: "multistep" gamma: 0.3 stepvalue: [0, 3, 3, 2, 7]',
        'type: "AdaGrad" lr_policy: "exp" gamma: 0.9 regularization_type: "L1"',
        'type: "RMSProp" rms_decay: 0.9 lr_policy: "inv" gamma: 0.1 power: 0.75 iter_size: 2',
        'type: "AdaDelta" momentum: 0.9 delta: 1e-3 lr_policy: "poly" power: 2 average_loss: 3',
        'type: "Adam" momentum: 0.8 momentum2: 0.9 lr_policy: "sigmoid" gamma: -0.5 stepsize: 4',
        "clip_gradients: 0.5 iter_size: 3 test_initialization: false",
    ],
)
def test_rules_and_policies(settings):
    assert script_follows_solver(f"{settings} {TESTS}").count("self.convolution_a(") == 1
    assert_tidy("train.py")


@pytest.mark.parametrize("force", ["", "force_backward: true"])
def test_multipliers_loss_weights_and_blocked_gradients(force):
    net = (
        f"{force}\n{data(STEADY)}"
        + linear(
            "data -> a", 4, 'param { lr_mult: 0 } param { name: "b" lr_mult: 3 decay_mult: 2 }'
        )
        + linear("a -> score", 4, 'param { decay_mult: 0.5 } param { name: "b" }')
        + linear("a -> side", 4, "propagate_down: false")
        + linear("a -> unscored", 1)
        + layer("Silence", "unscored ->")
        + layer("TanH", "side -> penalty", "loss_weight: -0.02")
        + layer("Reshape", "label -> column", f"reshape_param {{ {dims((-1, 1))} }}")
        + layer("HingeLoss", "side column ->", "loss_weight: 0.3")
        + LOSS
        + layer("EuclideanLoss", "side score ->", "loss_weight: 0.1")
    )
    script_follows_solver(f"clip_gradients: 2 momentum: 0.5 {TESTS}", net)


def test_nets_that_differ_by_phase_and_stage():
    def norm(phase, stored):
        options = f"include {{ phase: {phase} }} batch_norm_param {{ use_global_stats: {stored} }}"
        return layer("BatchNorm", "a -> a", options, "norm")

    net = (
        data(STEADY)
        + conv("data -> a", 2, "kernel_size: 3 bias_term: false")
        + norm("TRAIN", "false moving_average_fraction: 0.7")
        + norm("TEST", "true")
        + chain("a", "scale")
        + layer("TanH", "a -> a", 'include { stage: "squashed" }')
        + layer("BatchNorm", "a -> b", "batch_norm_param { use_global_stats: true eps: 4 }")
        + linear("b -> score", 4)
        + LOSS
    )
    stages = 'test_iter: [1, 2] test_interval: 3 test_state { } test_state { stage: "squashed" }'
    script_follows_solver(stages, net)


@needs_corpus
@pytest.mark.parametrize(
    ("solver", "net", "channels"),
    [
        ("siamese_mnist_siamese_solver", "siamese_mnist_siamese_train_test", 2),
        ("mnist_autoencoder_solver", "mnist_autoencoder", 1),
    ],
)
def test_public_solver(solver, net, channels):
    files = (SHARED / f"corpus/BVLC-caffe/{name}.prototxt" for name in (solver, net))
    _, net = prepare(*files, (channels, 28, 28), 2)
    write_model("start.caffemodel", loaded(net, phase=TRAIN, seed=1), lambda x: x.numpy(force=True))
    theirs = logged(run("train -solver solver.prototxt -weights start.caffemodel"))
    run("convert solver.prototxt train.py -weights start.caffemodel")
    assert_same_numbers(solved(defined_in_a_copy()["make_solver"]()), theirs)


def image_list(options=""):
    for i in range(5):
        cv2.imwrite(
            f"image {i}.png", np.random.RandomState(i).randint(256, size=(7, 9, 3)).astype("u1")
        )
    Path("list").write_text("".join(f"image {i}.png {i}\r\n" for i in range(5)), "utf-8-sig")
    options = f'image_data_param {{ source: "list" batch_size: 5 {options} }}'
    return layer("ImageData", "-> data label", options)


def hdf5_list(options=""):
    for i in range(2):
        with h5py.File(f"{i}.h5", "w") as file:
            file["data"], file["label"] = np.random.RandomState(i).rand(4, 3), np.arange(4) + 4 * i
    Path("list").write_text("0.h5\n1.h5\n")
    return layer(
        "HDF5Data", "-> data label", f'hdf5_data_param {{ source: "list" batch_size: 3 {options} }}'
    )


def database(transform="", **form):
    make_database("own", 7, **form)
    return data(transform, source="own").replace("LMDB", form.get("backend", "LMDB"))


@pytest.mark.parametrize(
    "source",
    [
        lambda: database("mean_value: [1, 2, 3] scale: 0.5", form="float"),
        lambda: database("force_gray: true mean_value: 9", form="png"),
        lambda: database('mean_file: "own.binaryproto" crop_size: 5', backend="LEVELDB"),
        lambda: data(tops="data") + data(batch=2, tops="more label"),
        lambda: image_list("new_height: 4 new_width: 6"),
        lambda: image_list("is_color: false"),
        hdf5_list,
        lambda: layer(
            "DummyData", "-> a b", f"dummy_data_param {{ {dims((2,))} data_filler {{ value: 3 }} }}"
        ),
    ],
)
def test_batches_are_the_nets(source):
    text = source()
    write_solver(TESTS, text)
    net = loaded("net.prototxt")
    names = [top for each in net.sequence for top in each.param.top]
    expected = [{name: top.clone() for name, top in net().items()} for _ in range(5)]
    defined = script(TESTS, text)
    for tops, batch in zip(expected[1:], defined["test_batches"](1), strict=False):
        assert_close(dict(zip(names, batch, strict=True)), tops, 1e-6)


def test_shuffling_gives_each_epoch_its_own_order():
    batches = script(net=image_list("shuffle: true"))["train_batches"](0)
    epochs = [tuple(next(batches)[1].tolist()) for _ in range(6)]
    assert {tuple(sorted(epoch)) for epoch in epochs} == {(0, 1, 2, 3, 4)}
    assert len(set(epochs)) > 1


def test_crops_and_mirrors_take_every_value():
    make_database("own", 1, (1, 3, 3))
    net = data("crop_size: 2 mirror: true", 200, "own")
    images, _ = next(script("random_seed: -1", net)["train_batches"](0))
    assert "crop=2, random_crop=True, mirror=True" in Path("train.py").read_text()
    assert len(images.unique(dim=0)) == 8


HEAD = linear("data -> score", 8) + LOSS
CROPPED = "transform_param { crop_size: 5 mirror: true mean_value: [90, 99, 120] scale: 0.01 }"


@pytest.mark.parametrize(
    "source",
    [
        lambda: data(AUGMENTED).replace("batch_size", "shuffle: true batch_size"),
        lambda: image_list("shuffle: true rand_skip: 4").replace("image_data", f"{CROPPED} image_data"),
        lambda: hdf5_list("shuffle: true").replace("hdf5_data", "include { phase: TRAIN } hdf5_data") + hdf5_list().replace("hdf5_data", "include { phase: TEST } hdf5_data"),
    ],
)  # fmt: skip
def test_seeded_crops_mirrors_and_shuffles_are_the_solvers(source):
    script_follows_solver(TESTS, source() + HEAD, display=1)
    assert_tidy("train.py")
    assert "caffe_compat" not in Path("train.py").read_text()


@pytest.mark.parametrize("source", [lambda: image_list("shuffle: true"), lambda: hdf5_list("shuffle: true"), hdf5_list])  # fmt: skip
def test_batches_can_start_anywhere(source):
    batches = script("random_seed: -1", source())["train_batches"]
    for start, batch in zip(range(9), batches(0), strict=False):
        assert all(map(torch.equal, next(batches(start)), batch))


@pytest.mark.parametrize("shape", [{"shape": {"dim": [1, 2, 130, 1]}}, {"num": 1, "channels": 2, "height": 130, "width": 1}])  # fmt: skip
@pytest.mark.parametrize("field", ["data", "double_data"])
def test_a_mean_is_read_without_protobuf(shape, field):
    Path("mean").write_bytes(BlobProto(**shape, **{field: range(260)}).SerializeToString())
    assert np.array_equal(read_mean("mean"), np.arange(260).reshape(2, 130, 1))


@given(st.binary(max_size=300), st.integers(-(2**31), 2**31 - 1))
def test_a_datum_is_read_without_protobuf(pixels, label):
    assert parse_message(Datum(data=pixels, label=label).SerializeToString()) == {
        4: pixels,
        5: label,
    }


@pytest.mark.parametrize(
    "filler",
    [
        "value: 0.3",
        'type: "uniform" min: -2 max: 0.1',
        'type: "gaussian" mean: 1 std: 0.2',
        'type: "gaussian" sparse: 30',
        'type: "positive_unitball"',
        'type: "xavier"',
        'type: "msra" variance_norm: FAN_OUT',
        'type: "xavier" variance_norm: AVERAGE',
        'type: "bilinear"',
    ],
)
def test_fillers_have_caffes_distributions(filler):
    options = f"convolution_param {{ num_output: 90 kernel_size: 6 weight_filler {{ {filler} }} }}"
    net = inputs(x=(1, 60, 6, 6)) + layer("Convolution", "x -> y", options, "conv")
    ours = script(net=net)["make_solver"]().net.conv.weight.detach()
    theirs = to_torch("net.prototxt", phase=TRAIN, seed=1).layers["conv"].weight.detach()
    shares = torch.linspace(0.05, 0.95, 10)
    assert_close(ours.quantile(shares), theirs.quantile(shares), 0.04)
    assert not Path("train.pt").exists()


def test_resuming_equals_never_stopping():
    defined = script(f'type: "Adam" momentum: 0.9 snapshot: 5 average_loss: 4 {TESTS}', SMALL_NET)
    unbroken, end = solved(defined["make_solver"]()), torch.load("run_iter_10.pt")
    resumed = defined["make_solver"]()
    resumed.restore("run_iter_5.state.pt")
    assert solved(resumed).items() < unbroken.items()
    assert_close(torch.load("run_iter_10.pt"), end, 0)


def test_a_snapshot_from_a_script_of_0_2_0_resumes():
    """The losses are those of the run that wrote it."""
    solver = script(f'type: "Adam" momentum: 0.9 snapshot: 5 {TESTS}')["make_solver"]()
    solver.restore(str(REPOSITORY / "tests/formats/1/script/run_iter_5.pt"))
    log = solved(solver)
    assert_close([log[8, "Test loss:"], log[9, ", loss ="]], [1.05351, 1.43916], 1e-4)


@pytest.mark.parametrize("name", ["db/data.mdb", "db.binaryproto"])
def test_a_script_names_a_missing_file(name):
    batches = script()["train_batches"]
    Path(name).unlink()
    with pytest.raises(SystemExit, match=f"{name}: No such file"):
        next(batches(0))


def test_it_trains_without_this_package_and_ctrl_c_saves():
    write_solver("max_iter: 1000000 display: 40 snapshot_after_train: false")
    run("convert solver.prototxt train.py")
    code = "import sys, runpy; sys.modules['caffe_compat'] = sys.modules['google.protobuf'] = None; runpy.run_path('train.py', run_name='__main__')"
    command = [sys.executable, "-I", "-c", code, "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        log = logged(process.stdout.readline() for _ in range(16))
        process.send_signal(signal.SIGINT)
        assert "stopped early" in process.stdout.read()
    assert log[120, ", loss ="] < 0.7 * log[0, ", loss ="]
    assert len(list(Path().glob("run_iter_*.pt"))) == 2


def test_inputs_take_any_iterable_of_batches():
    solver = script(net=inputs(x=(2, 3), label=(2,)) + linear("x -> score", 2) + LOSS)[
        "make_solver"
    ]()
    with pytest.raises(SystemExit, match=r"gives x \(2 x 3\), label \(2\)"):
        solver.solve()
    solver.train.batches = lambda start: [(torch.eye(3), torch.tensor([0, 1, 1]))]
    log = solved(solver)
    assert log[9, ", loss ="] < log[0, ", loss ="]


def test_a_shipped_solver_converts_before_its_data_is_made():
    copy_shipped_files(Path())
    run("convert solvers/lenet/mnist.prototxt train.py")
    assert runpy.run_path("train.py")["Net"]()(torch.zeros(3, 1, 28, 28)).shape == (3, 10)


def test_a_flag_gives_the_shape_of_absent_data_and_another_the_stage():
    squash = layer("TanH", "score -> score", 'include { stage: "squashed" }')
    write_solver(TESTS, data(source="absent") + linear("data -> score", 4) + squash + LOSS)
    run("convert solver.prototxt train.py --input-shape 2,3,5 -stage squashed")
    net = runpy.run_path("train.py")["Net"]()
    assert [str(each) for each in net.children()] == [
        "Linear(in_features=30, out_features=4, bias=True)",
        "Tanh()",
    ]


PERMISSIVE = 'param { name: "w" share_mode: PERMISSIVE }'


@pytest.mark.parametrize(
    ("settings", "net", "cause"),
    [
        ("snapshot_diff: true", NET, r"solver.prototxt:\d+: .*no diffs"),
        ('lr_policy: "cosine"', NET, "no lr_policy"),
        (
            "",
            data(source="absent") + linear("data -> score", 4),
            r'net.prototxt:1: .*"absent" was not found, and the sizes .*--input-shape',
        ),
        (
            "",
            inputs(x=(2, 3)) + linear("x -> a", 2, PERMISSIVE) + linear("a -> b", 3, PERMISSIVE),
            "net.prototxt:3: .*of one shape",
        ),
    ],
)
def test_refusal(settings, net, cause):
    with pytest.raises(CaffeError, match=cause):
        script(settings, net)
    assert not Path("train.py").exists()


FEEDER = """
import caffe

class Feeder(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(4, 7)
        top[1].reshape(4)
"""


@pytest.mark.parametrize("module", ["batch_feeder", "absent_feeder"])
def test_you_supply_the_batches_of_a_python_data_layer(module, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("batch_feeder.py").write_text(FEEDER)
    source = layer("Python", "-> x label", f'python_param {{ module: "{module}" layer: "Feeder" }}')
    solver = write_solver(
        "max_iter: 3 snapshot_after_train: false", source + linear("x -> score", 3) + LOSS
    )
    shapes = {}
    if module == "absent_feeder":
        with pytest.raises(CaffeError, match=r"cannot import .* --input-shape TOP=N,C,H,W"):
            convert(solver, "train.py")
        shapes = {"x": (4, 7), "label": (4,)}
    convert(solver, "train.py", input_shapes=shapes)
    text = Path("train.py").read_text()
    with pytest.raises(SystemExit, match=r"gives x \(4 x 7\), label \(4\)"):
        runpy.run_path("train.py")["train_batches"](0)
    mine = "return [(torch.ones(4, 7), torch.zeros(4))]"
    Path("train.py").write_text(re.sub(r"return your_batches\(.*", mine, text))
    loop = runpy.run_path("train.py")["make_solver"]()
    before = loop.net(torch.ones(1, 7))
    loop.solve()
    assert (loop.net(torch.ones(1, 7)) > before).tolist() == [[True, False, False]]
