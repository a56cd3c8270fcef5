"""Snapshots on disk: a caffemodel and a solverstate, written off the training thread."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from ..engine.arena import Arena
from ..errors import CaffeError
from ..files import StrPath, write_atomically
from ..glog import log
from ..graph.net import Net
from ..graph.weights import check_savable, load_weights, write_model
from ..proto import hdf5
from ..proto.binary import blob_chunks, blob_fits, blob_to_array, check_size, describe, read_binary
from ..proto.definitions import SolverDefinition
from ..proto.schema import Message, SolverState
from ..proto.weights import read_weights
from ..proto.wire import embed
from .keep import Keeper
from .names import SnapshotNames


class SnapshotWriter:
    def __init__(
        self, solver: SolverDefinition, net: Net, arena: Arena, keep: int | None = None
    ) -> None:
        self._solver, self._net, self._arena = solver, net, arena
        self.names = SnapshotNames(solver)
        self._keeper = Keeper(self.names, keep) if keep else None
        self._newest: StrPath | None = None  # the last whole solverstate of this run
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def check(self) -> None:
        """Make the folder, and fail now if a snapshot would fail later."""
        check_savable(self._net, self.names.hdf5, self._solver.param.snapshot_diff)
        if not self.names.hdf5:
            size = sum(slot.nbytes for slot in self._arena.history)
            check_size(f"{self._solver.origin}: its solverstate", size)
        folder = self.names.folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = f"cannot write snapshots in {folder}: {error.strerror}"
            raise self._solver.error(cause, "snapshot_prefix") from None

    def remove_leftovers(self) -> None:
        """Those of a run that was killed as it wrote."""
        for path in self.names.leftovers():
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def write(self, state: Message) -> None:
        """Copy the arena now and write it in the background. `state` lacks only the arrays."""
        self.wait()
        self.check()
        arena, net, is_hdf5 = self._arena, self._net, self.names.hdf5
        state.learned_net, state_path = self.names.pair(state.iter)
        weights, history = arena.frozen(arena.weights), [arena.frozen(h) for h in arena.history]
        diffs = arena.frozen(arena.gradients) if self._solver.param.snapshot_diff else None
        form = "HDF5" if is_hdf5 else "binary proto"
        log.info(f"Snapshotting to {form} file {state.learned_net}")
        log.info(f"Snapshotting solver state to {form} file {state_path}")

        def write_both() -> None:
            for learnable in net.learnables:
                if not np.isfinite(weights(learnable.blob)).all():
                    cause = (
                        f"its weights are not finite at iteration {state.iter}, so were not saved"
                    )
                    raise learnable.users[0][0].error(cause)
            with self._staged(state.iter) as (model_file, state_file):
                write_model(model_file, net, weights, diffs, is_hdf5)
                if self._keeper:
                    self._keeper.add(state.iter, model_file)
                    state.resume.written.extend(self._keeper.written)
                arrays = (slot(learnable.blob) for slot in history for learnable in net.learnables)
                (hdf5.write_state if is_hdf5 else _write_state)(state_file, state, arrays)
            self._newest = state_path
            if self._keeper:
                self._keeper.prune()

        self._writing = self._thread.submit(write_both)

    def wait(self) -> None:
        """Finish the snapshot being written, and raise its error if it failed."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def poll(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def resumed_from(self, path: StrPath, state: Message) -> None:
        self._newest = path
        if self._keeper:
            self._keeper.resume(state.resume.written)

    def tested(self, iteration: int, score: float) -> None:
        if self._keeper:
            self.wait()
            self._keeper.tested(iteration, score)

    @contextmanager
    def _staged(self, iteration: int) -> Iterator[tuple[Path, Path]]:
        """Where to write a pair. Whenever the process dies, a solverstate has its own model."""
        model, state = map(Path, self.names.pair(iteration))
        start, end = self.names.staging(iteration)
        try:
            with tempfile.TemporaryDirectory(end, start, self.names.folder) as folder:
                new_model, new_state = Path(folder, model.name), Path(folder, state.name)
                yield new_model, new_state
                if not (model.exists() and filecmp.cmp(model, new_model, shallow=False)):
                    state.unlink(missing_ok=True)
                new_model.replace(model)
                new_state.replace(state)
        except (CaffeError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error).rpartition(": ")[2]
            intact = f". The last snapshot, {self._newest}, is intact" if self._newest else ""
            raise CaffeError(f"cannot write {model} and its state: {cause}{intact}") from None


def _write_state(path: StrPath, state: Message, history: Iterable[np.ndarray]) -> None:
    blobs = (embed(SolverState, "history", blob_chunks(array)) for array in history)
    write_atomically(path, chain([state.SerializeToString()], chain.from_iterable(blobs)))


def read_state(path: StrPath) -> Message:
    if str(path).removesuffix(".h5").endswith(".caffemodel"):
        raise CaffeError(f"{path}: -snapshot takes a .solverstate; a .caffemodel goes to -weights")
    state = (
        hdf5.read_state(path)
        if hdf5.is_hdf5(path)
        else read_binary(path, SolverState(), "solverstate")
    )
    if not state.HasField("iter"):
        raise CaffeError(f"{path}: not a solverstate")
    return state


def load_snapshot(path: StrPath, net: Net, arena: Arena) -> Message:
    """Load a solverstate's history and its model's weights, and return the rest of the state."""
    state = read_state(path)
    places = [(slot, learnable) for slot in arena.history for learnable in net.learnables]
    if len(state.history) != len(places):
        raise CaffeError(
            f"{path}: it has {len(state.history)} history blobs, where this net and solver type "
            f"have {len(places)}. To start a different one from its weights, use -weights"
        )
    for (slot, learnable), stored in zip(places, state.history, strict=True):
        array, shape = blob_to_array(stored, str(path)), learnable.blob.shape
        if not blob_fits(stored, shape):
            cause = f"its blob is {describe(shape)}, but in {path} {describe(array.shape)}"
            raise learnable.users[0][0].error(cause)
        arena.view(slot, learnable.blob).copy_(torch.from_numpy(array).view(shape))
    if state.learned_net:
        load_weights([net], [read_weights(find_model(Path(path), state.learned_net))])
    state.ClearField("history")
    return state


def find_model(state: Path, learned_net: str) -> Path:
    written = Path(learned_net)
    # Beside the state first: if the pair was moved, the old path may hold another run's model.
    for place in state.parent / written.name, written:
        if place.is_file():
            return place
    raise CaffeError(f"{state}: its weights, {written}, are neither there nor beside it")
