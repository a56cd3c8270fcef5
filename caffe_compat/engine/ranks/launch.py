"""Starting the ranks of one machine, joining a run, and leaving it with no process behind."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from ...errors import CaffeError
from .group import Joined, Ranks
from .place import STORE_VARIABLE, Place
from .pulse import Pulse

JOIN_TIMEOUT = timedelta(minutes=5)
EXIT_TIMEOUT = 5  # seconds


@contextmanager
def launched(count: int, words: Sequence[str]) -> Iterator[Ranks]:
    """Be rank 0 of `count`, and start the others on this machine with the same command line."""
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    # They meet in a file and talk over loopback, so nothing is open to the network.
    for backend in "GLOO", "NCCL":
        os.environ.setdefault(f"{backend}_SOCKET_IFNAME", socket.if_indextoname(1))
    with tempfile.TemporaryDirectory(prefix="caffe-compat-") as folder:
        path = str(Path(folder, "store"))
        store = dist.FileStore(path, count)
        places = (Place(k, count, k, count, launcher=os.getpid()) for k in range(1, count))
        others = {place.rank: _start(place, path, words) for place in places}
        patience = 0
        try:
            while not store.check([f"ready {rank}" for rank in others]):
                if any(process.poll() is not None for process in others.values()):
                    raise CaffeError("another rank ended before training began")
                time.sleep(0.05)
            patience = EXIT_TIMEOUT
            with _member(Place(0, count), store) as ranks:
                yield ranks
        except CaffeError as error:
            codes = {rank: process.poll() or 0 for rank, process in others.items()}
            deaths = [f"rank {k} was killed by signal {-c}" for k, c in codes.items() if c < 0]
            raise CaffeError("\n".join([str(error), *deaths])) from None
        finally:
            for process in others.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(patience)
                process.kill()
                process.wait()


def _start(place: Place, store: str, words: Sequence[str]) -> subprocess.Popen[bytes]:
    variables = place.variables() | {
        STORE_VARIABLE: store,
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-P", "-m", "caffe_compat", *words]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | variables)


@contextmanager
def joined(place: Place) -> Iterator[Ranks]:
    """Take the place that a launcher gave this process."""
    store = None
    if path := os.environ.get(STORE_VARIABLE):
        store = dist.FileStore(path, place.count)
        store.set(f"ready {place.rank}", "")
    with _member(place, store) as ranks:
        yield ranks


@contextmanager
def _member(place: Place, store: dist.Store | None) -> Iterator[Ranks]:
    """Without a store, the ranks meet at MASTER_ADDR. Any rank's failure is raised in all."""
    try:
        with _following(place.launcher):
            dist.init_process_group(
                "gloo", timeout=JOIN_TIMEOUT, world_size=place.count, rank=place.rank, store=store
            )
            pulse = Pulse()
    except (RuntimeError, ValueError) as error:
        raise CaffeError(
            f"rank {place.rank} of {place.count} could not join the others: {error}\n"
            "Between machines, GLOO_SOCKET_IFNAME must name the interface that connects them"
        ) from None
    try:
        with _following(place.launcher):
            yield Joined(pulse)
        pulse.end()
        if pulse.fault:
            raise CaffeError(pulse.fault)
    except (Exception, KeyboardInterrupt) as error:
        pulse.end(str(error) or type(error).__name__)
        own = pulse.failed == place.rank
        if isinstance(error, KeyboardInterrupt) or (own and not isinstance(error, CaffeError)):
            raise
        if store and place.rank and pulse.failed is not None:
            raise SystemExit(1) from None  # rank 0 reports it, on the same stderr
        raise error if own else CaffeError(pulse.fault) from None
    finally:
        dist.destroy_process_group()
        pulse.close()


@contextmanager
def _following(launcher: int) -> Iterator[None]:
    """Take the launcher's death as SIGTERM, and then as a fault: the run has not finished."""
    ended, orphaned = threading.Event(), threading.Event()

    def watch() -> None:
        while launcher and not ended.wait(0.5):
            if os.getppid() != launcher:
                orphaned.set()
                os.kill(os.getpid(), signal.SIGTERM)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
    if orphaned.is_set():
        raise CaffeError("its launcher has died")
