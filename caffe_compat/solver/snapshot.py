"""Snapshots on disk: a caffemodel and a solverstate, written off the training thread."""

import filecmp
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from stat import S_IMODE, S_IWUSR

import numpy as np

from ..engine.arena import Arena
from ..errors import CaffeError
from ..files import StrPath, set_aside
from ..glog import log
from ..graph.net import Net
from ..graph.weights import check_savable, write_model
from ..proto.binary import check_size
from ..proto.definitions import SolverDefinition
from ..proto.schema import SolverState
from ..proto.weights import hdf5
from .claim import claimed
from .keep import Keeper
from .latest import last_standing, standing
from .names import SnapshotNames
from .state import checksum, write_state


class SnapshotWriter:
    """It overwrites only what it has itself just written, and sets aside all else in its way."""

    def __init__(
        self, solver: SolverDefinition, net: Net, arena: Arena, keep: int | None = None
    ) -> None:
        self._solver, self._net, self._arena = solver, net, arena
        self.names = SnapshotNames(solver)
        self._keeper = Keeper(self.names, keep) if keep else None
        self._run: int | None = None  # its number, once it has a snapshot under this prefix
        self._newest: StrPath | None = None  # the last whole solverstate of this run
        self._written: tuple[int, int] | None = None  # the last iteration, and its model's checksum
        self._aside: Path | None = None  # the folder of what it has set aside
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._release: Callable[[], object] | None = None

    def claim(self) -> None:
        """Make the folder, hold the prefix, and fail now if a snapshot would fail later."""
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
        if not self._release:
            stack = ExitStack()
            stack.enter_context(claimed(self.names))
            self._release = weakref.finalize(self, stack.close)  # a script may just drop its solver

    def finish(self) -> None:
        """Wait, and let go of the prefix."""
        try:
            self.wait()
        finally:
            release, self._release = self._release, None
            if release:
                release()

    def write(self, state: SolverState) -> None:
        """Copy the arena now and write it in the background. `state` lacks only the arrays."""
        self.wait()
        self.claim()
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
            with self._staged(state.iter) as (new_model, new_state):
                write_model(new_model, net, weights, diffs, is_hdf5)
                if not self._is_just_resumed(state.iter, new_model):
                    self._sign(state, crc := checksum(new_model))
                    arrays = (slot(each.blob) for slot in history for each in net.learnables)
                    (hdf5.write_state if is_hdf5 else write_state)(new_state, state, arrays)
                    self._put_in_place(state.iter, new_model, new_state)
                    self._newest, self._written = state_path, (state.iter, crc)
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

    def resumed_from(self, path: StrPath, state: SolverState, spared: Iterable[StrPath]) -> None:
        """Resuming a prefix's last snapshot continues its run. Any other starts a new one."""
        self.wait()
        is_here = any(map(Path(path).samefile, filter(Path.exists, self.names.states())))
        goes_on = is_here and standing(state) == last_standing(self.names)
        self._run = state.resume.run if goes_on else None
        self._newest, self._written = path, None
        if self._keeper:
            self._keeper.resume(state.resume.written if goes_on else (), spared)

    def tested(self, iteration: int, score: float) -> None:
        if self._keeper:
            self.wait()
            self._keeper.tested(iteration, score)

    def _is_just_resumed(self, iteration: int, new_model: Path) -> bool:
        """Whether this very snapshot is the one that the run was resumed from."""
        model, state = map(Path, self.names.pair(iteration))
        with suppress(OSError):
            if self._newest and not self._written and state.samefile(self._newest):
                return filecmp.cmp(model, new_model, shallow=False)
        return False

    def _sign(self, state: SolverState, model_checksum: int) -> None:
        self._run = self._run or last_standing(self.names)[0] + 1
        if state.HasField("resume"):  # a leap-out from Caffe's snapshot has none
            state.resume.run, state.resume.model = self._run, model_checksum
        if self._keeper:
            self._keeper.add(state.iter, model_checksum)
            state.resume.written.extend(self._keeper.written)

    @contextmanager
    def _staged(self, iteration: int) -> Iterator[tuple[Path, Path]]:
        """Where to put a pair together."""
        model, state = map(Path, self.names.pair(iteration))
        start, end = self.names.staging(iteration)
        try:
            with tempfile.TemporaryDirectory(end, start, self.names.folder) as folder:
                yield Path(folder, model.name), Path(folder, state.name)
        except (CaffeError, OSError) as error:
            failure = error.__context__ if isinstance(error, CaffeError) else error
            cause = getattr(failure, "strerror", None) or error
            intact = f". The last snapshot, {self._newest}, is intact" if self._newest else ""
            raise CaffeError(f"cannot write {model} and its state: {cause}{intact}") from None

    def _put_in_place(self, iteration: int, new_model: Path, new_state: Path) -> None:
        """The old solverstate goes first and the new comes last, so a kill leaves no false pair."""
        model, state = map(Path, self.names.pair(iteration))
        for old, new in (model, new_model), (state, new_state):
            with suppress(OSError):  # a snapshot keeps the permissions of the one it replaces
                new.chmod(S_IMODE(old.stat().st_mode) | S_IWUSR)
        is_own = self._written and self._written[0] == iteration and model.is_file()
        if is_own and self._written == (iteration, checksum(model)):
            if not filecmp.cmp(model, new_model, shallow=False):
                state.unlink(missing_ok=True)
        elif earlier := [path for path in (state, model) if path.is_file() or path.is_symlink()]:
            self._aside = set_aside(*earlier, into=self._aside)[earlier[0]].parent
            names = " and ".join(path.name for path in reversed(earlier))
            log.warning(f"Set the earlier {names} aside in {self._aside}")
        new_model.replace(model)
        new_state.replace(state)
