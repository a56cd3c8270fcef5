"""`check`: all findings at once, its warnings, and no false alarms."""

import contextlib
import io
import shutil
from collections import namedtuple
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from caffe_compat import TEST, Net
from caffe_compat.cli import main
from caffe_compat.proto.binary import write_mean
from caffe_compat.shipped_files import copy_shipped_files

from ..nets import (
    SHARED,
    chain,
    conv,
    data,
    inputs,
    layer,
    linear,
    make_database,
    needs_corpus,
    pool,
    run,
    write_solver,
)

Found = namedtuple("Found", "errors warnings notes")
LOSS = layer("SoftmaxWithLoss", "y label -> loss")
HEAD = linear("data -> y", 4) + LOSS
UNFILLED = layer("InnerProduct", "data -> y", "inner_product_param { num_output: 4 }", "fc")
TESTED = "test_iter: 4 test_interval: 5"


def check(arguments="net.prototxt", net=None):
    if net:
        Path("net.prototxt").write_text(net)
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        status = main(["check", *arguments.split()])
    lines = [line.partition(": ") for line in out.getvalue().splitlines()]
    found = Found(*([x for kind, _, x in lines if kind == k] for k in ("error", "warning", "note")))
    assert status == bool(found.errors)
    return found


def lines_of(findings):
    return [text.partition(": ")[0] for text in findings]


def phases(train="", test="", batches=(6, 4)):
    return "".join(
        data(transform, batch, extra=f"include {{ phase: {phase} }}")
        for phase, transform, batch in zip(("TRAIN", "TEST"), (train, test), batches, strict=True)
    )


def test_independent_faults_come_at_once_without_cascades_or_repeats():
    net = (
        phases(*["crop_size: 8 mean_value: [1, 2, 3]"] * 2)
        + conv("data -> a", 4)
        + conv("data -> b", 5)
        + layer("Relu", "b -> b")  # 5
        + layer("Eltwise", "a b -> c")  # 6
        + pool("c -> d")
        + conv("a -> e", 4, "kernel_size: 9")  # 8
        + linear("dd -> f", 4)  # 9
        + linear("dd -> g", 4)
        + linear("f -> y", 4).replace("xavier", "xaver")  # 11
        + LOSS
    )
    write_solver(f'type: "adam" iter_size: 0\nlr_policy: "stop" {TESTED}', net)
    shutil.rmtree("db")
    places = lines_of(check("solver.prototxt").errors)
    assert places[:5] == [f"net.prototxt:{line}" for line in (5, 6, 8, 9, 11)]
    assert places[5:] == [f"solver.prototxt:{line}" for line in (8, 8, 9)]


def test_a_fault_in_the_tests_does_not_hide_those_of_the_net():
    write_solver("test_iter: 1", data() + linear("dta -> y", 4) + LOSS)
    assert lines_of(check("solver.prototxt").errors) == ["net.prototxt:2", "solver.prototxt:9"]


def test_a_net_is_checked_in_both_phases():
    accuracy = layer("Accuracy", "yy label -> accuracy", "include { phase: TEST }")
    assert lines_of(check(net=phases() + HEAD + accuracy).errors) == ["net.prototxt:5"]


def test_a_misspelt_bottom_in_place_is_one_fault():
    (error,) = check(net=inputs(data=(1, 2)) + layer("ReLU", "dta -> data")).errors
    assert 'did you mean "data"' in error


def test_a_name_that_an_inserted_split_takes():
    net = inputs(x=(1,)) + layer("TanH", "x -> x_input_0_split_1") + layer("TanH", "x -> y")
    (error,) = check(net=net).errors
    assert 'top "x_input_0_split_1" is already produced' in error


def test_a_name_cannot_forge_a_finding():
    (error,) = check(net=inputs(x=(1,)) + layer("TanH", r"a\nerror:\033[2J -> y")).errors
    assert r'"a\nerror:\x1b[2J"' in error


def test_a_python_layer_that_fails():
    Path("wants_data.py").write_text(
        "import caffe\nclass L(caffe.Layer):\n  def setup(self, bottom, top): open('absent')"
    )
    options = 'python_param { module: "wants_data" layer: "L" }'
    net = layer("Python", "-> data label", options) + HEAD + layer("Python", "y -> z", options)
    (error,), _, (note,) = check("net.prototxt --run-python", net)
    assert error.startswith('net.prototxt:4: layer "python_z": its code raised FileNotFoundError')
    assert "taken to be 1 x 3 x 224 x 224" in note


def test_faults_are_capped():
    errors = check(net=inputs(x=(1, 2)) + "".join(linear(f"m{i} -> y{i}", 1) for i in range(99)))[0]
    assert len(errors) == 51


# fmt: off
WARNINGS = {
    "zero weights": ("", data() + UNFILLED + LOSS, "net.prototxt:2", "constant zero"),
    "test_iter": ("test_iter: 5 test_interval: 5", phases() + HEAD, "solver.prototxt:9", "20 of the 23 test records"),
    "steps": ('lr_policy: "multistep" gamma: 0.1 stepvalue: 8\nstepvalue: 4', data() + HEAD, "solver.prototxt:9", "4 is out of order, after 8"),
    "idle steps": ("stepvalue: 8", data() + HEAD, "solver.prototxt:9", "ignores stepvalue"),
    "no gamma": ('lr_policy: "step" stepsize: 5', data() + HEAD, "solver.prototxt:8", "will drop to 0"),
    "mirror": (TESTED, data("mirror: true") + HEAD, "net.prototxt:1", "mirrors test images"),
    "scale": (TESTED, phases("scale: 0.02", "scale: 0.01", (6, 6)) + HEAD, "net.prototxt:2", "0.01 in TEST, but 0.02 in TRAIN"),
    "mean": (TESTED, phases('mean_file: "db.binaryproto"', "", (6, 6)) + HEAD, "net.prototxt:2", "no mean in TEST"),
    "mean values": (TESTED, phases("mean_value: [1, 2, 3]", "mean_value: [3, 2, 1]", (6, 6)) + HEAD, "net.prototxt:2", "3, 2, 1 in TEST"),
    "in place": ("", data() + linear("data -> y", 4) + layer("Sigmoid", "y -> y") + chain("y", "drop") + LOSS, "net.prototxt:4", 'what "sigmoid_y" needs'),
    "stray block": ("", data() + linear("data -> y", 4, "pooling_param { pad: 1 }") + LOSS, "net.prototxt:2", "ignores pooling_param"),
    "softmax twice": ("", data() + linear("data -> a", 4) + layer("Softmax", "a -> y") + LOSS, "net.prototxt:4", "takes a softmax"),
    "dead end": ("", data() + linear("data -> y", 4) + layer("ReLU", "y -> z") + LOSS, "net.prototxt:3", 'no layer reads its top "z"'),
    "namesakes": ("", data() + (linear("data -> a", 4) + linear("a -> y", 4)).replace("innerproduct_y", "innerproduct_a") + LOSS, "net.prototxt:3", "has this name too"),
    "no loss": ("", data() + linear("data -> y", 4), "net.prototxt:2", "has no loss"),
}
# fmt: on


@pytest.mark.parametrize("name", WARNINGS)
def test_check_and_train_give_a_warning_once(name):
    settings, net, place, cause = WARNINGS[name]
    write_solver(settings, net)
    errors, (warning,), _ = check("solver.prototxt")
    assert not errors
    assert warning.startswith(f"{place}: ")
    assert cause in warning
    assert run("train -solver solver.prototxt --set max_iter=1").count(warning) == 1


@pytest.mark.parametrize(
    "net",
    [
        inputs(data=(1, 3)) + UNFILLED,
        inputs(data=(1, 3)) + UNFILLED + layer("Softmax", "y -> p", "include { phase: TEST }"),
        data() + UNFILLED.replace("inner_", "param { lr_mult: 0 } inner_") + LOSS,
        data("mirror: true") + HEAD,
        data() + HEAD + layer("Softmax", "y -> p"),
        phases("mean_value: 5", "mean_value: [5, 5, 5]") + HEAD,
        data(extra="include { phase: TEST }") + HEAD,
    ],
)
def test_no_false_alarm(net):
    assert check(net=net)[:2] == ([], [])


def test_mean_files_are_compared_by_their_centres():
    mean = np.arange(48, dtype=np.float32).reshape(3, 4, 4)
    write_mean("padded", np.pad(mean, [(0, 0), (2, 2), (2, 2)]))
    net = phases('mean_file: "padded" crop_size: 4', 'mean_file: "mean"') + HEAD
    for shift in 0, 1:
        write_mean("mean", mean + shift)
        assert len(check(net=net).warnings) == shift


def test_test_iter_for_lists_and_hdf5():
    cv2.imwrite("a.png", np.zeros((2, 2, 3), np.uint8))
    Path("images.txt").write_text("a.png 0\n" * 9)
    with h5py.File("a.h5", "w") as file:
        file["data"], file["label"] = np.zeros((3, 2)), np.zeros(3)
    Path("files.txt").write_text("a.h5\n" * 3)
    for kind, options in (
        ("ImageData", 'image_data_param { source: "images.txt" batch_size: 2 }'),
        ("HDF5Data", 'hdf5_data_param { source: "files.txt" batch_size: 2 }'),
    ):
        write_solver(TESTED, layer(kind, "-> data label", options) + HEAD)
        (warning,) = check("solver.prototxt").warnings
        assert "8 of the 9" in warning
        assert warning.endswith("test_iter: 5")


def test_snapshots_that_will_not_fit(monkeypatch):
    write_solver("snapshot: 1", data() + HEAD)
    run("train -solver solver.prototxt")
    size = sum(file.stat().st_size for file in Path().glob("run_iter_*"))
    for free, flags, warnings in (size, "", 0), (size / 2, "", 1), (size / 2, "--keep 2", 0):
        usage = shutil.disk_usage(".")._replace(free=int(free))
        monkeypatch.setattr(shutil, "disk_usage", lambda _, usage=usage: usage)
        assert len(check(f"solver.prototxt {flags}").warnings) == warnings


def save(net, path="w.caffemodel", edit=lambda params: None):
    Path("source.prototxt").write_text(net)
    source = Net("source.prototxt", TEST)
    edit(source.params)
    source.save(path)


def test_weights_lists_every_misfit_and_what_is_left_unfilled():
    def net(width):
        return inputs(x=(1, 2)) + linear("x -> a", width) + linear("a -> b", 2)

    save(net(3))
    found = check("net.prototxt -weights w.caffemodel", net(4) + linear("b -> c", 1))
    assert lines_of(found.errors) == ["net.prototxt:2", "net.prototxt:3"]
    assert lines_of(found.warnings) == ["net.prototxt:4"]
    (error,) = check("net.prototxt -weights w.caffemodel", inputs(x=(1, 2)) + linear("x -> z", 1))[
        0
    ]
    assert "matches no layer" in error


def test_weights_are_not_judged_by_a_guessed_shape():
    def body(classes):
        return conv("data -> a", 2) + linear("a -> b", 3) + linear("b -> y", classes) + LOSS

    save(inputs(data=(1, 5, 7, 7), label=(1,)) + body(4))
    assert check("net.prototxt -weights w.caffemodel", data() + body(4))[:2] == ([], [])
    errors = check("net.prototxt -weights w.caffemodel", data() + body(5)).errors
    assert lines_of(errors) == ["net.prototxt:4"]


def test_train_and_test_weights_must_agree_unless_guessed():
    assert not check(net=phases("crop_size: 6") + HEAD).errors
    make_database()
    (error,) = check().errors
    assert "4 x 216, 4 in the test net, but 4 x 108, 4 in the train net" in error


def test_zero_weights_are_fine_if_weights_are_loaded():
    save(inputs(data=(1, 3, 8, 9)) + UNFILLED)
    write_solver('weights: "w.caffemodel"', data() + UNFILLED + LOSS)
    assert check("solver.prototxt") == ([], [], [])


@pytest.mark.parametrize(("variance", "factor", "count"), [(2, 0, 1), (2, 1, 0), (0, 0, 0)])
def test_statistics_with_a_zero_factor(variance, factor, count):
    """https://github.com/NVIDIA/caffe/issues/436"""

    def edit(params):
        for blob, value in zip(params["batchnorm_x"], (0, variance, factor), strict=True):
            blob.data[...] = value

    net = inputs(x=(1, 2)) + chain("x", "norm")
    save(net, edit=edit)
    warnings = check("net.prototxt -weights w.caffemodel", net).warnings
    logged = run("test -model net.prototxt -weights w.caffemodel -iterations 1")
    assert ["set that blob to 1" in x for x in warnings] == [True] * count
    assert [x for x in logged if "third blob" in x] == warnings


def test_many_warnings_of_one_kind_are_counted():
    warnings = check(net=inputs(x=(1,)) + layer("ReLU", "x -> x", "elu_param { alpha: 2 }") * 9)[1]
    assert len(warnings) == 5
    assert warnings[-1].endswith("(and 4 more of this kind)")


def test_the_shipped_solvers_are_clean():
    copy_shipped_files(Path())
    solvers = sorted(Path("solvers").rglob("*.prototxt"))
    assert solvers
    for solver in solvers:
        errors, warnings, _ = check(str(solver))
        assert [x for x in errors + warnings if "disk space" not in x] == [], solver


@needs_corpus
def test_caffes_own_training_nets_are_clean():
    nets = sorted((SHARED / "corpus/BVLC-caffe").glob("[bchls]*train*.prototxt"))
    assert len(nets) > 10
    for net in nets:
        assert check(str(net))[:2] == ([], []), net
