"""Reading files with a clear error, and writing them whole or not at all, losing no other file."""

import filecmp
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import CaffeError, printable
from .glog import log

StrPath = str | os.PathLike[str]
Chunk = bytes | memoryview

_PIECE = 2**16  # for larger writes Linux seeks large pages, which can take five times as long
_STEM = 56  # characters of a file's name that go into its staging folder's, of 255 bytes at most
_SET_ASIDE = "set-aside"
_MARK = "user.caffe-compat"  # the extended attribute by which an Output knows its earlier files

# How the files start that people end up with in place of the one they meant to save.
_IMPOSTORS = {
    rb"\Z": "the file is empty; was its download or copy cut short?",
    rb"(?i)\s*<(!doctype|html|head|\?xml|!--)": "this is a web page saved in place of the file; "
    'download it again, by its "Raw" or "Download" link',
    rb"(?i)(40[34]:? )?(not found|forbidden)\s*\Z": "this is a server's refusal saved in place of "
    "the file; check the address, and download it again",
    rb"\{\\rtf": "the file was saved as rich text; save it as plain text",
    rb"\s*```": "the file starts with Markdown's ```; remove that line and the last",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the file; run `git lfs pull`",
    rb"\xff\xfe|\xfe\xff|([\t-~]\0){4}|(\0[\t-~]){4}": "the file was saved as UTF-16 "
    '("Unicode" on Windows); save it as UTF-8',
}


def read_bytes(path: StrPath, limit: int = -1) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise CaffeError(f"{path}: {error.strerror}") from None


def diagnose(content: bytes) -> str:
    """Why these first bytes cannot be those of a file of Caffe's, text or binary, or nothing."""
    start = content[:1024].removeprefix(b"\xef\xbb\xbf")
    return next((cause for sign, cause in _IMPOSTORS.items() if re.match(sign, start)), "")


def decode(content: bytes, path: StrPath) -> str:
    """The text of a file. Bytes that are not UTF-8 are kept, since comments often have them."""
    if cause := diagnose(content):
        raise CaffeError(f"{path}: {cause}")
    if b"\0" in content:
        raise CaffeError(f"{path}: a text file was expected here, but this one is binary")
    text = content.decode("utf-8-sig", errors="surrogateescape")
    return re.sub(r"\r\n?", "\n", text)


def read_lines(path: StrPath) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = decode(content, path).split("\n") if (content := read_bytes(path)) else []
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def set_aside(*paths: StrPath, into: Path | None = None) -> dict[Path, Path]:
    """Move files or folders to a fresh `set-aside/N` beside them. Returns where each went.

    They keep their names, so that those which name one another still work together. They go
    `into` the folder of an earlier call instead, if those names are free there.
    """
    folders: dict[Path, Path] = {}
    if into and into.is_dir() and not any(os.path.lexists(into / Path(x).name) for x in paths):
        folders[into.parents[1]] = into
    moved = {}
    for path in dict.fromkeys(map(Path, paths)):
        try:
            if path.parent not in folders:
                folders[path.parent] = _fresh_folder(path.parent / _SET_ASIDE)
            moved[path] = folders[path.parent] / path.name
            if path.is_symlink():  # a relative one would point elsewhere from there
                moved[path].symlink_to(os.path.realpath(path))
                path.unlink()
            else:
                shutil.move(path, moved[path])
        except OSError as error:
            cause = f"cannot set {path} aside in {path.parent / _SET_ASIDE}: {error.strerror}"
            raise CaffeError(cause) from None
    return moved


def _fresh_folder(parent: Path) -> Path:
    parent.mkdir(exist_ok=True)
    taken = [int(each.name) for each in parent.iterdir() if each.name.isdecimal()]
    number = max(taken, default=0) + 1
    while True:
        try:
            (parent / str(number)).mkdir()
            return parent / str(number)
        except FileExistsError:  # another process was quicker
            number += 1


def check_writable(path: Path) -> None:
    """Renaming would replace even a read-only file, and the superuser may write to any."""
    if _behind_link(path).is_symlink():
        raise CaffeError(f"cannot write {path}: it is a link that leads back to itself")
    if path.is_dir():
        raise CaffeError(f"cannot write {path}: a folder has that name")
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise CaffeError(f"cannot write {path}: it is read-only")


def make_folder(path: Path) -> None:
    try:
        _behind_link(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CaffeError(f"cannot write in {path}: {error.strerror}") from None


def write_atomically(path: StrPath, chunks: Iterable[Chunk]) -> None:
    """Overwrite. Whenever the process dies, `path` holds its old content or all of the new."""
    Output(path, overwrites=True).write(chunks)


class Output:
    """A file or folder, and any files beside it, which appear only once all are whole.

    An input or a read-only file is refused, a link is written through, and a mode is kept. Unless
    it `overwrites`, it sets aside what it replaces, but for its own untouched earlier output.
    """

    def __init__(self, target: StrPath, *inputs: StrPath, overwrites: bool = False) -> None:
        self.target = Path(target)
        self.files: list[Path] = []  # once they are in place
        self._overwrites = overwrites
        self._job = [os.path.realpath(each) for each in (target, *inputs)]
        self._inputs: list[Path] = []
        self.spare(*inputs)

    def spare(self, *inputs: StrPath) -> None:
        self._inputs += map(Path, filter(os.path.exists, inputs))
        self._check(self.target)

    def write(self, chunks: Iterable[Chunk]) -> None:
        with self.staged() as path, path.open("wb") as file:
            for chunk in chunks:
                file.writelines(chunk[i : i + _PIECE] for i in range(0, len(chunk), _PIECE))

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Where to write the target. The files that are beside it at the end go with it."""
        stage = None
        try:
            with ExitStack() as stack:
                stage = stack.enter_context(_stage(self.target))
                yield stage / self.target.name
                self._publish(stage, stack)
        except OSError as error:
            raise CaffeError(f"cannot write {self.target}: {error.strerror or error}") from None
        except CaffeError as error:
            folder = str(self.target).removesuffix(self.target.name)
            error.args = tuple(x.moved(f"{stage}{os.sep}", folder) for x in error.faults)
            raise

    def _check(self, path: Path) -> None:
        if path.exists() and any(map(path.samefile, self._inputs)):
            raise CaffeError(f"{path} is an input too; give the output another name")
        check_writable(path)

    def _publish(self, stage: Path, stack: ExitStack) -> None:
        # The target last, so that it is never without the files that it needs.
        beside = sorted(x for x in stage.iterdir() if x.is_file() and x.name != self.target.name)
        written, moves = [*beside, stage / self.target.name], {}
        for new in written:
            self._check(path := self.target.with_name(new.name))
            if _is_device(path):
                with new.open("rb") as source, path.open("wb") as sink:
                    shutil.copyfileobj(source, sink)
            elif not self._overwrites and path.exists() and filecmp.cmp(new, path, shallow=False):
                with suppress(OSError):
                    path.touch()  # so that `make` takes it to be up to date
            else:
                real = _behind_link(path)
                if real.parent != stage.parent:  # it may be on another disk
                    new = Path(shutil.move(new, stack.enter_context(_stage(path)) / new.name))
                self._finish(new, real)
                moves[new] = real
        earlier = [] if self._overwrites else list(filter(Path.exists, moves.values()))
        if not all(map(self._wrote, earlier)):  # they move together, as one may name another
            for path, place in set_aside(*earlier).items():
                log.warning(printable(f"The earlier {path} is set aside as {place}"))
        for new, real in moves.items():
            new.replace(real)
        self.files = [self.target.with_name(new.name) for new in reversed(written)]

    def _finish(self, new: Path, old: Path) -> None:
        if new.is_dir():
            return
        with new.open("rb+") as file:
            os.fsync(file.fileno())
        if not self._overwrites:
            with suppress(OSError, AttributeError):  # not every system has such attributes
                # A finer time than the kernel's, so that an edit in the same tick still changes it.
                os.utime(new, ns=(time.time_ns(),) * 2)
                os.setxattr(new, _MARK, self._mark(new))
        if old.exists():
            for owner in old.stat().st_uid, -1:  # the group alone, if the owner cannot be kept
                with suppress(OSError, AttributeError):
                    os.chown(new, owner, old.stat().st_gid)
            with suppress(OSError):  # not every disk has modes
                shutil.copymode(old, new)

    def _mark(self, path: Path) -> bytes:
        job, status = zlib.crc32(ascii(self._job).encode()), path.stat()
        return b"%08x %d %d" % (job, status.st_size, status.st_mtime_ns)

    def _wrote(self, path: Path) -> bool:
        with suppress(OSError, AttributeError):
            return os.getxattr(path, _MARK) == self._mark(path)
        return False


def remove_leftovers(path: Path) -> None:
    """Remove what a process that was killed had written of this Output."""
    real = _behind_link(path)
    for left in real.parent.glob(".*.partial"):
        if re.fullmatch(rf"\.{re.escape(real.name[:_STEM])}\.\d+\.partial", left.name):
            shutil.rmtree(left, ignore_errors=True)


@contextmanager
def _stage(path: Path) -> Iterator[Path]:
    """A private folder, from which a rename can reach `path`."""
    real = _behind_link(path)
    stage = real.with_name(f".{real.name[:_STEM]}.{int.from_bytes(os.urandom(4))}.partial")
    stage = Path(tempfile.gettempdir(), stage.name) if _is_device(path) else stage
    try:
        # On Windows, files would take the folder's privacy with them.
        stage.mkdir(0o777 if os.name == "nt" else 0o700)
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _behind_link(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()
