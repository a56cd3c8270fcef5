"""Output of one or more files, which appears only when whole, and never in place of an input."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import CaffeError
from ..files import StrPath


class Output:
    def __init__(self, target: Path) -> None:
        self.target = target
        self.files: list[Path] = []  # once they are in place
        self._inputs: list[Path] = []

    def spare(self, *inputs: StrPath) -> None:
        self._inputs += filter(Path.exists, map(Path, inputs))
        self.check(self.target)

    def check(self, path: Path) -> None:
        if not path.exists():
            return
        if any(map(path.samefile, self._inputs)):
            raise CaffeError(
                f"{path} is an input, and would be replaced; name the output otherwise"
            )
        if not path.is_file():
            raise CaffeError(f"cannot write {path}: a folder or device has that name")
        if not self.target.exists():  # so this file is not from an earlier run
            raise CaffeError(
                f"{path} goes with {self.target}, and would be replaced; "
                "remove it, or name the output otherwise"
            )

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Where to write the target. All that is in that folder at the end moves into place."""
        folder, stage = self.target.parent, None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".partial", ".convert-", folder) as name:
                stage = folder / Path(name).name
                yield stage / self.target.name
                self._publish(stage)
        except OSError as error:
            raise CaffeError(f"cannot write {self.target}: {error.strerror or error}") from None
        except CaffeError as error:
            raise CaffeError(str(error).replace(f"{stage}{os.sep}", "")) from None

    def _publish(self, stage: Path) -> None:
        # The target last, so that it is never without the files that it needs.
        written = sorted(filter(Path.is_file, stage.iterdir()))
        written.sort(key=lambda path: path.name == self.target.name)
        for path in written:
            self.check(self.target.with_name(path.name))
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        self.files = [path.replace(self.target.with_name(path.name)) for path in written][::-1]
