"""The progress bar, TensorBoard and `debug_info`."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np
import pytest
from rich.text import Text

from caffe_compat.cli import main

from .. import judge
from ..nets import AUGMENTED, chain, conv, data, layer, linear, run, stored, write_solver
from .test_snapshots import RESUME, TRAIN

TESTED = "test_iter: 2 test_interval: 5"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_terminal(command):
    with contextlib.redirect_stderr(Terminal()) as terminal:
        assert main(command.split()) == 0
    return Text.from_ansi(terminal.getvalue()).plain


def figures(log, start):
    return [float(line.split(" = ")[1].split()[0]) for line in log if re.match(start, line)]


@pytest.mark.parametrize("width", [120, 30])
def test_on_a_terminal_a_bar_replaces_the_displays_but_log_dir_has_them(monkeypatch, width):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(width))
    log = run(f"train -solver {write_solver(TESTED)}")
    shown = on_terminal(f"{TRAIN} -log_dir logs --set snapshot_prefix=again")
    loss, accuracy = figures(log, "Iteration 10, loss")[0], figures(log, " +Test.*accuracy")[-1]
    for part in "10/10", f"loss {loss:#.4g}", "lr 0.01", f"test accuracy {accuracy:.2%}":
        assert part in shown.rpartition("Testing net")[2]
    assert "Test net output #0" in shown
    assert "Train net output" not in shown
    (file,) = Path("logs").iterdir()
    assert len(file.read_text().splitlines()) == len(log)


def test_redirected_there_is_no_bar_even_if_colour_is_forced(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert not any(
        "\x1b" in line or "10/10" in line for line in run(f"train -solver {write_solver()}")
    )


def test_tensorboard_holds_the_logs_figures_once_after_a_resume():
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    log = run(f"train -solver {write_solver(f'{TESTED} snapshot: 5')} --tensorboard board")
    run(f"{TRAIN} {RESUME} --tensorboard board")
    events = reader.EventAccumulator("board").Reload()
    for tag, line, steps in [
        ("solver/loss", r"Iteration \d+ \(", range(10)),
        ("solver/lr", r"Iteration \d+, lr", range(10)),
        ("train/accuracy", " +Train.*accuracy", range(10)),
        ("test/loss", " +Test.*loss", [0, 5, 10]),
    ]:
        assert [event.step for event in events.Scalars(tag)] == list(steps)
        values = [event.value for event in events.Scalars(tag)]
        np.testing.assert_allclose(values, figures(log, line), rtol=1e-5)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_or_event_file_on_a_full_disk_costs_one_warning_each(monkeypatch):
    pytest.importorskip("tensorboard")
    command, real_open = f"train -solver {write_solver()} -log_dir a --tensorboard b", io.open

    def on_full_disk(path, mode="r", *args, **options):
        if re.search("tfevents|log.INFO", str(path)):
            path, mode = "/dev/full", mode.replace("x", "w")
        return real_open(path, mode, *args, **options)

    for name in "io.open", "builtins.open":
        monkeypatch.setattr(name, on_full_disk)
    log = run(command)
    assert sum("No space left on device" in line for line in log) == 2
    assert log[-1] == "Optimization Done."


BRANCHED = (
    data(AUGMENTED)
    + linear("data -> frozen", 5, "param { lr_mult: 0 } param { lr_mult: 0 }")
    + conv("data -> a", 2, "kernel_size: 3 bias_term: false")
    + chain("a")
    + linear("a -> b", 5, "param { lr_mult: 0 }")
    + linear("b -> c", 5, 'param { name: "w" }')
    + layer("Eltwise", "frozen b c -> d")
    + linear("d -> score", 4)
    + layer("Accuracy", "score label -> accuracy")
    + layer("SoftmaxWithLoss", "score label -> loss")
)


def test_debug_info_gives_caffes_lines():
    settings = "debug_info: true max_iter: 3 display: 2 iter_size: 2 test_iter: 1 test_interval: 3"
    ours = run(f"train -solver {write_solver(settings, BRANCHED)}")
    theirs = judge.tool(f"caffe {TRAIN}", ["solver.prototxt", "net.prototxt"])
    # Caffe lists BatchNorm's statistics too, whose gradients are always 0.
    theirs = [line for line in theirs if not re.search(r"Backward.*batchnorm_a, param", line)]
    ours, theirs = ([x.split(": ") for x in log if "ward] Layer" in x] for log in (ours, theirs))
    assert [words for words, _ in ours] == [words for words, _ in theirs]
    np.testing.assert_allclose(*([float(n) for _, n in log] for log in (ours, theirs)), rtol=1e-4)


def test_debug_info_sums_up_all_the_blobs():
    log = run(
        f"train -solver {write_solver('debug_info: true max_iter: 1 weight_decay: 0 base_lr: 1', BRANCHED)}"
    )
    (line,) = (line for line in log if "All net params (data, diff): L1 norm" in line)
    steps = np.concatenate([v.ravel() for k, v in stored("run_iter_1").items() if "history" in k])
    diffs = [float(number) for number in re.findall(r", ([\d.]+)\)", line)]
    np.testing.assert_allclose(diffs, [np.linalg.norm(steps, p) for p in (1, 2)], rtol=1e-5)
