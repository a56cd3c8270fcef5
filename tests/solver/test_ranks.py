"""Training in several processes, which talk over loopback."""

import os
import shutil
import signal
import socket
import time
from datetime import timedelta
from functools import cache, partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from caffe_compat.engine import devices
from caffe_compat.engine.ranks import gradients, heartbeat, member
from caffe_compat.engine.ranks.place import Place
from caffe_compat.engine.runner import Runner
from caffe_compat.errors import CaffeError
from caffe_compat.proto.schema import SolverState
from caffe_compat.solver.solver import Solver

from .. import judge
from ..engine.rehearsal import rehearse
from ..nets import (
    REPOSITORY,
    assert_close,
    chain,
    conv,
    data,
    layer,
    linear,
    pool,
    run,
    stored,
    write_solver,
)
from .processes import Started, wait_until

TRAIN = "train -solver solver.prototxt"
ENDLESS = "max_iter: 100000000 snapshot: 5"


def plain_net(batch):
    shared = 'param { name: "w" } param { lr_mult: 0 }'
    return (
        data('mean_file: "db.binaryproto" scale: 0.02', batch)
        + conv("data -> a", 5)
        + chain("a", "relu")
        + pool("a -> b")
        + linear("b -> unreached", 1)
        + linear("b -> c", 4)
        + linear("c -> d", 4, shared)
        + linear("d -> score", 4, shared)
        + layer("SoftmaxWithLoss", "score label -> loss")
    )


@cache
def torchruns_store():
    """It outlives the ranks, so each run finds in it what the runs before it left."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())


def start(flags="", count=2, prepare=None, own_flags=()):
    """Ranks as torchrun starts them. `own_flags` are by rank."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(torchruns_store().port)}
    meeting["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    meeting["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    return [
        Started(
            f"{TRAIN} {flags} {dict(own_flags).get(k, '')}",
            f"log{k}",
            Place(k, count, k, count).variables() | meeting,
            partial(hasten, prepare),
        )
        for k in range(count)
    ]


def hasten(then=None):
    """A bucket for each blob, a quick heartbeat, and the threads that one of two launched ranks has."""
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))
    gradients.MIN_BUCKET_BYTES, heartbeat.INTERVAL = 1, 0.05
    if then:
        then()


def finish(ranks):
    assert [rank.status() for rank in ranks] == [0] * len(ranks), [rank.log for rank in ranks]
    assert [rank.log for rank in ranks[1:]] == [""] * (len(ranks) - 1)
    return ranks[0].log


def caffe_at_batch(batch, settings):
    write_solver(settings, plain_net(batch))
    files = ["run_iter_10.caffemodel", "run_iter_10.solverstate"]
    judge.tool(f"caffe {TRAIN}", ["solver.prototxt", "net.prototxt"], files)
    theirs = stored("run_iter_10")
    for name in files:
        Path(name).unlink()
    return theirs


@pytest.mark.parametrize(
    ("count", "settings"),
    [
        (2, "momentum: 0.9 test_iter: 2 test_interval: 4"),
        (3, 'type: "Nesterov" momentum: 0.9 iter_size: 2 clip_gradients: 8'),
    ],
)
def test_ranks_end_with_caffes_weights_at_the_whole_batch(count, settings):
    theirs = caffe_at_batch(3 * count, settings)
    write_solver(settings, plain_net(3))
    log = finish(start(count=count))
    assert_close(stored("run_iter_10"), theirs, 1e-4)
    assert ("Gradient clipping" in log) == ("clip" in settings)


def note_sends():
    """Log each bucket that leaves, and the end of each backward pass."""

    def noting(method, note):
        return lambda *args: (method(*args), os.write(2, note))

    gradients.GradientSum._send_next = noting(gradients.GradientSum._send_next, b"<")
    Runner.backward = noting(Runner.backward, b">")


def capture_but_on_rank_1():
    """In rehearsal. Each rank ends by logging its replays, and the events that its sums followed."""
    card, solve, backward = rehearse(pytest.MonkeyPatch(), False), Solver.solve, Runner.backward

    def failing_late(*args):
        backward(*args)
        if card.capturing and os.environ["RANK"] == "1":
            raise RuntimeError("not permitted when capturing")

    def counting(solver):
        solve(solver)
        os.write(2, f"{card.replays} replays, {card.events_awaited} events".encode())

    Solver.solve, Runner.backward = counting, failing_late


@pytest.mark.parametrize(
    ("count", "settings", "replayed"),
    [
        (2, "momentum: 0.9 test_iter: 2 test_interval: 4", 8),
        (3, 'type: "Nesterov" momentum: 0.9 iter_size: 2 clip_gradients: 8', 9),
    ],
)
def test_ranks_replay_their_passes_beside_one_that_could_not_capture(count, settings, replayed):
    theirs = caffe_at_batch(3 * count, settings)
    write_solver(settings, plain_net(3))
    first, second, *_ = ranks = start(count=count, prepare=capture_but_on_rank_1)
    assert [rank.status() for rank in ranks] == [0] * count, [rank.log for rank in ranks]
    assert_close(stored("run_iter_10"), theirs, 1e-4)
    assert f"replays, {5 * replayed} events" in first.log  # a bucket for each of five blobs
    assert "Running without" not in first.log
    warning, counts = second.log.splitlines()
    assert "Running without a CUDA graph" in warning
    assert counts == "8 replays, 0 events"  # of its update


def test_buckets_leave_during_the_last_backward_pass():
    write_solver("max_iter: 1 iter_size: 2")
    ranks = start(prepare=note_sends)
    assert [rank.status() for rank in ranks] == [0, 0]
    assert ranks[1].log == ">" + "<" * 5 + ">"


def test_resuming_equals_never_stopping_and_only_rank_0_needs_the_file():
    write_solver('random_seed: -1 type: "Adam" snapshot: 5 test_iter: 2 test_interval: 5')
    finish(start())
    unbroken = stored("run_iter_10")
    state = SolverState.FromString(Path("run_iter_5.solverstate").read_bytes()).resume
    assert state.other_rank[0].net[0].noise[0] == state.net[0].noise[0] + 1  # the seeds
    for path in Path().glob("run_iter_10.*"):
        path.unlink()
    finish(start("-snapshot latest", own_flags={1: "--set snapshot_prefix=elsewhere/run"}))
    assert_close(stored("run_iter_10"), unbroken, 0)
    assert not Path("elsewhere").exists()


def test_a_stored_snapshot_of_two_ranks_still_resumes():
    """tests/formats/1/ranks is from the first of these two runs."""
    write_solver("momentum: 0.9 snapshot: 5 test_iter: 2 test_interval: 5")
    finish(start("--keep 3"))
    unbroken = stored("run_iter_10")
    shutil.copytree(REPOSITORY / "tests/formats/1/ranks", "old")
    finish(start("--keep 3 -snapshot old/run_iter_5.solverstate"))
    assert_close(stored("run_iter_10"), unbroken, 1e-4)


def test_another_number_of_ranks_goes_on_from_the_same_record():
    theirs = caffe_at_batch(6, "momentum: 0.9")
    run(f"train -solver {write_solver('momentum: 0.9 max_iter: 3', plain_net(6))}")
    write_solver("momentum: 0.9 max_iter: 7", plain_net(3))
    assert "written by 1 rank(s) and resumed by 2" in finish(start("-snapshot latest"))
    run(f"train -solver {write_solver('momentum: 0.9', plain_net(6))} -snapshot latest")
    assert_close(stored("run_iter_10"), theirs, 1e-4)


def signal_rank_1_in_iteration_3():
    iterate = Solver.iterate

    def signalling(solver, **options):
        if (solver.ranks.rank, solver.iter) == (1, 2):
            signal.raise_signal(signal.SIGTERM)
        iterate(solver, **options)

    Solver.iterate = signalling


def test_a_signal_to_any_rank_stops_all_with_a_snapshot():
    write_solver()
    assert "stopped early" in finish(start(prepare=signal_rank_1_in_iteration_3))
    assert [path.name for path in Path().glob("*.solverstate")] == ["run_iter_3.solverstate"]


def slow_tests():
    member.SILENCE, score = timedelta(seconds=2), Runner.score
    Runner.score = lambda runner: (time.sleep(3), score(runner))[1]


def test_a_long_test_times_no_rank_out():
    write_solver("test_iter: 1 test_interval: 7 test_initialization: false display: 0")
    assert "Test net output" in finish(start(prepare=slow_tests))


@pytest.mark.parametrize("killed", [0, 1])
def test_when_a_rank_is_killed_the_others_stop(killed):
    write_solver(ENDLESS)
    ranks = start(count=3)
    ranks[0].wait_for("Iteration 11 ")
    ranks.pop(killed).process.kill()
    for rank in ranks:
        assert rank.status() == 1
        assert "error: another rank has died" in rank.log
        assert "Traceback" not in rank.log


def impatient():
    member.SILENCE, heartbeat.GRACE = timedelta(seconds=2), 0.1


def test_a_rank_that_falls_silent_is_taken_for_dead():
    write_solver(ENDLESS)
    first, second = start(prepare=impatient)
    first.wait_for("Iteration 1 ")
    os.kill(second.process.pid, signal.SIGSTOP)
    status = first.status()
    second.process.kill()
    assert status == 1
    assert "error: another rank has died or cannot be reached" in first.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--set net=missing.prototxt", '"missing.prototxt" was not found'),
        ("--set base_lr=0.5 --plain", "ranks 0 and 1 differ in base_lr, --plain"),
    ],
)
def test_every_rank_reports_one_ranks_fault(flags, cause):
    write_solver()
    for rank in start(own_flags={1: flags}):
        assert rank.status() == 1
        assert cause in rank.log


def lose_rank_1s_launcher():
    """As if torchrun died once training had begun."""
    iterate = Solver.iterate

    def orphaned(solver, **options):
        os.getppid = lambda: 1
        iterate(solver, **options)

    if os.environ["RANK"] == "1":
        os.environ["CAFFE_COMPAT_LAUNCHER"], Solver.iterate = str(os.getppid()), orphaned


def test_a_rank_that_loses_torchrun_stops_the_run_with_a_snapshot():
    write_solver("max_iter: 100000000 display: 0")
    for rank in start(prepare=lose_rank_1s_launcher):
        assert rank.status() == 1
        assert "its launcher has died" in rank.log
    assert len(list(Path().glob("run_iter_*"))) == 2


def children(pid):
    return [int(n) for n in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes() != b""
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="needs Linux")
@pytest.mark.parametrize("killed", ["the launcher", "the other"])
def test_the_launcher_leaves_no_process_and_the_run_resumes(killed):
    write_solver(ENDLESS)
    launcher = Started(f"{TRAIN} --ranks 2 -log_dir logs", variables={"TMPDIR": str(Path.cwd())})
    launcher.wait_for("Iteration 11 ")
    (other,) = children(launcher.process.pid)
    os.kill(other if killed == "the other" else launcher.process.pid, signal.SIGKILL)
    assert launcher.status() == (1 if killed == "the other" else -signal.SIGKILL)
    wait_until(lambda: not is_running(other))
    assert launcher.log.count("error: another rank has died") == 1
    assert ("rank 1 was killed by signal 9" in launcher.log) == (killed == "the other")
    assert len(list(Path("logs").iterdir())) == 1
    finish(start("-snapshot run_iter_5.solverstate --set max_iter=10"))
    resumed = stored("run_iter_10")
    finish(start("--set max_iter=10"))
    assert_close(resumed, stored("run_iter_10"), 0)


def in_the_foreground():
    member.SILENCE = timedelta(seconds=0.5)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="needs Linux")
def test_the_launcher_leaves_signals_to_the_solver():
    write_solver("max_iter: 100000000")
    launcher = Started(f"{TRAIN} --ranks 2", prepare=in_the_foreground)
    launcher.wait_for("Iteration 1 ")
    (other,) = children(launcher.process.pid)
    os.kill(launcher.process.pid, signal.SIGHUP)
    wait_until(lambda: list(Path().glob("*.solverstate")))
    os.kill(other, signal.SIGSTOP)  # for longer than its silence would be borne between machines
    time.sleep(2)
    os.kill(other, signal.SIGCONT)
    os.kill(launcher.process.pid, signal.SIGINT)
    assert launcher.status() == 0, launcher.log
    assert len(list(Path().glob("*.solverstate"))) == 2
    assert not is_running(other)


@pytest.mark.parametrize(
    ("flag", "local_rank", "index"), [("2,0", 0, 2), ("2,0", 1, 0), ("all", 3, 3), ("1", 1, None)]
)
def test_each_rank_takes_its_own_gpu(monkeypatch, flag, local_rank, index):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for name, value in Place(4 + local_rank, 8, local_rank, 4).variables().items():
        monkeypatch.setenv(name, value)
    if index is None:
        with pytest.raises(CaffeError, match="too few for the 4 ranks"):
            devices.choose_device(flag)
    else:
        assert devices.choose_device(flag) == torch.device("cuda", index)
