"""What resuming says of a net or settings that are not the snapshot's."""

import shutil
from itertools import count, takewhile
from pathlib import Path

import pytest

from caffe_compat.proto.schema import SolverState

from ..nets import assert_close, layer, run, stored, write_solver
from .test_nothing_lost import LATEST
from .test_reruns import OLD, TINY, files, tiny
from .test_snapshots import TRAIN

TANH = layer("TanH", "a -> a", name="r")
FC2 = TINY.splitlines(keepends=True)[2]


def changes(log):
    """The lines under the warning."""
    start = next((i for i, line in enumerate(log) if "another net or settings" in line), len(log))
    return [line.strip() for line in takewhile(lambda x: x.startswith("    "), log[start + 1 :])]


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_latest_after_an_edit(form):
    tiny(f"snapshot_format: {form}")
    run(TRAIN)
    before = files()
    Path("net.prototxt").write_text(TINY.replace(FC2, TANH + FC2))
    solver = Path("solver.prototxt")
    solver.write_text(solver.read_text().replace("base_lr: 0.01", "base_lr: 0.05"))
    log = run(LATEST)
    assert changes(log) == [
        "solver.prototxt:2: base_lr is 0.05, and was 0.01",
        'net.prototxt:3: layer "r": it is new',
    ]
    assert any("nothing is left to do: max_iter is 6, and 6 iterations" in line for line in log)
    assert files() == before


@pytest.mark.parametrize(
    ("net", "flags", "said"),
    [
        (TINY, "--set max_iter=9 --set display=3 --set snapshot=1 --set snapshot_prefix=x --plain", []),
        (TINY, "--set stepvalue=1,2", ["stepvalue is 1, 2, and was not given"]),
        (TINY, "--set lr_policy=poly --set max_iter=9", ["max_iter is 9, and was 6", 'lr_policy is "poly", and was "fixed"']),
        (TINY, "--precision bf16", ["--precision is bf16, and was fp32"]),
        (TINY.replace("dim: 4", "dim: 2"), "", ["dummy_data_param.shape is { dim: 2 dim: 3 }, { dim: 2 dim: 3 }, and was { dim: 4 dim: 3 }, { dim: 4 dim: 3 }"]),
        (TINY.replace("EuclideanLoss", "SigmoidCrossEntropyLoss"), "", ['type is "SigmoidCrossEntropyLoss", and was "EuclideanLoss"']),
        (TINY.replace("euclideanloss_loss", "new"), "", ['"new": it is new', 'layer "euclideanloss_loss" is gone']),
        (TINY + layer("Silence", "a ->"), "", ['"silence": it is new']),
    ],
    ids=count(),
)  # fmt: skip
def test_each_change_is_named(net, flags, said):
    tiny()
    run(TRAIN)
    Path("net.prototxt").write_text(net)
    log = run(f"{TRAIN} -snapshot run_iter_4.solverstate {flags}")
    assert len(changes(log)) == len(said)
    assert all(map(str.endswith, changes(log), said)), changes(log)
    assert not any("nothing is left" in line for line in log)


def test_a_change_that_cannot_be_resumed_is_named_before_the_error():
    tiny()
    run(TRAIN)
    Path("net.prototxt").write_text(TINY.replace("num_output: 3", "num_output: 5", 1))
    assert changes(run(LATEST, status=1)) == [
        'net.prototxt:2: layer "fc1": inner_product_param.num_output is 5, and was 3'
    ]


def test_past_max_iter_a_snapshot_is_left_as_it_is():
    tiny()
    run(f"{TRAIN} --set max_iter=5")
    before = files()
    log = run(f"{LATEST} --set max_iter=3 --set base_lr=1")
    assert any("nothing is left to do: max_iter is 3, and 5 iterations" in line for line in log)
    assert files() == before
    assert not Path("set-aside").exists()


def test_a_model_that_is_not_its_states_is_named():
    tiny()
    run(TRAIN)
    shutil.copy("run_iter_2.caffemodel", "run_iter_6.caffemodel")
    said = "run_iter_6.solverstate: run_iter_6.caffemodel is not the caffemodel that was written with it"
    assert said in run(LATEST)


@pytest.mark.parametrize("by_caffe", [False, True])
def test_a_state_that_records_no_training_tells_what_it_can(by_caffe):
    """That folder was written by 0.2.0, on the files that `tiny` makes."""
    tiny()
    shutil.copytree(OLD / "checksums", "old")
    path = Path("old/run_iter_4.solverstate")
    if by_caffe:
        state = SolverState.FromString(path.read_bytes())
        state.ClearField("resume")
        path.write_bytes(state.SerializeToString())
    command = f"{TRAIN} -snapshot {path}"
    assert changes(run(command)) == []
    Path("net.prototxt").write_text(TINY.replace(FC2, TANH + FC2))
    vague = ["solver.prototxt: a setting or layer differs; it does not record which"]
    assert changes(run(command)) == [
        'net.prototxt:3: layer "r": it is new',
        *([] if by_caffe else vague),
    ]


def test_a_state_that_records_its_training_still_resumes():
    tiny()
    run(TRAIN)
    unbroken = stored("run_iter_6")
    shutil.copytree(OLD / "training", "old")
    log = run(f"{TRAIN} -snapshot old/run_iter_4.solverstate")
    assert not any("another net" in line or "not the caffemodel" in line for line in log)
    assert_close(stored("run_iter_6"), unbroken, 1e-4)


def test_a_leap_out_is_resumed_without_a_warning():
    run(f"train -solver {write_solver('max_iter: 2')}")
    run(
        "leap-out -solver solver.prototxt -snapshot run_iter_2.solverstate --widen convolution_a=7 --out wide"
    )
    log = run("train -solver wide/solver.prototxt -snapshot latest --set max_iter=3")
    assert "Resuming from wide/leap_iter_2.solverstate" in log
    assert not any("another net" in line or "not the caffemodel" in line for line in log)
