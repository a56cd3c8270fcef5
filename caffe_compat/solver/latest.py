"""The order of the snapshots under a prefix, and which of them `-snapshot latest` means."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import CaffeError
from ..glog import log
from ..proto.schema import SolverState
from ..proto.weights.files import read_weights
from .names import SnapshotNames
from .state import find_model, read_state


def standing(state: SolverState) -> tuple[int, int]:
    """Greater for a later run, and within a run for a later iteration."""
    return state.resume.run, state.iter


def last_standing(names: SnapshotNames) -> tuple[int, int]:
    """The greatest under a prefix. Run 0 means that it has no snapshot."""
    found = [(0, 0)]
    for path in names.states():
        with suppress(CaffeError):
            found.append(standing(read_state(path, with_history=False)))
    return max(found)


def latest_snapshot(names: SnapshotNames) -> Path | None:
    """The furthest whole snapshot of the last run, or None if there is no snapshot.

    Our snapshots carry their run's number, which is trusted over dates, since copying changes
    those. Dates tell only whether the newest is Caffe's or an old release's, which have no number.
    """
    if not (paths := names.states()):
        return None
    states = {}
    for path in paths:
        try:
            states[path] = read_state(path, with_history=False)
        except CaffeError as damage:
            log.warning(f"Passing over a snapshot: {damage}")
    by_date = sorted(states, key=lambda p: (p.stat().st_mtime, states[p].iter), reverse=True)
    if not (newest := _first_whole(by_date, states)):
        raise CaffeError(f"-snapshot latest: none of the snapshots {names.start}* is whole")
    last = states[newest]
    later = [p for p in by_date[by_date.index(newest) :] if standing(states[p]) > standing(last)]
    if not last.resume.HasField("run"):
        later = [p for p in later if _identity(states[p]) == _identity(last)]
    later.sort(key=lambda p: standing(states[p]), reverse=True)
    return _first_whole(later, states) or newest


def _identity(state: SolverState) -> tuple[int, int]:
    """What the snapshots of one run have in common, if they carry no run number."""
    return state.resume.first_weights, state.resume.settings


def _first_whole(paths: Iterable[Path], states: dict[Path, SolverState]) -> Path | None:
    for path in paths:
        try:
            read_state(path)
            read_weights(find_model(path, states[path].learned_net))
        except CaffeError as damage:
            log.warning(f"Passing over a snapshot: {damage}")
        else:
            return path
    return None
