"""The machine that jobs run on, and the processes that they run in."""

import multiprocessing
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path

import torch

from caffe_compat.cli import main

from ..figures import ROOT

# A process is asked to stop this long before the deadline, and is killed if it has not by then.
STOP_SECONDS = 10

# Forked from a server that has done the imports, a job starts at once, and a crash costs only it.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["caffe_compat.papers.reproduce", __name__])


class OutOfTime(Exception):
    pass


class Failed(Exception):
    pass


@dataclass
class Site:
    work: Path  # for what outlasts a call: runs, test outcomes, results not yet filed
    log: Path
    source: Path | None = None  # of the published data files, and ImageNet weights
    trial: bool = False  # on the CPU, with every job cut to a few steps
    device: str = "a GPU"
    deadline: float = float("inf")  # by time.monotonic
    absent_data: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)  # such as of a node that ran plain

    @property
    def software(self) -> str:
        found = (next(iter(distributions(name=name)), None) for name in ("torch", "triton"))
        return ", ".join(f"{each.name} {each.version}" for each in found if each)

    def caffe_compat(self, *words: object) -> None:
        self._run(_command, list(map(str, words)), allowed=[0])

    def python(self, *words: object, allowed: Sequence[int] = (0,), **env: str) -> None:
        self._run(_python, list(map(str, words)), env, allowed=allowed)

    def _run(self, target: Callable[..., None], *args: object, allowed: Sequence[int]) -> None:
        self.log.touch()
        logged = self.log.stat().st_size
        process = _processes.Process(target=_logged, args=(self.log, target, *args))
        process.start()
        try:
            process.join(min(self.deadline - STOP_SECONDS - time.monotonic(), 10**6))
        finally:
            if late := process.is_alive():
                for number in signal.SIGTERM, signal.SIGKILL:
                    try:
                        os.killpg(process.pid, number)
                    except ProcessLookupError:  # it has ended, or has yet to make its group
                        process.kill()
                    process.join(STOP_SECONDS)
        lines = self.log.read_bytes()[logged:].decode(errors="replace").splitlines()
        warnings = (line.partition("] ")[2] for line in lines if re.match(r"W\d{4} ", line))
        self.warnings |= dict.fromkeys(warnings)
        if late:
            raise OutOfTime
        if process.exitcode not in allowed:
            raise Failed("\n    ".join([f"status {process.exitcode}", *lines[-12:]]))


def gpu_name() -> str | None:
    """Asked in another process, so that this one holds no part of the card."""
    with _processes.Pool(1) as pool:
        return pool.apply(_gpu_name)


def _gpu_name() -> str | None:
    return torch.cuda.get_device_name(0) if torch.cuda.is_available() else None


def _logged(log: Path, target: Callable[..., None], *args: object) -> None:
    os.setpgid(0, 0)  # so that its own children stop with it
    file = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in 1, 2:
        os.dup2(file, stream)
    target(*args)


def _command(words: list[str]) -> None:
    sys.exit(main(words))


def _python(words: list[str], env: dict[str, str]) -> None:
    os.chdir(ROOT)
    os.execve(sys.executable, [sys.executable, "-u", *words], os.environ | env)
