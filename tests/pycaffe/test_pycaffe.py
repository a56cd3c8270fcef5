import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe_compat as caffe
from caffe_compat.pycaffe.mirror import Mirror

from .. import judge
from ..nets import SHARED, chain, conv, inputs, layer, linear, make_database, needs_corpus, pool
from ..solver.processes import Started

DEPLOY = (
    inputs(data=(2, 3, 8, 8))
    + conv("data -> conv", 4, name="conv")
    + chain("conv", "frozen scale relu")
    + pool("conv -> pool").replace("pooling_pool", "pool")
    + linear("pool -> fc", 5, name="fc")
    + layer("Softmax", "fc -> prob")
)
NUMBER = r"(?<![\w])-?\d+\.?\d*(?:e-?\d+)?"


def assert_printed_as_in_caffe(ours, script):
    for mine, theirs in zip(ours.splitlines(), judge.printed(script).splitlines(), strict=True):
        assert re.sub(NUMBER, "N", mine) == re.sub(NUMBER, "N", theirs)
        numbers = (np.array(re.findall(NUMBER, line), float) for line in (mine, theirs))
        np.testing.assert_allclose(*numbers, rtol=1e-4, atol=1e-6, err_msg=theirs)


def print_to_a_file():
    os.dup2(os.open("printed", os.O_WRONLY | os.O_CREAT), 1)


@pytest.mark.parametrize(
    "name", ["classification", "surgery", "net_spec", "python_layers", "python_habits"]
)
def test_a_script_prints_what_it_does_under_real_pycaffe(name):
    script = shutil.copy(Path(__file__).parent / f"scripts/{name}.py", "script.py")
    Path("deploy.prototxt").write_text(DEPLOY)
    make_database()
    ours = Started(f"python {script}", prepare=print_to_a_file)
    assert ours.status() == 0, ours.log[-2000:]
    assert_printed_as_in_caffe(Path("printed").read_text(), script)


def test_reading_data_costs_later_passes_nothing_unless_the_array_is_kept(monkeypatch):
    Path("deploy.prototxt").write_text(DEPLOY)
    net, pulled = caffe.Net("deploy.prototxt", caffe.TEST), []
    assert all(
        blob.data.size for blobs in (*net.params.values(), net.blobs.values()) for blob in blobs
    )
    net.forward()  # which moves the weights to their device
    assert all(blob.data.size for blob in net.blobs.values())
    kept, pull = net.blobs["pool"].data, Mirror._pull
    monkeypatch.setattr(Mirror, "_pull", lambda self: (pulled.append(self), pull(self)))
    net.forward()
    assert pulled == [net.blobs["pool"].values, net.blobs["prob"].values]
    assert kept.any()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda net: net.forward(end="pol"), 'no layer "pol"'),
        (lambda net: net.forward(image=np.zeros(1)), "give all of data or none"),
        (lambda net: net.forward(data=np.zeros((3, 3, 8, 8))), "batches of 2; reshape it for 3"),
        (lambda net: net.params["fc"][1].reshape(-9), "cannot have the shape"),
    ],
)
def test_misuse_is_named(call, cause):
    Path("deploy.prototxt").write_text(DEPLOY)
    with pytest.raises(caffe.CaffeError, match=cause):
        call(caffe.Net("deploy.prototxt", caffe.TEST))


@needs_corpus
def test_every_net_of_the_corpus_that_caffe_runs_gives_its_outputs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["check.py"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(SHARED / "corpus/check.py"), run_name="__main__")
    assert capsys.readouterr().out == "36 passed, 0 failed\n"
