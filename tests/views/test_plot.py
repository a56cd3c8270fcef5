import csv
import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat.errors import CaffeError
from caffe_compat.views.monitor.logs import read_runs
from caffe_compat.views.monitor.plot import plot

from .. import judge
from ..nets import SHARED, needs_corpus, refusal, run, write_solver

PREFIX = "I0102 07:01:09.830057 15437 solver.cpp:272] "


def write_log(*lines, path="train.log", end="\n"):
    Path(path).write_bytes("".join(PREFIX + line + end for line in lines).encode())
    return path


def curves(*paths, start=0):
    return [
        {each.label(measure): curve.points for measure, curve in each.curves.items()}
        for each in read_runs(paths, start)
    ]


def losses(**values):
    return [f"Iteration {name[1:]}, loss = {value}" for name, value in values.items()]


def legends(*paths, **options):
    return {
        axes.get_ylabel(): [text.get_text() for text in legend.get_texts()]
        for axes in plot(read_runs(paths), **options).axes
        if (legend := axes.get_legend())
    }


FULL = [
    "Iteration 0, Testing net (#0)",
    "Test loss: 3",
    "    Test net output #0: accuracy = 0.25",
    "    Test net output #1: loss = 3 (* 1 = 3 loss)",
    "Iteration 0, Testing net (#1)",
    "    Test net output #0: per class = 0.5",
    "    Test net output #1: per class = 0.75",
    "    Test net output #2: error = 7",
    "Iteration 0 (-1.4e-45 iter/s, 0.3s/10 iters), loss = 2.5",
    "    Train net output #0: loss1/loss = 5 (* 0.3 = 1.5 loss)",
    "    Train net output #1: loss1/top-5 = 0.125",
    "    Train net output #2: loss2/loss = 1 (* 1 = 1 loss)",
    "Iteration 0, lr = 0.01",
    "MultiStep Status: Iteration 5, step = 1",
    "Iteration 10, loss = 1.25",
    "Iteration 10, lr = 1e-006",
]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r", " \n"])
def test_every_kind_of_line(end):
    assert curves(write_log(*FULL, end=end)) == [
        {
            "test total loss": {0: 3},
            "test accuracy": {0: 0.25},
            "test loss": {0: 3},
            "test #1 per class[0]": {0: 0.5},
            "test #1 per class[1]": {0: 0.75},
            "test #1 error": {0: 7},
            "train total loss": {0: 2.5, 10: 1.25},
            "train loss1/loss": {0: 5},
            "train loss1/top-5": {0: 0.125},
            "train loss2/loss": {0: 1},
            "lr": {0: 0.01, 10: 1e-6},
        }
    ]


def test_lines_of_early_caffe_and_of_nvidias():
    log = write_log(
        "Iteration 5, Testing net",
        "Test score #0: 0.98",
        "Iteration 6 (3.2 iter/s, 31s/100 iter), 0.1/90ep, loss = 6.9",
        "Iteration 6, lr = 0.1, m = 0.9",
    )
    assert curves(log) == [
        {"test score #0": {5: 0.98}, "train total loss": {6: 6.9}, "lr": {6: 0.1}}
    ]


def test_our_log_gives_the_curves_of_caffes():
    solver = write_solver("test_iter: 2 test_interval: 4 display: 2 max_iter: 8")
    theirs = judge.tool(f"caffe train -solver {solver}", [solver, "net.prototxt"])
    (theirs,) = curves(write_log(*theirs))
    run(f"train -solver {solver} -log_dir logs")
    (ours,) = curves(*Path("logs").iterdir())
    assert list(ours["test accuracy"]) == [0, 4, 8]
    assert ours == {name: pytest.approx(points, rel=1e-3) for name, points in theirs.items()}


@needs_corpus
def test_a_long_log_from_windows():
    (found,) = curves(SHARED / "corpus/Coderx7-SimpleNet/mnist_slim.log")
    assert len(found["train total loss"]) == len(found["lr"]) == 1125
    assert len(found["test accuracy"]) == 188
    assert (found["test accuracy"][112200], found["lr"][112400]) == (0.9968, 1e-6)


@pytest.mark.parametrize(
    "word", ["nan", "-nan", "-nan(ind)", "1.#QNAN", "-1.#IND", "inf", "1.#INF"]
)
def test_a_loss_that_is_not_finite(word):
    value = "inf" if "inf" in word.lower() else "nan"
    log = write_log(*losses(i0=1, i10=word, i20=word))
    assert legends(log) == {"loss": [f"train loss ({value} at 10)"]}


@pytest.mark.parametrize("word", ["Resuming from a", "Restoring previous solver status from a"])
def test_a_resumed_run_replaces_what_came_after_its_snapshot(word):
    log = write_log(*losses(i0=4, i10=3, i20=2, i30=9), word, *losses(i10=3.5, i20=1))
    assert curves(log) == [{"train total loss": {0: 4, 10: 3.5, 20: 1}}]


def test_a_file_that_resumes_from_the_last_snapshot_of_the_one_before_continues_it():
    def saved(name):
        return f"Snapshotting solver state to binary proto file {name}"

    files = {
        "first": [*losses(i0=4), saved("a"), *losses(i10=3), saved("b"), *losses(i20=9)],
        "rest": ["Resuming from b", *losses(i20=2)],
        "branch": ["Resuming from a", *losses(i10=5)],
    }
    for name, lines in files.items():
        Path(write_log(*lines)).rename(name)
    first, rest, branch = {0: 4, 10: 3, 20: 9}, {0: 4, 10: 3, 20: 2}, {10: 5}
    assert [run["train total loss"] for run in curves(*files)] == [rest, branch]
    assert [run["train total loss"] for run in curves("first", "branch")] == [first, branch]


def test_logs_joined_end_to_end_are_runs_of_their_own():
    failed = "Resuming from missing.solverstate"
    log = write_log(*losses(i0=4, i10=3), failed, *losses(i0=5, i20=2), *losses(i10=1))
    assert [list(each["train total loss"]) for each in curves(log)] == [[0, 10], [0, 20], [10]]
    assert [each.name for each in read_runs([log])] == ["train (1)", "train (2)", "train (3)"]


def test_a_log_cut_anywhere_gives_no_wrong_value():
    whole = Path(write_log(*FULL)).read_bytes()
    (right,) = curves("train.log")
    for size in range(whole.index(b"Test net"), len(whole)):
        Path("cut.log").write_bytes(whole[:size] + b"\0\0" * (size % 2))
        for label, points in curves("cut.log")[0].items():
            assert points.items() <= (right.get(label) or right[f"{label}[0]"]).items()


@given(st.lists(st.floats(width=32), min_size=1, max_size=5), st.binary(max_size=20))
def test_any_value_is_read_back_among_noise(values, noise):
    lines = (f"\n{PREFIX}Iteration {i}, loss = {v:g}\n".encode() for i, v in enumerate(values))
    Path("train.log").write_bytes(noise.join(lines))
    read = list(curves("train.log")[0]["train total loss"].values())
    assert read == pytest.approx(values, rel=1e-5, nan_ok=True)


def test_curves_go_to_their_panels():
    assert legends(write_log(*FULL)) == {
        "loss": ["train total loss", "train loss1/loss", "train loss2/loss", "test loss"],
        "accuracy": ["train loss1/top-5", "test accuracy (best 0.25 at 0)"],
        "other outputs": ["test #1 error"],
    }


def test_runs_are_named_by_what_tells_their_files_apart():
    for folder in "ab":
        Path(folder).mkdir()
        write_log(*losses(i0=1), path=f"{folder}/train.log")
    assert legends("a/train.log", "b/train.log") == {
        "loss": ["train loss, a/train", "train loss, b/train"]
    }


def test_from_and_smooth():
    log = write_log(*losses(i0=100, i1=1, i2=3, i3=8))
    (line,) = plot(read_runs([log], start=1), smooth=2).axes[0].lines
    assert line.get_xydata().tolist() == [[1, 1], [2, 2], [3, 5.5]]
    with pytest.raises(CaffeError, match="nothing from iteration 4 on"):
        read_runs([log], start=4)


def test_a_wide_range_gets_a_log_scale_unless_it_has_negatives():
    def scale(**values):
        return plot(read_runs([write_log(*losses(**values))])).axes[0].get_yscale()

    assert [scale(i0=2, i1=1), scale(i0=80, i1=1, i2=math.inf)] == ["linear", "log"]
    assert scale(i0=80, i1=1, i2=-1) == "linear"


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_pictures(name, start):
    run(f"plot {write_log(*FULL)} -o {name}")
    assert Path(name).read_bytes().startswith(start)


def test_csv():
    write_log("Iteration 0, lr = 0.5", *losses(i0=-2, i10=1), path="a.log")
    write_log("Iteration 5, Testing net (#0)", "Test net output #0: x = nan", path="b.log")
    run("plot a.log b.log --out curves.csv")
    assert Path("curves.csv").read_text().splitlines() == [
        "run,iteration,lr,train total loss,test x",
        "a,0,0.5,-2.0,",
        "a,10,,1.0,",
        "b,5,,,nan",
    ]


def test_names_stay_text():
    names = ["=1+1", "+a", "-a", "@a", "_a", r"$\frac$", '<b>"a",&']
    for name in names:
        output = f"Train net output #0: {name}\x1b = 1"
        write_log("Iteration 0, lr = 1", output, path=f"{name}.log")
    logs = " ".join(f"./{name}.log" for name in names)
    run(f"plot {logs} -o a.csv")
    heading, *rows = csv.reader(Path("a.csv").read_text().splitlines())
    assert heading[3:] == [rf"train {name}\x1b" for name in names]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", *names[4:]]
    run(f"plot {logs} -o a.svg")
    texts = set(ElementTree.parse("a.svg").getroot().itertext())
    assert {rf"train {name}\x1b, {name}" for name in names} <= texts


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.log", "none.log: No such file"),
        ("other.log", 'it has no line like "Iteration 100, loss = 0.5"'),
        ("many.log", "these logs have 301;"),
        ("wide.log", "saved as UTF-16"),
        ("train.log out.png", "give --out out.png"),
        ("train.log -o a.gif", "must end in .png, .svg, .pdf or .csv"),
        ("log.csv train.log -o ./log.csv", "is an input too"),
        ("train.log -o a.csv --smooth 2", "--smooth is for pictures"),
        ("train.log -o none/a.csv", "cannot write none/a.csv"),
    ],
)
def test_refusals_write_nothing(arguments, cause):
    text = Path(write_log(*FULL)).read_text()
    Path("wide.log").write_text(text, "utf-16")
    Path("log.csv").write_text(text)
    write_log(*(f"Iteration {301 - i}, loss = 1" for i in range(301)), path="many.log")
    write_log("Solving", path="other.log")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refusal(f"plot {arguments}")
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_plot_does_not_import_torch():
    code = "import sys; from caffe_compat.cli import main; main(['plot', 'train.log']); assert 'torch' not in sys.modules"
    write_log(*FULL)
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path("curves.png").exists()


def test_the_best_score_is_not_that_of_the_untrained_net():
    scores = enumerate([1, 0.5, 0.25])
    write_log(*(f"Iteration {i}, Testing net\nTest net output #0: acc = {x}" for i, x in scores))
    assert legends("train.log")["accuracy"] == ["test acc (best 0.5 at 1)"]
