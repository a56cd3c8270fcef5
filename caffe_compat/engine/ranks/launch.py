"""Starting the ranks of one machine with torchrun's process launcher.

Torchrun's agent is not used: it listens on every interface, ends the run on SIGHUP, and kills a
rank that takes 30 s over its last snapshot.
"""

import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, PContext, start_processes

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
    with tempfile.TemporaryDirectory(prefix="caffe-compat-") as folder:
        store = Path(folder, "store")
        others = _start(count, words, store)

        def check_started() -> None:
            if others.wait(0):
                raise CaffeError("another rank ended before training began")

        try:
            with joined(Place(0, count, store=str(store)), check_started) as ranks:
                yield ranks
            others.wait(EXIT_TIMEOUT, period=0.05)
        except CaffeError as error:
            failures = ended.failures if (ended := others.wait(0)) else {}
            # The launcher itself sends SIGTERM to those that are left.
            killed = [(i + 1, -x.exitcode) for i, x in failures.items() if x.exitcode < 0]
            deaths = [
                f"rank {k} was killed by signal {n}" for k, n in killed if n != signal.SIGTERM
            ]
            raise CaffeError(*error.args, *deaths) from None
        finally:
            others.close(timeout=EXIT_TIMEOUT)


def _start(count: int, words: Sequence[str], store: Path) -> PContext:
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)  # we report faults
    own = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONPATH": os.pathsep.join(sys.path)}
    places = (Place(k, count, k, count, os.getpid(), str(store)) for k in range(1, count))
    variables = dict(enumerate(place.variables() | own for place in places))
    arguments = dict.fromkeys(variables, ("-P", "-m", "caffe_compat", *words))
    handlers = {number: signal.getsignal(number) for number in signal.Signals}
    try:
        logs = DefaultLogsSpecs(str(store.parent))
        return start_processes("rank", sys.executable, arguments, variables, logs)
    finally:  # it takes over the signals by which a user asks for a snapshot
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
