"""The random numbers of AnnotatedData's reading thread, one at a time."""

import numpy as np

from ...rng.stream import RandomStream
from .boxes import f32

State = list[list[int]]  # of the Mersenne Twister, and of libc's generator

_WORDS_AT_ONCE = 1024
_UNIT, _INFINITY = f32(2**-32), f32(np.inf)


def seeded_state(seed: int) -> State:
    stream = RandomStream(seed)
    return [stream.state, list(stream.libc.state)]


class Draws:
    """To give words back, set `used` to an earlier value."""

    def __init__(self, state: State) -> None:
        self._start, self._stream = state[0], RandomStream(0)
        self._stream.state, self.libc = state[0], self._stream.libc
        self.libc.state.extend(state[1])
        self._words: list[int] = []
        self.used = 0

    def word(self) -> int:
        if self.used == len(self._words):
            self._words += self._stream.words(_WORDS_AT_ONCE).tolist()
        self.used += 1
        return self._words[self.used - 1]

    def uniform(self, low: float | f32 = 0, high: float | f32 = 1) -> f32:
        """As RandomStream.uniform, for one value."""
        start, end = f32(low), np.nextafter(f32(high), _INFINITY)
        if low == high == 0:  # `end` is subnormal, and the processor may be set to take it for 0
            while f32(self.word()) > 2**31:
                pass
            return start
        while (value := f32(self.word()) * _UNIT * (end - start) + start) >= end:
            pass
        return value

    def finish(self) -> State:
        """The state after the words that were used."""
        self._stream.state = self._start
        self._stream.skip(self.used)
        return [self._stream.state, list(self.libc.state)]
