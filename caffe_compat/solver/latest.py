"""Finding the snapshot that `-snapshot latest` means."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import CaffeError
from ..glog import log
from ..proto.weights import read_weights
from .names import SnapshotNames
from .snapshot import find_model, read_state


def latest_snapshot(names: SnapshotNames) -> Path | None:
    """The furthest whole snapshot of the run that wrote last, or None if there is no snapshot.

    Neither half is enough: an earlier run may have gone further, and copying shuffles the dates.
    """
    iterations = names.states()
    if not iterations:
        return None
    by_date = sorted(iterations, key=lambda p: (p.stat().st_mtime, iterations[p]), reverse=True)
    if not (found := next(_whole(by_date), None)):
        raise CaffeError(f"-snapshot latest: none of the snapshots {names.start}* is whole")
    newest, run = found
    further = [p for p in by_date[by_date.index(newest) :] if iterations[p] > iterations[newest]]
    further.sort(key=iterations.__getitem__, reverse=True)
    return next((path for path, other in _whole(further) if other == run), newest)


def _whole(paths: list[Path]) -> Iterator[tuple[Path, tuple[int, int]]]:
    """Each readable state that has a readable model, with what tells its run from others."""
    for path in paths:
        try:
            state = read_state(path)
            read_weights(find_model(path, state.learned_net))
        except CaffeError as damage:
            log.warning(f"Passing over a snapshot: {damage}")
        else:
            yield path, (state.resume.first_weights, state.resume.settings)
