"""Kills, full disks, `--keep` and `-snapshot latest`."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from caffe_compat.engine.runner import Runner
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver import signals
from caffe_compat.solver.keep import Keeper
from caffe_compat.solver.names import SnapshotNames
from caffe_compat.solver.solver import Solver
from caffe_compat.solver.state import checksum

from ..nets import REPOSITORY, SMALL_NET, assert_close, refusal, run, stored, write_solver
from .processes import Started
from .test_snapshots import TRAIN, signal_on_call

LATEST = f"{TRAIN} -snapshot latest"


def iterations(folder="."):
    """Of the snapshots there, each of which must be a pair."""
    states, models = (
        sorted(
            int(path.stem.rpartition("_")[2]) for path in Path(folder).glob(f"run_iter_*.{kind}")
        )
        for kind in ("solverstate", "caffemodel")
    )
    assert states == models
    return states


def pair(iteration):
    return [
        Path(f"run_iter_{iteration}.{kind}").read_bytes() for kind in ("caffemodel", "solverstate")
    ]


def resumed_from(log):
    return [line.removeprefix("Resuming from ") for line in log if line.startswith("Resuming")]


def die_at_file_operation(number):
    calls = count()

    def audit(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir") and next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


def contents():
    return {path.read_bytes() for path in Path().rglob("run_iter_*")}


def test_a_kill_during_a_rerun_loses_nothing_and_never_mixes_two_runs():
    rerun = f"{TRAIN} --set random_seed=7"
    run(f"train -solver {write_solver('max_iter: 1')}")
    first = pair(1)
    run(rerun)
    second = pair(1)
    for number in count():
        shutil.rmtree("set-aside")
        for kind, content in zip(("caffemodel", "solverstate"), first, strict=True):
            Path(f"run_iter_1.{kind}").write_bytes(content)
        if Started(rerun, prepare=partial(die_at_file_operation, number)).status() == 0:
            break
        assert contents() >= set(first)
        if Path("run_iter_1.solverstate").exists():
            assert pair(1) in (first, second)
        run(rerun)  # which no lock keeps out
        assert contents() >= set(first)
        assert not list(Path().glob(".*"))
    assert number > 5


def die_before_the_state_is_named():
    def audit(event, arguments):
        if event == "os.rename" and arguments[1] == "run_iter_1.solverstate":
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


def test_a_snapshot_that_a_kill_cut_in_two_is_finished():
    write_solver("max_iter: 1")
    assert Started(TRAIN, prepare=die_before_the_state_is_named).status()
    assert Path("run_iter_1.caffemodel").exists()
    assert not Path("run_iter_1.solverstate").exists()
    assert resumed_from(run(LATEST)) == ["run_iter_1.solverstate"]
    assert not Path("set-aside").exists()


def test_kills_at_random_moments():
    write_solver("max_iter: 40 snapshot: 2 test_iter: 1 test_interval: 4 momentum: 0.9")
    tool = [sys.executable, REPOSITORY / "tools/kill_and_resume.py", "--kills", "4"]
    ended = subprocess.run(
        [*tool, "solver.prototxt", "--keep", "2"], capture_output=True, text=True
    )
    assert ended.stdout.startswith("4 kills"), ended.stderr


@pytest.mark.parametrize("full_at", [2, 3])  # the second snapshot's model, and its state
def test_a_full_disk_spares_the_last_snapshot_and_the_one_being_replaced(monkeypatch, full_at):
    run(f"train -solver {write_solver('snapshot: 5')} --set random_seed=1")
    replaced, calls = pair(10), count()

    def fsync(_):
        if next(calls) == full_at:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    assert refusal(TRAIN) == (
        "cannot write run_iter_10.caffemodel and its state: No space left on device. "
        "The last snapshot, run_iter_5.solverstate, is intact"
    )
    assert pair(10) == replaced
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_latest_serves_a_restart_loop(form):
    run(f"train -solver {write_solver('max_iter: 1')} --set snapshot_prefix=first")
    write_solver(f'snapshot: 3 snapshot_format: {form} snapshot_prefix: "a[1]/run"')
    command, suffix = f"{LATEST} -weights first_iter_1.caffemodel", ".h5" * (form == "HDF5")
    assert "Finetuning from first_iter_1.caffemodel" in run(f"{command} --set max_iter=9")
    for reached in 9, 10:
        log = run(command)
        assert resumed_from(log) == [f"a[1]/run_iter_{reached}.solverstate{suffix}"]
        assert not any("Finetuning" in line for line in log)


def test_a_named_snapshot_does_not_go_with_weights():
    assert "not both" in refusal(f"train -solver {write_solver()} -snapshot a -weights b")


@pytest.mark.parametrize("change", ["--set random_seed=1", "--set base_lr=0.02", "-weights w"])
def test_latest_is_of_the_last_run_though_an_earlier_went_further(change):
    run(f"train -solver {write_solver('snapshot: 2')}")
    shutil.copy("run_iter_2.caffemodel", "w")
    for path in Path().glob("run_iter_*"):
        os.utime(path, (0, 0))
    run(f"{TRAIN} {change} --set max_iter=4")
    assert resumed_from(run(f"{LATEST} {change}")) == ["run_iter_4.solverstate"]


def test_latest_is_the_furthest_of_a_copied_run():
    run(f"train -solver {write_solver('snapshot: 2')}")
    os.utime("run_iter_4.solverstate", (2**31, 2**31))
    assert resumed_from(run(LATEST)) == ["run_iter_10.solverstate"]


def test_latest_passes_over_damage_but_never_starts_afresh_over_it():
    run(f"train -solver {write_solver('snapshot: 3')} --set max_iter=9")
    os.truncate("run_iter_9.solverstate", 100)
    os.truncate("run_iter_6.caffemodel", 1000)
    assert resumed_from(run(f"{LATEST} --set max_iter=3")) == ["run_iter_3.solverstate"]
    Path("run_iter_3.caffemodel").unlink()
    assert "none of the snapshots run_iter_* is whole" in refusal(LATEST)


def test_a_state_may_name_its_model_in_any_encoding():
    run(f"train -solver {write_solver()} --set snapshot_prefix=xx/run")
    state = Path("xx/run_iter_10.solverstate")
    state.write_bytes(state.read_bytes().replace(b"xx/run", "图/run".encode("gbk")))
    assert "Resumed after 10 iterations, at rate 0.01" in run(f"{TRAIN} -snapshot {state}")


KEPT = "snapshot: 2 test_iter: 1 test_interval: 2 max_iter: 20 base_lr: 0.1"


@pytest.mark.parametrize(("output", "pick"), [("accuracy", max), ("loss", min)])
def test_keep_spares_the_newest_and_the_best_across_a_resume_and_a_move(output, pick):
    net = SMALL_NET if output == "accuracy" else SMALL_NET.replace('layer { name: "acc', "# ")
    log = run(f"train -solver {write_solver(KEPT, net)} --set snapshot_prefix=all/run")
    scores = [float(x.split()[6]) for x in log if "Test net output" in x and output in x.split()[4]]
    best = 2 + 2 * scores[1:].index(pick(scores[1:]))
    assert best < 18, "this test needs a best snapshot that is not among the newest"
    run(f"{TRAIN} --keep 2 --set snapshot_prefix=before/run --set max_iter=16")
    Path("before").rename("after")
    run(f"{LATEST} --keep 2 --set snapshot_prefix=after/run")
    assert iterations("after") == [best, 18, 20]
    assert_close(stored("after/run_iter_20"), stored("all/run_iter_20"), 0)


def test_keep_deletes_nothing_that_another_run_wrote():
    run(f"train -solver {write_solver('snapshot: 3')} --set random_seed=1 --set max_iter=3")
    run(f"{TRAIN} --keep 2 --set snapshot=2 --set max_iter=6")
    assert iterations() == [3, 4, 6]
    run(f"{TRAIN} --set random_seed=1 --set snapshot=0 --set max_iter=4")
    run(f"{TRAIN} --keep 1 -snapshot run_iter_6.solverstate")
    assert iterations() == [3, 4, 6, 10]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.floats(-3, 3) | st.just(float("nan")), min_size=1, max_size=8), st.integers(1, 3)
)
def test_whatever_the_scores_the_newest_and_the_best_remain(scores, count):
    shutil.rmtree("kept", ignore_errors=True)
    Path("kept").mkdir()
    names = SnapshotNames(read_solver(write_solver('snapshot_prefix: "kept/run"')))
    keeper = Keeper(names, count)
    for iteration, score in enumerate(scores):
        for name in names.pair(iteration):
            Path(name).write_text(name)
        keeper.add(iteration, checksum(Path(names.pair(iteration)[0])))
        keeper.prune()
        keeper.tested(iteration, score)
    finite = [score for score in scores if score == score]
    best = [scores.index(max(finite))] if finite else []
    assert iterations("kept") == sorted({*best, *range(len(scores))[-count:]})


def test_a_stop_snapshots_whatever_snapshot_after_train_says(monkeypatch):
    signal_on_call(monkeypatch, Solver, "iterate", 3, signal.SIGTERM)
    run(f"train -solver {write_solver('snapshot_after_train: false')}")
    assert iterations() == [3]
    run(LATEST)
    assert iterations() == [3]


@pytest.mark.parametrize(
    ("number", "status", "snapshots"), [(signal.SIGINT, 130, []), (signal.SIGHUP, 0, [1, 10])]
)
def test_a_signal_during_set_up(monkeypatch, number, status, snapshots):
    signal_on_call(monkeypatch, Solver, "finetune", 1, number)
    run(f"train -solver {write_solver()}", status)
    assert iterations() == snapshots


@pytest.mark.parametrize(("same_within", "status", "snapshots"), [(60, 0, [2, 3]), (0, 130, [2])])
def test_a_second_ctrl_c_ends_the_run_unless_it_is_an_echo(
    monkeypatch, same_within, status, snapshots
):
    monkeypatch.setattr(signals, "_SAME_CTRL_C", same_within)
    for _ in range(2):
        signal_on_call(monkeypatch, Solver, "iterate", 3, signal.SIGINT)
    run(f"train -solver {write_solver('snapshot: 2')}", status)
    assert iterations() == snapshots


@pytest.mark.parametrize(
    ("method", "batch", "remedy"),
    [
        ("backward", 6, "batch_size: 3 here, and iter_size: 4 in"),
        ("backward", 15, "batch_size: 5 here, and iter_size: 6 in"),
        ("backward", 1, "Try smaller images"),
        ("score", 6, "batch_size: 3 here, and test_iter: 10 in"),
    ],
)
def test_running_out_of_memory_suggests_a_batch_size(monkeypatch, method, batch, remedy):
    monkeypatch.setattr(Runner, method, lambda *_: torch.empty(2**60, dtype=torch.uint8))
    net = SMALL_NET.replace("batch_size: 6", f"batch_size: {batch}")
    message = refusal(
        f"train -solver {write_solver('iter_size: 2 test_iter: 5 test_interval: 5', net)}"
    )
    assert message.startswith("net.prototxt:2: ")
    assert remedy in message
