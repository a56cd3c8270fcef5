"""Several runs on one prefix, one after another or at once."""

import gc
import os
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import caffe_compat as caffe
from caffe_compat.errors import CaffeError
from caffe_compat.proto.schema import SolverState

from ..nets import assert_close, layer, linear, refusal, run, stored, write_solver
from .processes import Started
from .test_nothing_lost import LATEST, iterations, resumed_from
from .test_snapshots import TRAIN

NOISE = 'shape { dim: 4 dim: 3 } shape { dim: 4 dim: 3 } data_filler { type: "gaussian" }'
TINY = (
    layer("DummyData", "-> data t", f"dummy_data_param {{ {NOISE} }}")
    + linear("data -> a", 3, name="fc1")
    + linear("a -> b", 3, name="fc2")
    + layer("EuclideanLoss", "b t -> loss")
)
OLD = Path(__file__).parents[1] / "formats/1"
LIVE = "another live run is writing the snapshots run_iter_*"


def tiny(settings=""):
    write_solver(f"max_iter: 6 snapshot: 2 momentum: 0.9 {settings}", TINY)


def files(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).glob("run_iter_*")}


def everywhere():
    return sorted(path.read_bytes() for path in Path().rglob("run_iter_*"))


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_a_rerun_sets_aside_the_earlier_run_and_its_own_weights(suffix):
    tiny("snapshot_format: HDF5" if suffix else "")
    run(TRAIN)
    first = files()
    log = run(f"{TRAIN} -weights run_iter_4.caffemodel{suffix} --keep 1")
    assert files("set-aside/1") == first
    assert sorted(files()) == [f"run_iter_6.caffemodel{suffix}", f"run_iter_6.solverstate{suffix}"]
    said = f"run_iter_4.caffemodel{suffix} and run_iter_4.solverstate{suffix} aside in set-aside/1"
    assert f"Set the earlier {said}" in log


def test_what_is_set_aside_resumes_and_what_is_not_in_the_way_stays():
    tiny()
    run(TRAIN)
    unbroken, last = stored("run_iter_6"), Path("run_iter_6.caffemodel").read_bytes()
    run(f"{TRAIN} --set random_seed=1 --set max_iter=4")
    assert Path("run_iter_6.caffemodel").read_bytes() == last
    run(f"{TRAIN} -snapshot set-aside/1/run_iter_2.solverstate")
    assert_close(stored("run_iter_6"), unbroken, 0)


def test_keep_spares_the_models_of_a_run_that_it_repeats_exactly():
    tiny()
    run(TRAIN)
    for state in Path().glob("*.solverstate"):
        state.unlink()
    models = files()
    run(f"{TRAIN} --keep 1")
    assert files("set-aside/1") == models


def test_keep_spares_the_run_that_it_branches_from():
    tiny()
    run(f"{TRAIN} --keep 3")
    first = everywhere()
    run(f"{TRAIN} --keep 1 -snapshot run_iter_4.solverstate --set base_lr=0.1 --set max_iter=8")
    assert iterations() == [2, 4, 8]
    assert set(first) < set(everywhere())


def test_keep_spares_weights_that_its_own_run_wrote():
    tiny()
    run(f"{TRAIN} --keep 3")
    run(f"{LATEST} -weights run_iter_4.caffemodel --keep 1 --set max_iter=8")
    assert iterations() == [4, 8]


STARTS = ["", "--set random_seed=1", "-snapshot latest", "-snapshot run_iter_2.solverstate"]


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(STARTS), st.integers(3, 7)), min_size=2, max_size=3))
def test_whatever_runs_follow_nothing_is_lost_and_latest_is_the_last(runs):
    shutil.rmtree("set-aside", ignore_errors=True)
    for name in files():
        Path(name).unlink()
    tiny()
    run(TRAIN)
    reached = 6
    for start, end in runs:
        before = everywhere()
        run(f"{TRAIN} {start} --set max_iter={end}")
        reached = max(reached, end) if "latest" in start else end
        after = everywhere()
        assert all(after.count(content) >= before.count(content) for content in before)
    for path in Path().glob("run_iter_*"):  # as a copy might leave them
        os.utime(path, (0, 1000 - int(path.stem.rpartition("_")[2]) * (-1) ** len(runs)))
    assert resumed_from(run(f"{LATEST} --set max_iter=3")) == [f"run_iter_{reached}.solverstate"]


def test_latest_is_of_a_shorter_rerun_that_repeats_the_first():
    tiny()
    run(TRAIN)
    run(f"{TRAIN} --set max_iter=4")
    assert resumed_from(run(LATEST)) == ["run_iter_4.solverstate"]


@pytest.mark.parametrize("by_caffe", [False, True])
def test_unnumbered_snapshots_are_set_aside_and_found_as_latest(by_caffe):
    for name in "run_iter_5.caffemodel", "run_iter_5.solverstate":
        shutil.copyfile(OLD / name, name)
    if by_caffe:
        state = SolverState.FromString(Path(name).read_bytes())
        state.ClearField("resume")
        Path(name).write_bytes(state.SerializeToString())
    old = files()
    write_solver('type: "AdaDelta" snapshot: 5')
    run(f"{TRAIN} --set max_iter=3")
    assert resumed_from(run(LATEST)) == ["run_iter_3.solverstate"]
    assert files("set-aside/1") == old
    for name, content in old.items():  # the other program runs again
        Path(name).write_bytes(content)
        os.utime(name, (2**31, 2**31))
    assert resumed_from(run(LATEST)) == ["run_iter_5.solverstate"]


def test_links_are_not_written_through_and_modes_are_kept():
    tiny()
    run(TRAIN)
    Path("run_iter_2.caffemodel").rename("precious")
    Path("run_iter_2.caffemodel").symlink_to("precious")
    Path("run_iter_4.caffemodel").chmod(0o400)
    first = files()
    run(f"{TRAIN} --set random_seed=1")
    assert files("set-aside/1") == first
    assert Path("precious").read_bytes() == first["run_iter_2.caffemodel"]
    modes = [Path(x, "run_iter_4.caffemodel").stat().st_mode for x in ("set-aside/1", ".")]
    assert list(map(stat.S_IMODE, modes)) == [0o400, 0o600]


def test_a_second_live_run_is_refused_and_a_killed_one_leaves_no_lock():
    write_solver("snapshot: 1000000 max_iter: 1", TINY)
    live = Started(f"{TRAIN} --set max_iter=100000000 --set display=1000")
    try:
        live.wait_for("Iteration 0")
        Path("link").symlink_to(".")
        assert LIVE in refusal(TRAIN)
        assert "another live run" in refusal(f"{LATEST} --set snapshot_prefix=link/run")
        staging = Path(".run_iter_5_iter_1.abc.partial")  # of yet another prefix
        staging.mkdir()
        run(f"{TRAIN} --set snapshot_prefix=other")
        run(f"{TRAIN} --set snapshot=0 --set snapshot_after_train=false")
        solver = caffe.get_solver("solver.prototxt")
        solver.step(3)
        with pytest.raises(CaffeError, match="another live run"):
            solver.snapshot()
        assert not files()
    finally:
        live.process.kill()
        live.status()
    run(TRAIN)
    assert list(Path().glob(".*")) == [staging]


def test_a_script_may_have_several_solvers_on_one_prefix():
    tiny()
    first, second = (caffe.get_solver("solver.prototxt") for _ in range(2))
    first.step(3)
    for value in 1, 2:  # its own snapshot, taken again
        first.net.params["fc1"][1].data[...] = value
        first.snapshot()
    assert not Path("set-aside").exists()
    earlier = files()
    second.step(2)
    second.solve("run_iter_3.solverstate")
    assert (stored("run_iter_3")["1 fc1 1"] == 2).all()
    assert iterations() == [2, 3, 4, 6]
    assert set(earlier.values()) < set(everywhere())

    other = Started(TRAIN)
    assert other.status() == 1
    assert LIVE in other.log
    del first
    gc.collect()
    assert not list(Path().glob(".*"))
