"""Nets past a limit, or too large for memory, are refused before anything is allocated."""

import sys
from pathlib import Path

import pytest
import torch

import caffe_compat as caffe
from caffe_compat.graph import memory, wiring
from caffe_compat.layers.base import Layer
from caffe_compat.load import load_net

from ..nets import chain, conv, data, inputs, layer, linear, refusal, run, write_solver

MB = 10**6


@pytest.fixture
def room(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    return lambda size: monkeypatch.setattr(memory, "machine_memory", lambda: size)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (inputs(x=(1, 2**31)), "a blob holds from 1 to 2,147,483,647 values"),
        (inputs(x=(1, 2**16)) + linear("x -> y", 2**16), "a blob of 65536 x 65536"),
        (inputs(x=(1,)) + layer("ReLU", "x -> x") * 20, "net.prototxt:21: .* at most 20 layers"),
        (
            inputs(x=(1, 2**15)) + linear("x -> y", 2**15),
            r":2: .* at least 4.3 GB .* 32768 x 32768",
        ),
        (
            inputs(x=(2**8, 1, 2**9, 2**9)) + conv("x -> y", 16),
            ':1: .* "y", 256 x 16 .* smaller batch',
        ),
    ],
)
def test_every_interface_refuses(text, cause, room, monkeypatch):
    room(1000 * MB)
    monkeypatch.setattr(wiring, "MAX_LAYERS", 20)
    monkeypatch.setattr(Layer, "initialize", None)
    write_solver(net=text)
    for load in caffe.to_torch, lambda path: caffe.Net(path, caffe.TEST):
        with pytest.raises(caffe.CaffeError, match=cause):
            load("net.prototxt")
    with pytest.raises(caffe.CaffeError, match=cause.replace("4.3", "12.9")):
        caffe.get_solver("solver.prototxt")
    assert refusal("train -solver solver.prototxt").startswith("net.prototxt:")
    assert refusal("time -model net.prototxt").startswith("net.prototxt:")


def test_training_counts_history_and_what_backward_keeps(room):
    deep = "".join(conv(f"x{i} -> x{i + 1}", 3) + chain(f"x{i + 1}", "relu") for i in range(20))
    write_solver(
        "max_iter: 1", data(tops="x0 label") + deep + layer("EuclideanLoss", "x20 x0 -> loss")
    )
    top = 6 * 3 * 8 * 9 * 4
    room(10 * top)
    caffe.to_torch("net.prototxt")
    assert "batch_size: 6" in refusal("train -solver solver.prototxt")

    write_solver("max_iter: 1", inputs(x=(1, 500)) + linear("x -> y", 500, "loss_weight: 1"))
    room(3.5 * MB)
    run("train -solver solver.prototxt")
    assert "at least 4.01 MB" in refusal("train -solver solver.prototxt --set type=Adam")


def test_kept_tops_all_count(room):
    Path("net.prototxt").write_text(
        inputs(x0=(250, 1000)) + "".join(layer("TanH", f"x{i} -> x{i + 1}") for i in range(9))
    )
    room(5 * MB)
    caffe.to_torch("net.prototxt")
    with pytest.raises(caffe.CaffeError, match="at least 11 MB"):
        load_net("net.prototxt", [], caffe.TEST, keeps_tops=True)


def test_a_containers_limit_counts(monkeypatch):
    whole = memory.machine_memory()
    Path("unlimited").write_text("max\n")
    Path("limit").write_text("4096\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", ["absent", "unlimited", "limit"])
    assert 4096 <= memory.machine_memory() < whole


@pytest.mark.parametrize(
    "body",
    [
        lambda n: "".join(linear(f"x{i} -> x{i + 1}", 2, name="same") for i in range(n)),
        lambda n: "".join(layer("TanH", f"x0 -> y{i}") for i in range(n)),
        lambda n: layer("ReLU", "x0 -> x0") * n,
    ],
    ids=["one name", "fan-out", "in place"],
)
def test_work_grows_in_proportion(body):
    def calls(count):
        Path("net.prototxt").write_text(inputs(x0=(1, 2)) + body(count))
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            caffe.to_torch("net.prototxt", phase=caffe.TRAIN)(torch.ones(1, 2))
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(300) < 10 * calls(30)
