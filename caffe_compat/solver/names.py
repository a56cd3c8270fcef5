"""Where a solver's snapshots go, and what they are called."""

import glob
import re
from pathlib import Path

from ..proto.definitions import SolverDefinition
from ..proto.schema import enum_name


def snapshot_prefix(solver: SolverDefinition) -> str:
    path, prefix = Path(solver.origin.source.name), solver.param.snapshot_prefix
    if not solver.param.HasField("snapshot_prefix"):
        return str(path.with_suffix(""))
    if prefix.endswith("/") or (prefix and Path(prefix).is_dir()):
        return str(Path(prefix, path.stem))
    return prefix


class SnapshotNames:
    def __init__(self, solver: SolverDefinition) -> None:
        self.hdf5 = enum_name(solver.param, "snapshot_format") == "HDF5"
        self.start = f"{snapshot_prefix(solver)}_iter_"
        self.folder, self._name = Path(self.start).parent, Path(self.start).name
        self.lock = f".{self._name}lock"

    def pair(self, iteration: int) -> tuple[str, str]:
        """The caffemodel and the solverstate."""
        stem, suffix = f"{self.start}{iteration}", ".h5" if self.hdf5 else ""
        return f"{stem}.caffemodel{suffix}", f"{stem}.solverstate{suffix}"

    def states(self) -> dict[Path, int]:
        """The solverstates on disk, of either format, with their iterations."""
        pattern = re.compile(re.escape(self._name) + r"(\d+)\.solverstate(\.h5)?")
        found = self.folder.glob(f"{glob.escape(self._name)}*")
        return {path: int(match[1]) for path in found if (match := pattern.fullmatch(path.name))}

    def staging(self, iteration: int) -> tuple[str, str]:
        """The start and end of the name of a hidden folder, in which a snapshot is put together."""
        return f".{self._name}{iteration}.", ".partial"

    def leftovers(self) -> list[Path]:
        """The staging folders of killed runs, but not those of another prefix that starts alike."""
        pattern = re.compile(rf"\.{re.escape(self._name)}\d+\..*")
        return [path for path in self.folder.glob(".*.partial") if pattern.fullmatch(path.name)]
