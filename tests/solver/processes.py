"""Our command line in other processes, forked from one that has imported everything."""

import gc
import multiprocessing
import os
import sys
import time
from pathlib import Path

from caffe_compat.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")  # conftest.py names what it imports
PATIENCE = 120  # seconds


def _run(command, log, variables, prepare):
    gc.freeze()  # a collection would copy the server's pages, and hold up a rank's heartbeat
    os.environ.update(variables)
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    if prepare:
        prepare()
    sys.exit(main(command.split()))


class Started:
    """`prepare` is called in the new process, before the command."""

    def __init__(self, command, log="log", variables=(), prepare=None):
        self._log = Path(log).absolute()
        self._log.write_text("")
        self.process = _CONTEXT.Process(target=_run, args=(command, self._log, variables, prepare))
        self.process.daemon = True
        self.process.start()

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.log or not self.process.is_alive())
        assert text in self.log

    def status(self):
        self.process.join(PATIENCE)
        return self.process.exitcode


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
