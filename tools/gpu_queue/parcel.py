"""An unfinished run as a few files, small enough to be carried to another machine."""

import io
import re
import tarfile
from pathlib import Path

from caffe_compat.papers.record import Record

PIECE_BYTES, MOST_PIECES = 15 << 20, 4
_NAME = "run.tar.gz"


def pack(work: Path, out: Path) -> str:
    """The run that was last worked on, with its newest snapshot. Returns what became of it."""
    for piece in out.glob(f"{_NAME}.*"):
        piece.unlink()
    folders = (path.parent for path in work.glob("*/*/seed-*/*.solverstate"))
    unfinished = [folder for folder in set(folders) if not Record.load(folder).finished]
    if not unfinished:
        return "No run is unfinished."
    folder = max(unfinished, key=lambda each: (each / "record.json").stat().st_mtime)
    newest = max(map(_iteration, folder.glob("*.solverstate")))
    files = [
        path for path in folder.iterdir() if path.is_file() and _iteration(path) in (0, newest)
    ]
    room, packed = PIECE_BYTES * MOST_PIECES, io.BytesIO()
    # Weights shrink by about a tenth, so anything much larger is not worth the seconds.
    if worth_trying := sum(path.stat().st_size for path in files) < 1.2 * room:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
            for path in files:
                tar.add(path, str(path.relative_to(work)))
    if not worth_trying or packed.tell() > room:
        return f"{folder} is too large to pack. It resumes on this machine only."
    for i, start in enumerate(range(0, packed.tell(), PIECE_BYTES)):
        (out / f"{_NAME}.{i}").write_bytes(packed.getbuffer()[start : start + PIECE_BYTES])
    return f"{folder} is packed, at iteration {newest}, for --resume."


def unpack(earlier: Path, work: Path) -> None:
    """Unless this machine has the run already, and so has taken it at least as far."""
    if content := b"".join(map(Path.read_bytes, sorted(earlier.glob(f"{_NAME}.*")))):
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            if not (work / tar.getnames()[0]).parent.exists():
                tar.extractall(work, filter="data")


def _iteration(path: Path) -> int:
    """Of a snapshot's file; 0 for any other."""
    found = re.search(r"_iter_(\d+)\.", path.name)
    return int(found[1]) if found else 0
