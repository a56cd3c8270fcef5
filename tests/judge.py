"""Real Caffe's answers: asked live if CAFFE_ROOT names an install, otherwise as recorded.

An answer is a dict of arrays, filed under a hash of its question in answers/<test module>.npz.
tools/record-answers writes those files anew.

With `fork`, that fork is asked instead: live if CAFFE_FORKS names a folder with an install of it.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest

ROOT = os.environ.get("CAFFE_ROOT")
FORKS = os.environ.get("CAFFE_FORKS")
RECORDING = bool(os.environ.get("CAFFE_RECORD"))
ANSWERS = Path(__file__).parent / "answers"

needs_live_caffe = pytest.mark.skipif(not ROOT, reason="needs real Caffe; set CAFFE_ROOT")

_heard = defaultdict(dict)


def ask(job, net="", given=None, fork=None, **options):
    """Run a job of caffe_worker.py. If Caffe refuses, the answer has only "refusal"."""
    given = given or {}
    question = [job, net, options, {k: v.tolist() for k, v in given.items()}]
    return _answer(question, lambda: ask_live(job, net, given, fork, **options), fork)


def ask_live(job, net="", given=None, fork=None, **options):
    with tempfile.TemporaryDirectory() as name:
        folder, worker = Path(name), _worker(_root(fork))
        (folder / "net.prototxt").write_text(net)
        np.savez(folder / "given.npz", **given or {})
        request = {"job": job, "folder": name, "cwd": str(Path.cwd()), **options}
        print(json.dumps(request), file=worker.stdin, flush=True)
        if int(worker.stdout.readline()):
            log = (folder / "log").read_text()
            return {"refusal": np.array(_messages(log, "F") or [log[-2000:]])}
        return dict(np.load(folder / "answer.npz"))


def tool(command, reads=(), writes=(), fork=None):
    """Run one of Caffe's programs here. Returns its log's messages, and leaves `writes` on disk.

    `reads` are the text files on which the answer depends.
    """
    program, *arguments = command.split()

    def live():
        words = [f"{_root(fork)}/bin/{program}", *arguments]
        run = subprocess.run(words, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr[-2000:]
        set_up = run.stderr.rpartition("Network initialization done.")[2]
        files = {name: np.frombuffer(Path(name).read_bytes(), np.uint8) for name in writes}
        return {"log": np.array("\n".join(_messages(set_up, "I")).encode()), **files}

    answer = _answer([command, [Path(name).read_text() for name in reads], writes], live, fork)
    for name in writes:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(answer[name].tobytes())
    return answer["log"].item().decode().splitlines()


def printed(script, fork=None):
    """What a script prints under real pycaffe."""

    def live():
        answer = ask_live("script", fork=fork, path=str(script))
        assert "refusal" not in answer, answer
        return answer

    return _answer([Path(script).read_text()], live, fork)["out"].item().decode()


def opencv(net, given, weights=""):
    """The outputs that OpenCV 4's reader gives for a prototxt, in the order of its layers."""
    np.savez("given.npz", **given)
    shutil.copy(Path(__file__).with_name("opencv_worker.py"), ".")
    tool(f"python opencv_worker.py {net} {weights}", [net], ["outputs.npz"])
    return list(np.load("outputs.npz").values())


def _messages(log, level):
    return [line.partition("] ")[2] for line in log.splitlines() if line.startswith(level)]


def _root(fork):
    if not fork:
        return ROOT
    return f"{FORKS}/{fork}" if FORKS and Path(FORKS, fork, "bin/python").exists() else None


def _answer(question, live, fork=None):
    question = [fork, *question] if fork else question
    module = Path(os.environ["PYTEST_CURRENT_TEST"].partition("::")[0]).stem.removeprefix("test_")
    key = hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()[:12]
    if RECORDING and _root(fork):
        _heard[module][key] = live()
        return _heard[module][key]
    assert key in _recorded(module), "this question is new: run tools/record-answers"
    if RECORDING:  # this judge is not installed, so its answers stay
        _heard[module][key] = _recorded(module)[key]
    return live() if _root(fork) else _recorded(module)[key]


@cache
def _recorded(module):
    answers = defaultdict(dict)
    for path in ANSWERS.glob(f"{module}.npz"):
        for name, array in np.load(path).items():
            key, _, part = name.partition(" ")
            answers[key][part] = array
    return answers


def save_recordings():
    for module, answers in _heard.items():
        arrays = {f"{key} {n}": a for key, answer in answers.items() for n, a in answer.items()}
        np.savez_compressed(ANSWERS / f"{module}.npz", **arrays)


@cache
def _worker(root):
    command = [f"{root}/bin/python", str(Path(__file__).with_name("caffe_worker.py"))]
    # One thread, because the worker forks.
    env = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LD_PRELOAD": ""}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    )
