import json
import re
import signal
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

import pytest
import torch

from caffe_compat import CaffeError
from caffe_compat.papers import experiments as listing
from caffe_compat.papers.experiments import Experiment, LoggedWindow, Point
from caffe_compat.papers.pretrained import write_pretrained
from caffe_compat.papers.record import Record
from caffe_compat.proto.binary import blob_to_array
from caffe_compat.proto.definitions import read_caffemodel
from caffe_compat.solver.solver import Solver

from ..nets import SMALL_NET, refusal, run, write_solver
from ..solver.test_snapshots import signal_on_call

SETTINGS = "max_iter: 24 test_iter: 4 test_interval: 2 snapshot: 4"


@pytest.fixture
def small(monkeypatch):
    """Two experiments on a small net, the second a leap-out from the first."""
    Path("wide.prototxt").write_text(SMALL_NET.replace("num_output: 5", "num_output: 7"))
    write_solver(f'{SETTINGS} net: "wide.prototxt"', path="wide_solver.prototxt")
    first = Experiment(
        "first", "", write_solver(SETTINGS), "digits", published=50, points=(Point("early", 4, 40),)
    )
    second = Experiment(
        "second",
        "",
        "wide_solver.prototxt",
        "digits",
        after="first",
        at=9,
        widen={"convolution_a": 7},
    )
    monkeypatch.setitem(listing.experiments(), "first", first)
    monkeypatch.setitem(listing.experiments(), "second", second)


def curve(name, seed=6, out="runs"):
    return json.loads(Path(out, name, f"seed-{seed}", "record.json").read_text())["tests"]


def test_list(capsys):
    run("reproduce --list")
    listed = capsys.readouterr().out
    assert re.search(r"simplenet-cifar10 +94.25", listed)
    assert re.search(r"ournet-adam +54 \(epoch 5\), 72 \(epoch 10\)", listed)
    assert 'did you mean "simplenet-mnist"' in refusal("reproduce simplenet-minst")


def test_a_leap_out_runs_its_parent_as_far_as_needed_and_keeps_few_snapshots(small):
    run("reproduce second")
    assert list(curve("first")) == [str(i) for i in range(0, 11, 2)]
    run("reproduce first")
    assert list(curve("first")) == [str(i) for i in range(0, 25, 2)]
    assert list(curve("second")) == [str(i) for i in range(10, 25, 2)]
    kept = sorted(f"{path.parts[1]} {path.stem}" for path in Path("runs").rglob("*.caffemodel"))
    assert kept == ["first run_iter_24", "first run_iter_9", "second run_iter_24"]
    assert Path("runs/curves.png").read_bytes().startswith(b"\x89PNG")
    assert not any("Iteration" in line for line in run("reproduce first second"))


def test_the_table_gives_best_and_recent_scores_with_their_spread(small, capsys):
    run("reproduce first --seeds 2")
    table, curves = (
        capsys.readouterr().out,
        torch.tensor([list(curve("first", seed).values()) for seed in (6, 7)]),
    )
    for row, scores in (
        ("best test +50", curves.amax(1)),
        ("mean of last 10", curves[:, -10:].mean(1)),
        ("early +40", curves[:, 2]),
    ):
        assert re.search(rf"{row} +{scores.mean():.2f} ± {scores.std():.2f}", table), table


@pytest.mark.parametrize("call", [7, 16])
def test_an_interrupted_run_carries_on_to_the_same_curve(small, monkeypatch, call):
    run("reproduce second --out unbroken")
    signal_on_call(monkeypatch, Solver, "iterate", call, signal.SIGINT)
    run("reproduce second", status=130)
    log = run("reproduce second")
    assert sum(", lr = " in line for line in log) == 10 + 15 - call
    assert all(curve(name) == curve(name, out="unbroken") for name in ("first", "second"))


def test_a_paused_run_carries_on_to_the_same_curve(small, capsys):
    run("reproduce first --out unbroken --until 24")
    assert "Paused" not in capsys.readouterr().out
    run("reproduce first --until 5")
    assert max(map(int, curve("first"))) == 6
    assert "Paused" in capsys.readouterr().out
    assert not any("Iteration" in line for line in run("reproduce first --until 6"))
    assert sum(", lr = " in line for line in run("reproduce first")) == 24 - 6
    assert curve("first") == curve("first", out="unbroken")


def test_the_authors_windows_stand_beside_ours(small, monkeypatch, capsys):
    windows = LoggedWindow(4, 12, 41.5, 1.25, 0.5), LoggedWindow(20, 28, 61.5, 1, 0.25)
    subject = replace(listing.experiment("first"), windows=windows)
    monkeypatch.setitem(listing.experiments(), "first", subject)
    log = "\n".join(run("reproduce first --until 8") + run("reproduce first"))
    table = capsys.readouterr().out.partition("Paused")[2]
    accuracy = fmean(curve("first")[str(i)] for i in (6, 8, 10, 12))
    loss = geometric_mean(map(float, re.findall(r"iters\), loss = (\S+)", log)[5:13]))
    assert re.search(rf"4 to 12 +test accuracy +41.50 +{accuracy:.2f} ± ", table), table
    assert re.search(rf"train loss +0.500 +{loss:#.3g} ± ", table), table
    assert re.search("20 to 28 +test accuracy +61.50 +not reached", table)


def test_runs_of_other_settings_are_not_mixed(small):
    run("reproduce first --scale 0.5")
    assert max(map(int, curve("first"))) == 12
    assert "holds a run with another net, solver or precision" in refusal("reproduce first")


def test_a_record_of_format_1_still_opens():
    folder = Path(__file__).parents[1] / "formats/1"
    record = Record(
        json.loads((folder / "record.json").read_text())["fingerprint"], "", ""
    ).or_earlier(folder)
    assert (record.finished, record.best, record.tests[1000]) == (True, 94.29, 66.49)


def test_the_quickstart_passes_95():
    run("reproduce simplenet-digits")
    assert curve("simplenet-digits", 1705)["1000"] > 95


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
def test_pretrained_weights_from_a_file(name):
    weights = pytest.importorskip("torchvision.models").resnet18().state_dict()
    (torch.save if name.endswith(".pth") else pytest.importorskip("safetensors.torch").save_file)(
        weights, name
    )
    write_pretrained("resnet18", name, Path("out.caffemodel"))
    (layer,) = (
        each
        for each in read_caffemodel("out.caffemodel").param.layer
        if each.name == "layer4.1.conv2"
    )
    assert (blob_to_array(layer.blobs[0], "") == weights["layer4.1.conv2.weight"].numpy()).all()
    Path(name).write_text("<html>")
    with pytest.raises(CaffeError, match=f"cannot take resnet18's weights from {name}"):
        write_pretrained("resnet18", name, Path("out.caffemodel"))
