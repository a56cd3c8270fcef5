import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from caffe_compat.cli import main

from ..nets import refusal, run, stored, write_solver

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.mark.parametrize(
    "flags", ["train -solver {}", "train --solver={}", "train -solver={}", "-solver {} train"]
)
def test_flags_as_caffe_takes_them(flags):
    assert run(flags.format(write_solver("max_iter: 1")))[-1] == "Optimization Done."


def test_log_lines_have_glogs_prefix(capsys):
    main(["train", "-solver", write_solver("max_iter: 1")])
    # As in Caffe, the solver and each net are one message of many lines.
    lines = re.sub(
        r"(?<=from parameters: )(\n[a-z }].*)+", "", capsys.readouterr().err
    ).splitlines()
    assert len(lines) > 10
    assert all(re.match(r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ [\w.]+:\d+\] ", line) for line in lines)


def test_log_dir_gets_a_copy_of_the_log():
    log = run(f"train -solver {write_solver('max_iter: 1')} --log_dir=logs -alsologtostderr")
    (file,) = Path("logs").iterdir()
    assert [line.split("] ", 1)[-1] for line in file.read_text().splitlines()] == log


def test_a_name_that_the_locale_cannot_spell(monkeypatch):
    write_solver()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    run("convert solver.prototxt é.json")
    assert b"\\xe9.json" in sys.stdout.buffer.getvalue()


def test_sigterm_leaves_no_partial_file(monkeypatch):
    write_solver()
    before = set(Path().iterdir())
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        run("convert solver.prototxt out.json")
    assert set(Path().iterdir()) == before
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "caffe_compat", "--help"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (MemoryError(), "out of memory. Halve batch_size"),
        (RuntimeError("can't allocate memory: you tried to allocate 800 bytes."), "for another 800 bytes."),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has a total capacity of 8 GiB of which 1.06 GiB is free."), "for another 2.50 GiB, with 1.06 GiB free."),
    ],
)  # fmt: skip
def test_out_of_memory(error, said, monkeypatch):
    def exhaust(args):
        raise error

    monkeypatch.setattr("caffe_compat.cli.init.run", exhaust)
    assert said in refusal("init project")


def test_help_does_not_import_torch():
    code = (
        "import sys; from caffe_compat.cli import main; main([]); assert 'torch' not in sys.modules"
    )
    assert (
        "device_query"
        in subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        ).stdout
    )


def test_paths_are_also_found_beside_the_file_that_names_them(monkeypatch):
    write_solver("max_iter: 1")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run("train -solver ../solver.prototxt")
    assert stored("run_iter_1")


@no_gpu
def test_without_a_gpu():
    assert (
        "running on the CPU"
        in run(f"train -solver {write_solver('solver_mode: GPU max_iter: 1')}")[0]
    )
    assert refusal("train -solver solver.prototxt -gpu 0").startswith("-gpu 0: this PyTorch")
    assert refusal("device_query -gpu all").startswith("-gpu all: this PyTorch")


def test_a_bad_setting_is_blamed_on_its_flag():
    assert refusal(f"train -solver {write_solver()} --set lr_policy=fixd").startswith(
        "--set lr_policy=fixd: there is no lr_policy"
    )


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_time_model(phase):
    write_solver()
    log = "\n".join(run(f"time -model net.prototxt -phase {phase} -iterations 2"))
    for line in (
        "convolution_a\tforward:",
        "   scale_a\tbackward:",
        "Average Forward pass:",
        "Average Forward-Backward:",
        "Total Time:",
    ):
        assert float(re.search(rf"^{line} (\S+) ms\.$", log, re.MULTILINE)[1]) > 0


def test_time_solver_writes_nothing():
    assert re.fullmatch(
        r"Average Step: \S+ ms\.",
        run(f"time -solver {write_solver('snapshot: 1')} -iterations 3")[-3],
    )
    assert not list(Path().glob("run_*"))


def test_init_keeps_edited_files():
    run("init project")
    edited = Path("project/prototxt/simplenet/slim.prototxt")
    edited.write_text("# mine")
    run("init project")
    assert edited.read_text() == "# mine"
    assert Path("project/solvers/simplenet/digits.prototxt").is_file()
