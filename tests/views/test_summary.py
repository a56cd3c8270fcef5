import csv
import json
from pathlib import Path

import pytest
import torch
from rich.cells import cell_len
from torch.utils.flop_counter import FlopCounterMode

from ..nets import (
    SHARED,
    SMALL_NET,
    chain,
    conv,
    data,
    inputs,
    layer,
    linear,
    loaded,
    needs_corpus,
    refusal,
    run,
    write_solver,
)


@pytest.fixture
def printed(capsys):
    def printed(net, flags=""):
        if isinstance(net, str):
            Path("net.prototxt").write_text(net)
        run(f"summary {'net.prototxt' if isinstance(net, str) else net} {flags}")
        return capsys.readouterr().out

    return printed


@pytest.fixture
def summary(printed):
    return lambda net, flags="": json.loads(printed(net, f"{flags} --json"))


def test_the_table(printed):
    net = (
        'name: "tiny"'
        + inputs(data=(2, 3, 8, 8), label=(2,))
        + conv("data -> a", 4, name="conv")
        + chain("a", "norm")
        + linear("a -> b", 10, "param { lr_mult: 0 }", name="fc")
    )
    assert printed(net).splitlines() == [
        "layer        type          top             parameters  statistics  multiply-adds    memory",
        "-----------  ------------  --------------  ----------  ----------  -------------  --------",
        "input        Input         2x3x8x8 (data)                                           1.5 kB",
        "                           2 (label)",
        "conv         Convolution   2x4x8x8                112                     13,824    2.0 kB",
        "batchnorm_a  BatchNorm     2x4x8x8                              9",
        "fc           InnerProduct  2x10                 2,570                      5,120  80 bytes",
        "",
        "tiny, TRAIN: 4 layers",
        "Parameters:    2,682, of which 2,560 are frozen",
        "Statistics:    9",
        "Multiply-adds: 18,944 a batch, or 9,472 for each of 2",
        "Memory:        10.8 kB of weights, 3.7 kB of tops",
    ]


def test_shared_blobs_count_once_and_inserted_splits_not_at_all(summary):
    shared = 'param { name: "w" }'
    found = summary(inputs(x=(1, 5)) + linear("x -> a", 3, shared) + linear("x -> b", 3, shared))
    assert [(x["bottoms"], x["parameters"], x["shared"]) for x in found["layers"]] == [
        ([], 0, 0),
        (["x"], 18, 0),
        (["x"], 3, 15),
    ]
    assert (found["totals"]["parameters"], found["totals"]["multiply_adds"]) == (21, 30)


RECURRENT = "recurrent_param { num_output: 3 }"


@pytest.mark.parametrize(
    ("shapes", "body"),
    [
        ({"x": (2, 4, 9, 7)}, conv("x -> y", 6, "kernel_h: 3 kernel_w: 2 stride: 2 group: 2")),
        ({"x": (2, 3, 5, 5, 5), "z": (2, 3, 5, 5, 5)}, conv("x z -> y w", 2)),
        ({"x": (2, 4, 3, 3)}, layer("Deconvolution", "x -> y", "convolution_param { num_output: 6 kernel_size: 4 stride: 2 group: 2 }")),
        ({"x": (2, 3, 4, 5)}, linear("x -> y", 7, options="axis: 2 transpose: true")),
        ({"x": (4, 2, 5), "c": (4, 2), "s": (2, 6)}, layer("LSTM", "x c s -> y", RECURRENT)),
        ({"x": (4, 2, 5), "c": (4, 2)}, layer("RNN", "x c -> y", RECURRENT)),
    ],
)  # fmt: skip
def test_counts_are_those_of_a_real_pass(summary, shapes, body):
    totals = summary(inputs(**shapes) + body)["totals"]
    net = loaded("net.prototxt")
    with FlopCounterMode(display=False) as counter:
        net(*map(torch.ones, shapes.values()))
    assert totals["multiply_adds"] * 2 == counter.get_total_flops()
    assert totals["parameters"] == sum(blob.numel() for blob in net.parameters())


@needs_corpus
@pytest.mark.parametrize(
    ("path", "parameters", "multiply_adds"),
    [
        ("BVLC-caffe/bvlc_alexnet_deploy", 60_965_224, 724_406_816),
        ("ethereon-netscope/vgg-16", 138_357_544, 15_470_264_320),
        ("KaimingHe-deep-residual-networks/ResNet-50-deploy", 25_557_032 + 64, 3_857_973_248),
    ],
)
def test_well_known_totals(summary, path, parameters, multiply_adds):
    found = summary(SHARED / f"corpus/{path}.prototxt")
    assert found["totals"]["parameters"] == parameters
    assert found["totals"]["multiply_adds"] == multiply_adds * found["batch_size"]


STAGED = (
    inputs(x=(1, 2))
    + layer("ReLU", "x -> test", "include { phase: TEST }")
    + layer("ReLU", "x -> deep", "include { min_level: 2 }")
    + layer("ReLU", "x -> staged", 'include { stage: "s" }')
)


@pytest.mark.parametrize(
    ("state", "flags", "tops"),
    [
        ("", "", []),
        ("", "-phase TEST -level 2 -stage s,t", ["test", "deep", "staged"]),
        ("state { phase: TEST level: 2 }", "", ["test", "deep"]),
        ("state { phase: TEST level: 2 }", "-phase train -level 0", []),
    ],
)
def test_phase_level_and_stage(summary, state, flags, tops):
    assert [row["tops"][0] for row in summary(state + STAGED, flags)["layers"][1:]] == tops


def test_a_solver_gives_its_train_net_or_its_test_net(summary):
    states = 'train_state { stage: "s" } test_state { level: 2 } test_iter: 1 test_interval: 1'
    solver = Path(write_solver(states, STAGED))
    for flags, tops in ("", ["x", "staged"]), ("-phase TEST", ["x", "test", "deep"]):
        assert [row["tops"][0] for row in summary(solver, flags)["layers"]] == tops
    assert "it has no test net" in refusal(f"summary {write_solver()} -phase TEST")


def test_it_needs_no_data_and_says_what_it_assumed(summary):
    found = summary(SMALL_NET, "--input-shape 3,6,6")
    assert found["layers"][0]["top_shapes"] == [[6, 3, 6, 6], [6]]
    assert "by a guess" in summary(data() + conv("data -> a", 2))["assumptions"][0]
    assert "by a guess" in run("summary net.prototxt")[0]


def test_a_faulty_net_is_refused_by_line():
    Path("net.prototxt").write_text(inputs(x=(1, 2)) + linear("y -> z", 3))
    assert refusal("summary net.prototxt").startswith("net.prototxt:2: ")


def test_names_stay_text(printed, summary):
    names = ["=cmd|a", "[bold]:smile:[/x]", "a\x1b[2J\nb", 'a","b', "卷积"]
    net = inputs(x=(1, 2)) + "".join(
        layer("ReLU", "x -> x", name=name.replace('"', r"\"").replace("\n", r"\n"))
        for name in names
    )
    shown = [name.replace("\x1b", r"\x1b").replace("\n", r"\n") for name in names]
    starts = [line.partition("ReLU")[0] for line in printed(net).splitlines()[3:8]]
    assert list(map(str.strip, starts)) == shown
    assert len(set(map(cell_len, starts))) == 1
    assert [row["name"] for row in summary(net)["layers"][1:]] == names
    rows = list(csv.reader(printed(net, "--csv").splitlines()))
    assert [row[0] for row in rows[2:]] == ["'=cmd|a", *shown[1:]]
