"""A lock that keeps two runs from writing snapshots under the same prefix."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import CaffeError
from ..glog import log
from .names import SnapshotNames
from .state import checksum, read_state


@contextmanager
def claimed(names: SnapshotNames) -> Iterator[None]:
    """Keep other processes off a prefix, if its folder exists. Claims within a process nest.

    The lock is the system's, so it ends with the process, whether or not its file is left.
    """
    path = names.folder.resolve() / names.lock
    lock = FileLock(path, timeout=0, thread_local=False, is_singleton=True)
    try:
        held = path.parent.is_dir() and lock.acquire()
    except Timeout:
        raise CaffeError(
            f"another live run is writing the snapshots {names.start}*. "
            "End it, or give this one another snapshot_prefix"
        ) from None
    except (OSError, NotImplementedError) as error:  # some network disks have no locks
        log.info(f"Going on without the lock {path}: {error}")
        held = False
    try:
        if lock.lock_counter <= 1:
            _tidy_after_a_kill(names)
        yield
    finally:
        if held:
            if lock.lock_counter == 1:
                with suppress(OSError):  # Windows refuses, and removes it on release
                    path.unlink()
            lock.release()


def _tidy_after_a_kill(names: SnapshotNames) -> None:
    """Finish a snapshot whose model alone had taken its name, and remove any other part."""
    for left in names.leftovers():
        for staged in left.glob("*.solverstate*"):
            with suppress(CaffeError, OSError):
                state, place = read_state(staged, with_history=False), names.folder / staged.name
                model = names.folder / Path(state.learned_net).name
                if not place.exists() and checksum(model) == state.resume.model:
                    staged.replace(place)
        with suppress(OSError):
            shutil.rmtree(left) if left.is_dir() else left.unlink()
