"""Starting the ranks of one machine, and leaving no process behind."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ...errors import CaffeError
from .group import Ranks
from .member import joined
from .place import Place

EXIT_TIMEOUT = 5  # seconds


@contextmanager
def launched(count: int, words: Sequence[str]) -> Iterator[Ranks]:
    """Be rank 0 of `count`, and start the others on this machine with the same command line."""
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    # They meet in a file and talk over loopback, so nothing is open to the network.
    for backend in "GLOO", "NCCL":
        os.environ.setdefault(f"{backend}_SOCKET_IFNAME", socket.if_indextoname(1))
    others: dict[int, subprocess.Popen[bytes]] = {}

    def check_started() -> None:
        if any(process.poll() is not None for process in others.values()):
            raise CaffeError("another rank ended before training began")

    with tempfile.TemporaryDirectory(prefix="caffe-compat-") as folder:
        store = str(Path(folder, "store"))
        try:
            for k in range(1, count):
                others[k] = _start(Place(k, count, k, count, os.getpid(), store), words)
            with joined(Place(0, count, store=store), check_started) as ranks:
                yield ranks
        except CaffeError as error:
            codes = {rank: process.poll() or 0 for rank, process in others.items()}
            deaths = [f"rank {k} was killed by signal {-c}" for k, c in codes.items() if c < 0]
            raise CaffeError("\n".join([str(error), *deaths])) from None
        finally:
            deadline = time.monotonic() + EXIT_TIMEOUT
            for process in others.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
                process.kill()
                process.wait()


def _start(place: Place, words: Sequence[str]) -> subprocess.Popen[bytes]:
    variables = place.variables() | {
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-P", "-m", "caffe_compat", *words]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | variables)
