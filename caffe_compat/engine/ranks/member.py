"""Joining a run as one of its ranks, and leaving it when any of them ends."""

import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist

from ...errors import CaffeError
from .group import UNLIMITED, Joined, Ranks
from .heartbeat import Heartbeat
from .place import Place

JOIN_TIMEOUT = timedelta(minutes=5)
SILENCE = timedelta(seconds=60)


@contextmanager
def joined(place: Place, check: Callable[[], None] = lambda: None) -> Iterator[Ranks]:
    """Any rank's failure is raised in all. Rank 0 calls `check` while it waits for the others."""
    try:
        with _following(place.launcher):
            store = _fresh_store(place, check)
            dist.init_process_group(
                "gloo", timeout=JOIN_TIMEOUT, world_size=place.count, rank=place.rank, store=store
            )
            # Ranks that we launched share a machine, where a silent one is only suspended.
            heartbeat = Heartbeat(UNLIMITED if place.store else SILENCE)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise CaffeError(
            f"rank {place.rank} of {place.count} could not join the others: {error}\n"
            "Between machines, GLOO_SOCKET_IFNAME must name the interface that connects them"
        ) from None
    try:
        with _following(place.launcher):
            yield Joined(heartbeat)
        heartbeat.end()
        if heartbeat.fault:
            raise CaffeError(heartbeat.fault)
    except (Exception, KeyboardInterrupt) as error:
        heartbeat.end(str(error) or type(error).__name__)
        own = heartbeat.failed == place.rank
        if isinstance(error, KeyboardInterrupt) or (own and not isinstance(error, CaffeError)):
            raise
        if place.store and place.rank and heartbeat.failed is not None:
            raise SystemExit(1) from None  # rank 0 reports it, on the same stderr
        raise error if own else CaffeError(heartbeat.fault) from None
    finally:
        dist.destroy_process_group()
        heartbeat.close()


def _fresh_store(place: Place, check: Callable[[], None]) -> dist.Store:
    """A part of the store that only the ranks of this attempt know.

    When torchrun restarts a run, its store still holds the addresses of the ranks that died.
    """
    store: dist.Store
    if place.store:
        store = dist.FileStore(place.store, place.count)
    else:  # at MASTER_ADDR
        store, *_ = next(dist.rendezvous("env://", place.rank, place.count, timeout=JOIN_TIMEOUT))
    store.set_timeout(JOIN_TIMEOUT)
    token = uuid.uuid4().hex
    if place.rank:
        store.set(f"hello {place.rank}", token)
        fresh = dist.PrefixStore(store.get(token).decode(), store)
        fresh.set(f"ready {place.rank}", "")
        return fresh
    fresh, deadline = dist.PrefixStore(token, store), time.monotonic() + JOIN_TIMEOUT.seconds
    while absent := [k for k in range(1, place.count) if not fresh.check([f"ready {k}"])]:
        check()
        if time.monotonic() > deadline:
            raise TimeoutError(f"rank {absent[0]} never came")
        for hello in (f"hello {k}" for k in absent):
            if store.check([hello]):
                store.set(store.get(hello).decode(), token)
        time.sleep(0.02)
    return fresh


@contextmanager
def _following(launcher: int) -> Iterator[None]:
    """If the launcher dies, stop with a snapshot as on SIGTERM, and then raise."""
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
