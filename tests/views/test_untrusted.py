"""A file that is only looked at runs no code."""

import json
import sys
from pathlib import Path

import pytest

from caffe_compat import TEST, Net
from caffe_compat.shipped_files import copy_shipped_files

from ..nets import conv, inputs, layer, linear, run, write_solver
from .test_check import HEAD, check

CODE = """
open("RAN", "w").close()
import caffe
class L(caffe.Layer):
    def reshape(self, bottom, top): top[0].reshape(2, 5)
"""
OPTIONS = 'python_param { module: "beside" layer: "L" }'
NET = (
    inputs(x=(2, 3))
    + linear("x -> a", 4)
    + layer("Python", "a -> b", OPTIONS)
    + linear("b -> c", 6)
    + linear("a -> d", 1)
)
UNKNOWN = 'net.prototxt:3: layer "python_b": its code is run only with --run-python, so these shapes are unknown: "b", "c"'


@pytest.fixture(autouse=True)
def module_beside(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("beside.py").write_text(CODE)
    write_solver(net=NET)
    yield
    sys.modules.pop("beside", None)


@pytest.mark.parametrize("file", ["net.prototxt", "solver.prototxt"])
@pytest.mark.parametrize("command", ["check {}", "summary {}", "draw {} net.svg"])
def test_a_view_imports_only_when_asked(command, file, capsys):
    said = "\n".join(run(command.format(file))) + capsys.readouterr().out
    assert UNKNOWN in said and not Path("RAN").exists()
    said = "\n".join(run(command.format(file) + " --run-python")) + capsys.readouterr().out
    assert "unknown" not in said and Path("RAN").exists()


def test_a_summary_counts_what_is_known(capsys):
    run("summary net.prototxt --json")
    summary = json.loads(capsys.readouterr().out)
    assert [row["parameters"] for row in summary["layers"]] == [0, 16, None, None, 5]
    assert [row["top_shapes"] for row in summary["layers"]][2:] == [None, None, [[2, 1]]]
    assert summary["totals"]["parameters"] == 21
    run("summary net.prototxt --csv")
    assert "python_b,Python,?,,,,,\n" in capsys.readouterr().out
    run("summary net.prototxt")
    assert "Not counted:   2 of them" in capsys.readouterr().out
    run("summary net.prototxt --run-python")
    assert "Parameters:    57\n" in capsys.readouterr().out


def test_a_given_shape_stands_in_for_a_python_data_layer(capsys):
    (note,) = check(net=layer("Python", "-> data label", OPTIONS) + HEAD).notes
    assert '"data", "label", "y", "loss"; --input-shape' in note
    run("summary net.prototxt --input-shape 2,5")
    assert "Parameters:    24\n" in capsys.readouterr().out and not Path("RAN").exists()


def test_faults_after_a_python_layer_are_still_found():
    errors = check(net=NET + conv("c -> e", 0) + linear("f -> g", 1)).errors
    assert len(errors) == 2 and "num_output" in errors[0] and 'bottom "f"' in errors[1]


def test_unknown_shapes_raise_no_false_alarm():
    copy_shipped_files(Path())
    text = (
        Path("prototxt/lenet/mnist.prototxt").read_text().replace('bottom: "data"', 'bottom: "p"')
    )
    start = text.rindex("layer", 0, text.index('"conv1"'))
    found = check(net=text[:start] + layer("Python", "data -> p", OPTIONS) + text[start:])
    assert not found.errors and not found.warnings


def test_weights_for_layers_of_unknown_shape_are_no_error():
    Path("other.prototxt").write_text(inputs(b=(2, 5)) + linear("b -> c", 6))
    Net("other.prototxt", TEST).save("w.caffemodel")
    assert not check("net.prototxt -weights w.caffemodel").errors


@pytest.mark.parametrize(
    "command",
    [
        "convert net.prototxt out.json",
        "convert net.prototxt out.yaml -stage a",
        "convert solver.prototxt out.yaml",
        "convert w.caffemodel out.prototxt",
        "convert w.caffemodel out.npz",
        "check net.prototxt -weights w.caffemodel",
    ],
)
def test_rewriting_a_file_imports_nothing(command):
    Net("net.prototxt", TEST).save("w.caffemodel")
    del sys.modules["beside"]
    Path("RAN").unlink()
    run(command)
    assert not Path("RAN").exists()
