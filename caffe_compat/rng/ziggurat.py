"""Boost's ziggurat method for normal values, with its float32 roundings, over a block of words."""

import math
from collections.abc import Callable

import numpy as np

f32 = np.float32
Drawn = tuple[np.ndarray, np.ndarray]


class _Strips:
    """Equal-area strips under a falling density: right edges x, and the heights y there."""

    def __init__(
        self,
        count: int,
        edge: float,
        area: float,
        density: Callable[[float], float],
        inverse: Callable[[float], float],
    ) -> None:
        x = [area / density(edge), edge]
        while len(x) < count:
            x.append(inverse(density(x[-1]) + area / x[-1]))
        self.exact_x = np.array([*x, 0.0])
        y = np.array([0.0, *map(density, self.exact_x[1:])])
        self.x, self.y = self.exact_x.astype(f32), y.astype(f32)
        self.dx, self.dy = (-np.diff(self.exact_x)).astype(f32), np.diff(y).astype(f32)


_NORMAL = _Strips(
    128,
    3.4426198558966521,
    0.009912563035336455,
    lambda x: math.exp(-x * x / 2),
    lambda y: math.sqrt(-2 * math.log(y)),
)
_EXPONENTIAL = _Strips(
    256, 7.6971174701310497, 0.003949659822581556, lambda x: math.exp(-x), lambda y: -math.log(y)
)
_STEP = 2**-24  # between the fractions of a strip that a word can give
_ROUNDS_TO_ONE = 2**32 - 128  # words from here up give a unit value of 1, which is drawn again
_PAST_THE_END = np.array([2**30 + 2], np.uint32)  # a word on which any draw soon succeeds


def _signed_widths() -> np.ndarray:
    """By a word's low byte, which is a sign and a strip: what its other 24 bits are scaled by."""
    return np.outer(_NORMAL.x[:-1], np.array([-_STEP, _STEP], f32)).ravel()


def _cores() -> np.ndarray:
    """By a word's low byte: the least float32 that is not under the strip above."""
    rounded, exact = _NORMAL.x[1:], _NORMAL.exact_x[1:]
    return np.where(rounded < exact, np.nextafter(rounded, f32(np.inf)), rounded).repeat(2)


_WIDTHS, _CORES = _signed_widths(), _cores()


def unit(words: np.ndarray) -> np.ndarray:
    return words.astype(f32) * f32(2**-32)


class Normals:
    """Turns one block of words after another into standard normals."""

    def __init__(self) -> None:
        self._unfinished = np.empty(0, np.uint32)  # the words of an attempt that needs more

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """Every word is first treated as if an attempt began there. The 3% of attempts that need
        further words then strike out those that they consume."""
        words = np.concatenate([self._unfinished, block, _PAST_THE_END])
        low = (words & 255).astype(np.intp)
        x = (words >> 8).view(np.int32).astype(f32)
        x *= _WIDTHS.take(low, mode="wrap")  # the quickest mode
        accepted = np.abs(x) < _CORES.take(low, mode="wrap")

        starts = np.flatnonzero(~accepted)
        strips, (heights, ends) = low.take(starts) >> 1, _units(words, starts + 1)
        accepted[starts] = _in_wedge(np.abs(x.take(starts)), strips, heights)
        if (tails := starts[in_tail := strips == 0]).size:
            sizes, ends[in_tail] = _tails(words, tails + 1)
            x[tails], accepted[tails] = np.copysign(sizes, x[tails]), True

        made, used = _are_made(starts, ends), words.size - 1
        starts, ends = starts[made], ends[made]
        if ends.size and ends[-1] > used:
            starts, ends, used = starts[:-1], ends[:-1], starts[-1]
        self._unfinished = words[used:-1]
        while starts.size:
            accepted[starts := starts + 1] = False
            longer = starts + 1 < ends
            starts, ends = starts[longer], ends[longer]
        return x[:used][accepted[:used]]


def _are_made(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """False for the attempts that start on a word which an earlier one consumes."""
    made, consumed = np.ones(starts.size, bool), 0
    in_doubt = np.flatnonzero(starts[1:] < np.maximum.accumulate(ends[:-1])) + 1
    for i in in_doubt.tolist():
        if made[i - 1]:
            consumed = ends[i - 1]
        made[i] = starts[i] >= consumed
    return made


def _exp(x: np.ndarray) -> np.ndarray:
    return np.exp(x.astype(np.float64)).astype(f32)


def _in_wedge(x: np.ndarray, strip: np.ndarray, t: np.ndarray) -> np.ndarray:
    right, floor = _NORMAL.x.take(strip), _NORMAL.y.take(strip)
    y = floor + t * _NORMAL.dy.take(strip)
    under_chord = _NORMAL.dx.take(strip) * t - (right - x) < 0
    under_tangent = y - (floor + (right - x) * floor * right) < 0
    inside = under_chord & under_tangent
    # The density lies between the two, with the chord above it from 1 on.
    between = np.flatnonzero((under_chord != under_tangent) & (under_chord == (right >= 1)))
    inside[between] = y[between] < _exp(-(np.square(x[between]) / f32(2)))
    return inside


# Each of these draws a value from every place in `starts` on, and says where its words end.


def _units(words: np.ndarray, starts: np.ndarray) -> Drawn:
    while (again := (drawn := words.take(starts, mode="clip")) >= _ROUNDS_TO_ONE).any():
        starts = starts + again
    return unit(drawn), starts + 1


def _tails(words: np.ndarray, starts: np.ndarray) -> Drawn:
    first, ends = _exponentials(words, starts)
    second, ends = _exponentials(words, ends)
    beyond = first / _NORMAL.x[1]
    values, again = beyond + _NORMAL.x[1], f32(2) * second <= beyond * beyond
    if again.any():
        values[again], ends[again] = _tails(words, ends[again])
    return values, ends


def _exponentials(words: np.ndarray, starts: np.ndarray) -> Drawn:
    table, ends = _EXPONENTIAL, starts.copy()
    values, waiting = np.zeros(starts.size, f32), np.arange(starts.size)
    while waiting.size:
        drawn = words.take(ends[waiting], mode="clip")
        ends[waiting] += 1
        i = (drawn & 255).astype(np.intp)
        x = (drawn >> 8).astype(f32) * f32(_STEP) * table.x[i]
        accepted = x < table.x[i + 1]
        if not accepted.all():
            values[waiting[~accepted & (i == 0)]] += table.x[1]
            wedge = ~accepted & (i > 0)
            heights, ends[waiting[wedge]] = _units(words, ends[waiting[wedge]])
            accepted[wedge] = _in_exponential_wedge(x[wedge], i[wedge], heights)
        values[waiting[accepted]] += x[accepted]
        waiting = waiting[~accepted]
    return values, ends


def _in_exponential_wedge(x: np.ndarray, i: np.ndarray, t: np.ndarray) -> np.ndarray:
    table = _EXPONENTIAL
    y = table.y[i] + t * table.dy[i]
    chord = table.dx[i] * t - (table.x[i] - x)
    tangent = y - (table.y[i + 1] + (table.x[i + 1] - x) * table.y[i + 1])
    return (chord < 0) & ((tangent < 0) | (y < _exp(-x)))
