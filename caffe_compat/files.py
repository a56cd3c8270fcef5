"""Reading files with a clear error, and writing them whole or not at all."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .errors import CaffeError, quotable

StrPath = str | os.PathLike[str]
Chunk = bytes | memoryview

_PIECE = 2**16  # for larger writes Linux seeks large pages, which can take five times as long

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
    """The text of a file, whose lines errors may then quote. Comments come in every encoding."""
    if cause := diagnose(content):
        raise CaffeError(f"{path}: {cause}")
    if b"\0" in content:
        raise CaffeError(f"{path}: a text file was expected here, but this one is binary")
    quotable[str(path)] = Path(path).absolute()
    text = content.decode("utf-8-sig", errors="surrogateescape")
    return re.sub(r"\r\n?", "\n", text)


def read_lines(path: StrPath) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = decode(content, path).split("\n") if (content := read_bytes(path)) else []
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def write_atomically(path: StrPath, chunks: Iterable[Chunk]) -> None:
    """Whenever the process dies, `path` holds either its old content or all of the new."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            for chunk in chunks:
                file.writelines(chunk[i : i + _PIECE] for i in range(0, len(chunk), _PIECE))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise CaffeError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
