"""Caffe's random stream, bit for bit: a Mersenne Twister under the distributions of Boost 1.72."""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from . import ziggurat
from .libc import LibcRandom

_BLOCK = 1 << 16  # words at a time: they stay in cache, and memory is bounded
_LARGE_BLOCK = 1 << 18  # for normals, whose rare cases cost the same in a block of any size


class Twister:
    """Random 32-bit words, and Caffe's shuffle."""

    def __init__(self, seed: int) -> None:
        # Only RandomState has the standard single-integer seeding.
        self._twister = np.random.RandomState(seed % 2**32)

    def words(self, count: int) -> np.ndarray:
        return self._twister.randint(0, 2**32, count, dtype=np.uint32)

    def word(self) -> int:
        return int(self.words(1)[0])

    def skip(self, count: int) -> None:
        for start in range(0, count, _BLOCK):
            self.words(min(_BLOCK, count - start))

    def shuffle(self, items: list[Any]) -> None:
        i = len(items) - 1
        while i > 0:
            for word in self.words(i).tolist():  # each place takes at least one
                if (j := word // (2**32 // (i + 1))) <= i:
                    items[i], items[j] = items[j], items[i]
                    i -= 1


class RandomStream(Twister):
    def __init__(self, seed: int | None = None) -> None:
        self.libc = LibcRandom()  # the other generator that a Caffe process has one of
        self.reseed(seed)

    def reseed(self, seed: int | None) -> None:
        self.chosen = seed is not None  # if so, even draws whose values are dropped must be made
        self.seed = secrets.randbits(32) if seed is None else seed % 2**32
        super().__init__(self.seed)

    @property
    def state(self) -> list[int]:
        _, key, position, *_ = self._twister.get_state()
        return [*np.asarray(key).tolist(), int(position)]

    @state.setter
    def state(self, words: Sequence[int]) -> None:
        self._twister.set_state(("MT19937", np.array(words[:-1], np.uint32), words[-1], 0, 0.0))

    def uniform(self, count: int, low: float, high: float) -> np.ndarray:
        """Uniform on [low, high]. Boost draws again when rounding reaches the open end."""
        start, end = np.float32(low), np.nextafter(np.float32(high), np.float32(np.inf))
        values, filled = np.empty(count, np.float32), 0
        while filled < count:
            drawn = ziggurat.unit(self.words(min(_BLOCK, count - filled))) * (end - start) + start
            drawn = drawn[drawn < end]
            values[filled : filled + drawn.size] = drawn
            filled += drawn.size
        return values

    def normal(self, count: int, mean: float, std: float) -> np.ndarray:
        values, filled, normals = np.empty(count, np.float32), 0, ziggurat.Normals()
        while filled < count:
            for words in self._blocks(count - filled):  # each value takes at least one more
                drawn = normals(words)
                drawn *= np.float32(std)
                np.add(drawn, np.float32(mean), out=values[filled : filled + drawn.size])
                filled += drawn.size
        return values

    def _blocks(self, count: int) -> Iterator[np.ndarray]:
        """So many words. Another thread draws each block while the one before is in use."""
        block = self.words(min(count, _LARGE_BLOCK))
        with ThreadPoolExecutor(1) as pool:
            for start in range(_LARGE_BLOCK, count, _LARGE_BLOCK):
                coming = pool.submit(self.words, min(count - start, _LARGE_BLOCK))
                yield block
                block = coming.result()
        yield block

    def dropout_mask(self, count: int, ratio: float) -> np.ndarray:
        """True where an element is kept."""
        threshold = np.uint32((1 - ratio) * (2**32 - 1))
        keep = np.empty(count, bool)
        for start in range(0, count, _BLOCK):
            block = keep[start : start + _BLOCK]
            np.less_equal(self.words(block.size), threshold, out=block)
        return keep

    def bernoulli(self, count: int, probability: np.float32) -> np.ndarray:
        """The mask of a sparse filler, which unlike Dropout's is decided in single precision."""
        if probability == 0:
            return np.zeros(count, bool)
        return self.words(count).astype(np.float32) <= probability * np.float32(2**32)
