import gzip
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat.cli import main
from caffe_compat.convert import convert
from caffe_compat.convert.from_log.merge import merge_nets
from caffe_compat.convert.from_log.recover import recover
from caffe_compat.errors import CaffeError
from caffe_compat.graph.state import is_included
from caffe_compat.proto.definitions import LayerDefinition, read_net, read_solver
from caffe_compat.proto.schema import NetParameter

from .. import judge
from ..nets import (
    AUGMENTED,
    SHARED,
    SMALL_NET,
    data,
    layer,
    linear,
    needs_corpus,
    refusal,
    run,
    write_solver,
)

TESTED = "test_iter: 2 test_interval: 2 max_iter: 4 solver_mode: CPU"
BODY = SMALL_NET.split("\n", 2)[2]
PHASED = (
    data(AUGMENTED, extra="include { phase: TRAIN }")
    + data("scale: 0.01 crop_size: 6", 3, extra="include { phase: TEST }")
    + BODY.replace('top: "accuracy"', 'top: "accuracy" exclude { phase: TRAIN }')
)
STAGED = (
    data(AUGMENTED, extra="include { phase: TRAIN min_level: 1 }")
    + data(AUGMENTED, 2, extra='include { stage: "on-train" }')
    + data("crop_size: 6", 3, extra='include { phase: TEST not_stage: "on-train" }')
    + BODY
)
OLD = """
layers { name: "data" type: DATA top: "data" top: "label" data_param { source: "db" backend: LMDB batch_size: 4 scale: 0.01 } }
layers { name: "ip" type: INNER_PRODUCT bottom: "data" top: "ip" blobs_lr: 1 blobs_lr: 2 inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "ip" bottom: "label" top: "loss" }
"""
RECURRENT = (
    data("scale: 0.01")
    + layer("DummyData", "-> on", "dummy_data_param { shape { dim: 6 dim: 3 } }")
    + layer(
        "RNN", "data on -> h", 'recurrent_param { num_output: 2 weight_filler { type: "xavier" } }'
    )
    + linear("h -> score", 4)
    + layer("SoftmaxWithLoss", "score label -> loss")
)
CASES = {
    "phases": (TESTED, PHASED, ""),
    "stages": (f'{TESTED} test_iter: 1 test_state {{ stage: "on-train" }} test_state {{ }}', STAGED, "-level 1"),
    "inline": (f"{TESTED} train_net_param {{ {SMALL_NET} }} test_net_param {{ {PHASED} }}", "", ""),
    "old": (f"{TESTED} solver_type: NESTEROV momentum: 0.9", OLD, ""),
    "recurrent": (TESTED, RECURRENT, ""),
}  # fmt: skip


def caffes_log(flags="", path="run.log"):
    """All that real Caffe prints, where `judge.tool` gives only the messages after setting up."""
    Path("train.py").write_text(
        "import os, subprocess, sys\n"
        "caffe = os.path.join(os.path.dirname(sys.executable), 'caffe')\n"
        f"subprocess.check_call([caffe, 'train', '-solver', 'solver.prototxt'] + {flags.split()}, stderr=open('{path}', 'w'))"
    )
    judge.tool("python train.py", ["train.py", "solver.prototxt", "net.prototxt"], [path])
    return Path(path).read_text()


def our_log(flags="", path="run.log"):
    run(f"train -solver solver.prototxt -log_dir logs {flags}")
    (log,) = Path("logs").iterdir()
    return log.rename(path).read_text()


def figures(lines):
    return re.findall(r"(?:loss|lr|output #\d+: \w+) = \S+", "\n".join(lines))


def recovered(log="run.log"):
    return [(each.solver, each.net) for each in recover(log)]


@pytest.fixture
def log():
    write_solver(TESTED, PHASED)
    return caffes_log()


@pytest.mark.parametrize("case", CASES)
def test_caffe_prints_the_same_figures_again(case):
    settings, net, flags = CASES[case]
    write_solver(settings, net)
    first = figures([caffes_log(flags)])
    Path("net.prototxt").unlink()
    assert convert("run.log", "again/s.prototxt").notes == []
    files = ["again/s.prototxt", "again/s_net.prototxt"]
    assert figures(judge.tool("caffe train -solver again/s.prototxt", files)) == first
    assert len(first) > 15


@pytest.mark.parametrize("case", CASES)
def test_our_log_holds_what_caffes_does_and_prints_the_same_figures_again(case):
    settings, net, flags = CASES[case]
    write_solver(settings, net)
    caffes_log(flags, "caffe.log")
    first = figures([our_log(flags)])
    assert recovered() == recovered("caffe.log")
    run("convert run.log again.yaml")
    assert figures(run("train -solver again.yaml")) == first


def test_our_log_has_the_flags_the_drawn_seed_and_where_the_data_was_found(monkeypatch):
    Path("model").mkdir()
    monkeypatch.chdir("model")
    write_solver("random_seed: -1")
    monkeypatch.chdir("..")
    first = run("train -solver model/solver.prototxt --set base_lr=0.02 -log_dir logs")
    assert convert(*Path("logs").iterdir(), "again.json").notes == []
    assert figures(run("train -solver again.json")) == figures(first)
    assert "lr = 0.02" in figures(first)


def test_our_log_names_its_precision_and_the_weights_that_overruled_the_solvers():
    run(f"train -solver {write_solver('max_iter: 1')}")
    flags = "--precision bf16 --set weights=unused --set snapshot_prefix=tuned"
    our_log(f"{flags} -weights run_iter_1.caffemodel")
    assert convert("run.log", "s.prototxt").notes[1] == "It ran with --precision bf16"
    assert read_solver("s.prototxt").param.weights == ["run_iter_1.caffemodel"]


def test_a_mean_in_a_folder_whose_name_is_not_utf8_is_logged_as_written():
    Path("caf\udce9").mkdir()
    for name in write_solver("max_iter: 1"), "net.prototxt", "db.binaryproto":
        Path(name).rename(f"caf\udce9/{name}")
    assert '    mean_file: "db.binaryproto"' in run("train -solver caf\udce9/solver.prototxt")


def test_a_terminal_is_spared_the_nets(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    assert not main(["train", "-solver", write_solver("max_iter: 1"), "-log_dir", "logs"])
    assert "Solving small" in sys.stderr.getvalue()
    assert "layer {" not in sys.stderr.getvalue()
    assert "layer {" in next(Path("logs").iterdir()).read_text()


def test_the_phases_become_the_net_that_was_written(log):
    convert("run.log", "s.prototxt")
    Path("net.prototxt").write_text(
        PHASED.replace("exclude { phase: TRAIN", "include { phase: TEST")
    )
    assert read_net("s_net.prototxt").param == read_net("net.prototxt").param


LAYERS = st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("xy")), max_size=6)
STAGES = st.lists(st.sampled_from(["", "a", "b", "net-1"]), max_size=2)


@given(st.lists(st.tuples(LAYERS, st.integers(0, 1), STAGES), min_size=1, max_size=4))
def test_any_nets_come_back_out_of_the_merged_one(logged):
    nets = [
        NetParameter(layer=[{"name": n, "type": t} for n, t in layers], state={"phase": phase, "stage": stages})
        for layers, phase, stages in logged
    ]  # fmt: skip
    merged, states = merge_nets(nets)
    for (layers, phase, _), state in zip(logged, states, strict=True):
        kept = [x for x in merged.layer if is_included(LayerDefinition(x, None), state)]
        assert ([(x.name, x.type) for x in kept], state.phase) == (layers, phase)


PREFIX = r"(?m)^I(\d{4} \S+) +\d+ "
OTHER_THREAD = "I0102 07:01:09.830057 7 solver.cpp:1] "
NOISE = f"libpng warning: iCCP\n\nSolving environment: done\n{OTHER_THREAD}Iteration 3, type: x\n"
SAVED = {
    "windows": lambda log: "\ufeffG:\\Caffe>SET A=1\r\n" + log.replace("\n", "\r\r\n") + "^C\0\0",
    "year": lambda log: re.sub(r"(?m)^I", "I2021", log),
    "no prefix": lambda log: re.sub(PREFIX + r"\S+ ", "", log),
    "docker": lambda log: "".join(f"[{i}.5] job | {x}" for i, x in enumerate(log.splitlines(True))),
    "noise": lambda log: re.sub(r"(?m)^(?=layer|display|  top)", NOISE, log),
    "workers": lambda log: log.replace("Solving", f"x\n{OTHER_THREAD}Creating test net (#0)\n{OTHER_THREAD}Solving"),
    "processes": lambda log: "".join(x + re.sub(PREFIX, r"I\1 7 ", x) for x in re.split(r"(?m)^(?=I\d)", log)),
    "failed start": lambda log: log[: log.index("conv")].replace("0.01", "5") + "\n" + log,
    "before states": lambda log: re.sub(r"(?ms)^state {.*?^}\n", "", log).replace("g test net", "g testing net"),
}  # fmt: skip


@pytest.mark.parametrize("way", SAVED)
def test_logs_as_they_are_saved(log, way):
    Path("saved").write_text(SAVED[way](log))
    assert recovered("saved") == recovered()
    assert len(convert("saved", "s.prototxt").files) == 2


def test_a_compressed_log_with_windows_paths(log):
    Path("a.log.gz").write_bytes(gzip.compress(log.replace('"db"', r'"data\\new\\1"').encode()))
    assert convert("a.log.gz", "s.prototxt").notes == ['It read "data/new/1", which is not here']
    Path("a.log.gz").write_bytes(Path("a.log.gz").read_bytes()[:-9])
    assert "a.log.gz: cannot unpack it" in refusal("convert a.log.gz s.prototxt")


def test_a_resumed_run_is_one_experiment_until_its_solver_changes():
    write_solver("random_seed: -1 max_iter: 4 snapshot: 2")
    resume = "-snapshot run_iter_2.solverstate"
    parts = [our_log(), our_log(resume), our_log(f"{resume} --set base_lr=0.5")]
    Path("run.log").write_text("".join(parts[:2]))
    assert len(convert("run.log", "s.prototxt").files) == 2
    Path("run.log").write_text("".join(parts))
    notes = convert("run.log", "s.prototxt").notes
    assert notes[1].startswith("s_2.prototxt is the run from line")
    assert notes[2].endswith(f"give {resume}")
    assert read_solver("s_2.prototxt").param.base_lr == 0.5
    assert figures(run(f"train -solver s_2.prototxt {resume}")) == figures(parts[2:])


def test_what_the_log_cannot_give_is_said_and_kept_in_the_solver(log):
    log = log.replace("Use CPU.", "Using GPUs 0, 1").replace("random_seed: 6\n", "")
    log = log.replace("Starting Optimization", "Finetuning from a.caffemodel")
    Path("run.log").write_text(log.replace('"run"', '"gone/run"').replace("Solving", ""))
    notes = convert("run.log", "s.prototxt").notes
    signs = "-weights a.caffemodel", "2 GPUs", "no random_seed", "A script", '"gone"'
    assert all(sign in note for sign, note in zip(signs, notes, strict=True))
    assert Path("s.prototxt").read_text().splitlines()[:4] == [f"# {x}" for x in notes[:4]]


def test_a_log_converts_as_its_solver_does(log):
    for source, target in ("run.log", "a.prototxt"), ("solver.prototxt", "b.prototxt"):
        convert(source, target, deploy=True)
    assert read_net("a.prototxt").param == read_net("b.prototxt").param


def test_a_net_that_glog_cut_short_is_refused_wherever_the_cut_falls():
    deep = "".join(layer("ReLU", "score -> score", name=f"{'r' * 500}{i}") for i in range(60))
    write_solver("max_iter: 1 solver_mode: CPU", data() + linear("data -> score", 4) + deep)
    log = caffes_log()
    assert "cuts a message at 30,000 characters" in refusal("convert run.log s.prototxt")
    start, end = log.rindex("\nlayer {") + 1, log.index("\nI", log.rindex("\nlayer {"))
    whole_layer = f'layer {{\n  name: "{"x" * (end - start - 20)}"\n}}'
    Path("run.log").write_text(log[:start] + whole_layer + log[end:])
    assert "cuts a message at 30,000 characters" in refusal("convert run.log s.prototxt")
    our_log()
    assert len(recovered()[0][1].layer) == 62


def test_a_log_cut_anywhere_gives_the_whole_experiment_or_an_error(log):
    right, refused = recovered(), 0
    for size in range(0, len(log), 151):
        Path("cut.log").write_text(log[:size])
        try:
            assert recovered("cut.log") == right
        except CaffeError:
            refused += 1
    assert 0 < refused < len(log) // 151


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("base_lr: 0.01", "50%base_lr: 0.01", ""),
        ("base_lr: 0.01", "base_lr: 0.0loading\n1", ""),
        ("display: 1", "[...]", ""),
        ("    pad: 1", "    gaps: 2", 'no field "gaps"'),
    ],
)
def test_a_spoilt_line_is_an_error_with_its_place(log, old, new, cause):
    Path("run.log").write_text(log.replace(old, new).replace("\n", "\r\n"))
    error = refusal("convert run.log s.prototxt")
    assert error.startswith(f"run.log:{log[: log.index(old)].count(chr(10)) + 1}: ")
    assert cause in error
    assert not list(Path().glob("s[._]*"))


def test_files_that_hold_no_experiment(log):
    Path("late.txt").write_text(log[log.index("Solving") :])
    Path("wide.log").write_text(log, "utf-16")
    assert "Is its start missing?" in refusal("convert late.txt s.prototxt")
    assert "UTF-16" in refusal("convert wide.log s.prototxt")
    assert "names no format" in refusal("convert solver.prototxt s.log")


def test_converting_a_log_does_not_import_torch(log):
    code = "import sys; from caffe_compat.convert import convert; convert('run.log', 's.prototxt'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_corpus
@pytest.mark.parametrize(
    "name",
    ["cifar100_73.42", "cifar10_94.75", "cifar10_slim_91.98", "mnist_99.75", "mnist_slim_99.72"],
)
def test_check_accepts_the_runs_of_simplenets_authors(name):
    convert(SHARED / f"papers/logs/{name}.log.xz", "s.prototxt")
    run("check s.prototxt")
