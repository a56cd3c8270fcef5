import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from caffe_compat.engine.runner import Runner
from caffe_compat.proto.schema import NetParameter, SolverState
from caffe_compat.solver.solver import Solver

from .. import judge
from ..compare import assert_same_log, solver_matches_caffe
from ..nets import (
    AUGMENTED,
    SMALL_NET,
    assert_close,
    data,
    layer,
    linear,
    refusal,
    run,
    stored,
    write_solver,
)
from .test_solver import TESTED, TYPES

MIDWAY = ["run_iter_5.caffemodel", "run_iter_5.solverstate"]
RESUME = "-snapshot run_iter_5.solverstate"
TRAIN = "train -solver solver.prototxt"
STEPS = 'lr_policy: "multistep" gamma: 0.5 stepvalue: [3, 8] snapshot: 5'


def caffe_trains(settings=STEPS):
    judge.tool(f"caffe {TRAIN}", [write_solver(settings), "net.prototxt"], MIDWAY)


@pytest.mark.parametrize("kind", TYPES)
def test_we_resume_caffes_snapshot_as_caffe_does(kind):
    settings = f'type: "{kind}" {TYPES[kind]} {STEPS} {TESTED}'
    caffe_trains(settings)
    solver_matches_caffe(settings, flags=RESUME)


@pytest.mark.parametrize("kind", TYPES)
def test_caffe_resumes_our_snapshot(kind):
    """Caffe, given all of our state, does what we do given only the part that it knows."""
    run(f"train -solver {write_solver(f'type: {kind!r} {TYPES[kind]} {STEPS} {TESTED}')}")
    ends = ["run_iter_10.caffemodel", "run_iter_10.solverstate"]
    their_log = judge.tool(f"caffe {TRAIN} {RESUME}", ["solver.prototxt", "net.prototxt"], ends)
    theirs, state = stored("run_iter_10"), SolverState.FromString(Path(MIDWAY[1]).read_bytes())
    state.ClearField("resume")
    Path(MIDWAY[1]).write_bytes(state.SerializeToString())
    assert_same_log(run(f"{TRAIN} {RESUME}"), their_log)
    assert_close(stored("run_iter_10"), theirs, 1e-4)


@pytest.mark.parametrize("settings", ["", "snapshot_format: HDF5 snapshot_diff: true"])
def test_the_thread_that_writes_a_snapshot_applies_no_operator_to_a_learned_blob(
    settings, monkeypatch
):
    """Autograd's lock on the blob and the GIL would deadlock with a training pass."""
    learned = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _, args=(), options=None):
            learned.extend(x.requires_grad for x in args if hasattr(x, "requires_grad"))
            return operator(*args, **options or {})

    class Watched(ThreadPoolExecutor):
        def submit(self, write):
            def watched():
                with Noting():
                    write()

            return super().submit(watched)

    monkeypatch.setattr("caffe_compat.solver.snapshot.ThreadPoolExecutor", Watched)
    run(f"train -solver {write_solver(f'max_iter: 1 {settings}')}")
    assert set(learned) == {False}


def test_a_caffemodel_is_caffes_byte_for_byte_once_parsed():
    run(f"train -solver {write_solver('max_iter: 0')}")
    ours = NetParameter.FromString(Path("run_iter_0.caffemodel").read_bytes())
    judge.tool(f"caffe {TRAIN}", ["solver.prototxt", "net.prototxt"], ["run_iter_0.caffemodel"])
    assert ours.SerializeToString() == Path("run_iter_0.caffemodel").read_bytes()


def test_edited_step_values_keep_old_drops_and_catch_up_one_at_a_time():
    caffe_trains()
    solver_matches_caffe(
        'lr_policy: "multistep" gamma: 0.5 stepvalue: [9, 1, 2] base_lr: 0.02', flags=RESUME
    )


def test_finetuning():
    caffe_trains()
    solver_matches_caffe(
        TESTED, SMALL_NET.replace("innerproduct_score", "new"), f"-weights {MIDWAY[0]}"
    )


def from_iteration_5(log):
    return log[next(i for i, line in enumerate(log) if line.startswith("Iteration 5")) :]


@pytest.mark.parametrize(
    "settings", ["random_seed: -1", 'type: "Adam" momentum: 0.9 iter_size: 2 average_loss: 4']
)
@pytest.mark.parametrize("flags", ["", "--plain", "--precision fp16"])
def test_resuming_equals_never_stopping(settings, flags):
    unbroken_log = run(f"train -solver {write_solver(f'{settings} {STEPS} {TESTED}')} {flags}")
    unbroken = stored("run_iter_10")
    resumed_log = run(f"{TRAIN} {RESUME} {flags}")
    assert_close(stored("run_iter_10"), unbroken, 0)
    assert_same_log(from_iteration_5(resumed_log), from_iteration_5(unbroken_log), 0)


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_a_snapshot_of_format_1_still_resumes(suffix):
    """tests/formats/1 was written by `train` on the files that write_solver makes."""
    settings = f'type: "AdaDelta" {TYPES["AdaDelta"]} average_loss: 3 {STEPS} {TESTED}'
    unbroken_log, unbroken = run(f"train -solver {write_solver(settings)}"), stored("run_iter_10")
    shutil.copytree(Path(__file__).parents[1] / "formats/1", "old")
    resumed_log = run(f"{TRAIN} -snapshot old/run_iter_5.solverstate{suffix}")
    assert_close(stored("run_iter_10"), unbroken, 1e-4)
    assert_same_log(from_iteration_5(resumed_log), from_iteration_5(unbroken_log))


def test_layers_of_one_name_keep_their_own_weights():
    net = (
        data(AUGMENTED)
        + linear("data -> a", 5, name="same")
        + linear("a -> b", 4, name="same")
        + layer("SoftmaxWithLoss", "b label -> loss")
    )
    run(f"train -solver {write_solver('snapshot: 5', net)}")
    unbroken = stored("run_iter_10")
    run(f"{TRAIN} {RESUME}")
    assert_close(stored("run_iter_10"), unbroken, 0)


def test_a_moved_snapshot_uses_the_model_beside_it():
    run(f"train -solver {write_solver('snapshot: 5')}")
    unbroken = stored("run_iter_10")
    Path("moved").mkdir()
    for name in MIDWAY:
        shutil.move(name, "moved")
    run(f"{TRAIN} --set random_seed=99")
    run(f"{TRAIN} -snapshot moved/run_iter_5.solverstate")
    assert_close(stored("run_iter_10"), unbroken, 0)


@pytest.mark.parametrize(
    ("prefix", "stem"),
    [
        ("--set snapshot_prefix=", "solver"),
        ("--set snapshot_prefix=new/folder/x", "new/folder/x"),
        ("--set snapshot_prefix=out/", "out/solver"),
    ],
)
def test_snapshot_prefix(prefix, stem):
    run(f"train -solver {write_solver('max_iter: 1')} {prefix}")
    assert (
        SolverState.FromString(Path(f"{stem}_iter_1.solverstate").read_bytes()).learned_net
        == f"{stem}_iter_1.caffemodel"
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-snapshot run_iter_5.caffemodel", "a .caffemodel goes to -weights"),
        ("-weights run_iter_5.solverstate", "a .solverstate goes to -snapshot"),
        ("-snapshot cut.solverstate", "damaged or incomplete"),
        ("-weights net.prototxt", "not a caffemodel"),
        ("-weights missing.caffemodel", "No such file"),
        (f"{RESUME} --set type=Adam", "8 history blobs, where this net and solver type have 16"),
        (
            "-weights run_iter_5.caffemodel --set net=renamed.prototxt",
            "matches no layer of renamed.prototxt",
        ),
        (
            "-weights run_iter_5.caffemodel --set net=wider.prototxt",
            "its blobs are 6 x 3 x 3 x 3, but those in run_iter_5.caffemodel are 5 x 3 x 3 x 3",
        ),
        (f"{RESUME} --set net=wider.prototxt", "its blob is 6 x 3 x 3 x 3"),
    ],
)
def test_refusal(flags, cause):
    run(f"train -solver {write_solver('max_iter: 5')}")
    Path("cut.solverstate").write_bytes(Path(MIDWAY[1]).read_bytes()[:-100])
    Path("renamed.prototxt").write_text(SMALL_NET.replace('name: "', 'name: "new '))
    Path("wider.prototxt").write_text(SMALL_NET.replace("num_output: 5", "num_output: 6"))
    assert cause in refusal(f"{TRAIN} {flags}")


def test_the_weights_field_loads_and_an_unfilled_layer_is_named():
    run(f"train -solver {write_solver('max_iter: 5')}")
    trained = stored("run_iter_5")
    log = run(
        f"train -solver {write_solver(f'max_iter: 0 weights: {MIDWAY[0]!r}', SMALL_NET.replace('innerproduct_score', 'new'))}"
    )
    assert [line for line in log if "not in the weights" in line] == [
        'net.prototxt:9: layer "new": not in the weights, so left as its fillers made it'
    ]
    assert_close(stored("run_iter_0")["2 convolution_a 0"], trained["2 convolution_a 0"], 0)


def test_a_failed_write_stops_the_run_and_leaves_no_part():
    Path("run_iter_4.caffemodel").mkdir()
    assert "cannot write run_iter_4.caffemodel" in refusal(
        f"train -solver {write_solver('snapshot: 2')}"
    )
    assert sorted(p.name for p in Path().glob("*run_iter*")) == [
        "run_iter_2.caffemodel",
        "run_iter_2.solverstate",
        "run_iter_4.caffemodel",
    ]


def signal_on_call(monkeypatch, owner, method, call, number):
    original, calls = getattr(owner, method), iter(range(1, 10_000))

    def signalling(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), number)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, signalling)


@pytest.mark.parametrize(
    ("number", "flags", "snapshots"),
    [
        (signal.SIGINT, "", [3]),
        (signal.SIGTERM, "", [3]),
        (signal.SIGHUP, "", [3, 10]),
        (signal.SIGINT, "-sigint_effect snapshot", [3, 10]),
        (signal.SIGINT, "-sigint_effect none", [10]),
        (signal.SIGHUP, "-sighup_effect=stop", [3]),
    ],
)
def test_signals(monkeypatch, number, flags, snapshots):
    signal_on_call(monkeypatch, Solver, "iterate", 3, number)
    log = run(f"train -solver {write_solver()} {flags}")
    assert (
        sorted(int(path.stem.rpartition("_")[2]) for path in Path().glob("*.solverstate"))
        == snapshots
    )
    assert ("Optimization stopped early." in log) == (10 not in snapshots)


def test_a_run_stopped_during_a_test_resumes_with_that_test(monkeypatch):
    unbroken = run(f"train -solver {write_solver('test_iter: 3 test_interval: 5')}")
    signal_on_call(monkeypatch, Runner, "score", 5, signal.SIGINT)
    assert "Test interrupted." in run(TRAIN)
    assert_same_log(from_iteration_5(run(f"{TRAIN} {RESUME}")), from_iteration_5(unbroken), 0)


def test_ctrl_c_on_a_real_process():
    command = [
        sys.executable,
        "-m",
        "caffe_compat",
        "train",
        "-solver",
        write_solver("max_iter: 1000000"),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Iteration 3 " in line)
        process.send_signal(signal.SIGINT)
        assert "Optimization stopped early." in process.stderr.read()
    assert process.returncode == 0
    assert len(list(Path().glob("run_iter_*"))) == 2


SHARING = (
    data(AUGMENTED)
    + linear("data -> a", 4)
    + "".join(linear(w, 4, 'param { } param { name: "b" }') for w in ("a -> b", "b -> c"))
    + layer("SoftmaxWithLoss", "c label -> loss")
)


def test_hdf5_snapshots_resume_in_either_program():
    write_solver('snapshot_format: HDF5 snapshot: 5 type: "Adam" momentum: 0.9', SHARING)
    reads, midway, command = (
        ["solver.prototxt", "net.prototxt"],
        [f"{name}.h5" for name in MIDWAY],
        f"{TRAIN} {RESUME}.h5",
    )
    unbroken = run(TRAIN)
    assert_same_log(from_iteration_5(run(command)), from_iteration_5(unbroken), 0)
    from_ours = judge.tool(f"caffe {command}", reads)
    assert_same_log(unbroken, judge.tool(f"caffe {TRAIN}", reads, midway))
    assert_same_log(run(command), from_ours)


def test_hdf5_snapshots_take_names_with_slashes_and_refuse_repeated_ones():
    run(
        f"train -solver {write_solver('snapshot_format: HDF5 snapshot: 5', SMALL_NET.replace('convolution_a', 'block/3x3'))}"
    )
    assert not any("not in the weights" in line for line in run(f"{TRAIN} {RESUME}.h5"))
    log = run(
        f"train -solver {write_solver('snapshot_format: HDF5', SMALL_NET.replace('convolution_a', 'scale_a'))}",
        status=1,
    )
    assert "HDF5 cannot store it under this name" in "".join(log[-2:])
    assert not any("Iteration" in line for line in log)
