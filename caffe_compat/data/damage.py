"""Finding the damage that the databases' libraries would die on, or pass over in silence."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from ..errors import CaffeError
from ..proto.binary import check_start

_LMDB_MAGIC = 0xBEEFC0DE
# Of a meta page, after its header: the magic, the page size, and of the tree of records its flags,
# depth, count and root; then the last page in use, and the number of the commit.
_LMDB_META = struct.Struct("=I20xI48xHH24xQQQQ")
# Of a node: a value's size and flags, or else a child's page in two parts; then the key's size.
_LMDB_NODE = struct.Struct("=IHH")


class Damage(Exception):
    pass


@contextmanager
def reporting_damage(file: Path, backend: str, fault: type[Exception]) -> Iterator[None]:
    """`file` is one that every such database has, and `fault` is what its library raises."""
    try:
        yield
    except (fault, Damage, OSError) as error:
        check_start(file)
        damaged = f"not a readable {backend}: is it damaged or cut short? ({error})"
        raise CaffeError(f"{file.parent}: {damaged}") from None


class LmdbIndex:
    """The keys of an LMDB of version 0.9 or 1.0, from a walk that checks each page as it comes.

    The library trusts its file. Asked only for these keys, it follows only checked pages.
    """

    def __init__(self, folder: Path) -> None:
        self._seeking = Lock()
        self.file = (folder / "data.mdb").open("rb", buffering=0)
        try:
            self._read_metas()
            self.check_length()
            # A download may have stopped in a file of its full size.
            if self.size:
                next(self._leaves(self._root, self._depth, b"", None, only_last=True))
        except BaseException:
            self.file.close()
            raise

    def check_length(self) -> None:
        if os.fstat(self.file.fileno()).st_size < self.stored_bytes:
            raise Damage("data.mdb ends too early")

    def keys(self) -> Iterator[bytes]:
        if not self.size:
            return
        found, taken = 0, bytearray(self._pages // 8 + 1)  # a bit for each page
        for keys, pages, is_last in self._leaves(self._root, self._depth, b"", None):
            found += len(keys)
            if found > self.size or (found == self.size) != is_last:
                raise Damage(f"it does not hold the {self.size:,} records that it should")
            for page in pages:
                if taken[page >> 3] & 1 << page % 8:
                    raise Damage(f"two records are both at page {page:,}")
                taken[page >> 3] |= 1 << page % 8
            yield from keys

    def _read_metas(self) -> None:
        """Read the file's two header pages, which commits write in turn."""
        is_old = self._read(16, 4) == struct.pack("=I", _LMDB_MAGIC)
        # A page's header, where its offsets count from, a link to a value, and odd keys' padding.
        self._layout = header, *_ = (16, 0, 8, 0) if is_old else (24, 24, 24, 1)
        first = _LMDB_META.unpack(self._read(header, _LMDB_META.size))
        self._page_size = first[1]
        if first[0] != _LMDB_MAGIC or self._page_size not in (2**n for n in range(8, 17)):
            raise Damage("data.mdb does not start as an LMDB does")
        second = _LMDB_META.unpack(self._read(self._page_size + header, _LMDB_META.size))
        newer, older = (second, first) if second[-1] > first[-1] else (first, second)
        *_, flags, self._depth, self.size, self._root, last, commit = newer
        self._pages, self.stored_bytes = last + 1, (last + 1) * self._page_size
        if (
            first[:2] != second[:2]
            or commit - older[-1] != min(commit, 1)
            or last < older[-2]
            or self.size > self.stored_bytes // _LMDB_NODE.size
            or self._depth > 32
            or bool(self.size) != bool(self._depth)
        ):
            raise Damage("the first two pages of data.mdb do not make sense")
        if flags:
            raise Damage("its header asks for repeated keys, or for an order of its own")

    def _leaves(
        self, number: int, depth: int, low: bytes, high: bytes | None, only_last: bool = False
    ) -> Iterator[tuple[list[bytes], list[int], bool]]:
        """Each leaf's keys, pages, and whether it is the last. Keys must lie in [low, high)."""
        try:
            keys, pages = self._nodes(number, is_leaf=depth == 1)
        except struct.error:
            keys, pages = [], []
        if depth > 1:
            keys = [low, *keys[1:]] if keys[1:] else []  # a branch's first key is not used
        if not keys or keys != sorted(set(keys)) or keys[0] < low or (high and keys[-1] >= high):
            raise Damage(f"page {number:,} of data.mdb is not the one that belongs there")
        if depth == 1:
            yield keys, pages, high is None
            return
        children = list(zip(pages, keys, [*keys[1:], high], strict=True))
        for page, start, end in children[-1:] if only_last else children:
            yield from self._leaves(page, depth - 1, start, end, only_last)

    def _nodes(self, number: int, is_leaf: bool) -> tuple[list[bytes], list[int]]:
        """A page's keys, and the pages of its children or large values. Both empty if unsound."""
        size, (header, base, link, padding) = self._page_size, self._layout
        if number >= self._pages:
            return [], []
        page = self._read(number * size, size)
        stated, kind, lower, upper = struct.unpack_from(f"=Q{header - 14}x3H", page)
        if (stated, kind) != (number, 1 + is_leaf) or lower > upper:
            return [], []
        keys, pages, unclaimed = [], [], size - base - upper
        for offset in struct.unpack_from(f"={(base + lower - header) // 2}H", page, header):
            length, flags, key_length = _LMDB_NODE.unpack_from(page, base + offset)
            start = base + offset + 8
            keys.append(page[start : start + key_length])
            end = start + key_length + (key_length & padding)
            if not is_leaf:
                pages.append(length | flags << 32)
            elif flags:  # the value has pages of its own
                pages += struct.unpack_from("=Q", page, end)
                if flags != 1 or not 2 <= pages[-1] <= self._pages - (header + length) / size:
                    return [], []
                end += link
            else:
                end += length
            if offset < upper or end > size:
                return [], []
            unclaimed -= (end - start + 9) & ~1
        return ([], []) if unclaimed else (keys, pages)  # nodes fill the page's end, with no gap

    def _read(self, offset: int, count: int) -> bytes:
        with self._seeking:
            self.file.seek(offset)
            content = self.file.read(count)
        if len(content) < count:
            raise Damage("data.mdb ends too early")
        return content


def check_leveldb_logs(folder: Path) -> None:
    """LevelDB takes a cut or zeroed log for a short one, and then deletes what that leaves out."""
    for path in *folder.glob("[0-9]*.log"), *folder.glob("MANIFEST-*"):
        size, at, is_whole = path.stat().st_size, 0, True
        with path.open("rb") as file:
            while at + 7 <= size:
                file.seek(at)
                length, kind = struct.unpack("<4xHB", file.read(7))
                if not kind:
                    # Early versions laid out zeros ahead, and left them if they were killed.
                    at = at if size % 2**16 or file.read().strip(b"\0") else size
                    break
                at, is_whole = at + 7 + length, kind in (1, 4)  # all of a record, or its last part
                if at < size and -at % 2**15 < 7:  # too little of this block is left for a header
                    at += -at % 2**15
        if at != size or not is_whole:
            raise Damage(f"{path.name} breaks off")
