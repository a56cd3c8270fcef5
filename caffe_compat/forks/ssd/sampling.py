"""`batch_sampler`: random windows of an image that overlap its objects as required."""

import math
from collections.abc import Callable

import numpy as np

from ...proto.schema import BatchSampler, SampleConstraint, Sampler
from .boxes import coverage, f32, jaccard
from .draws import Draws

_TRIALS_AT_ONCE = 10
_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "jaccard_overlap": jaccard,
    "sample_coverage": coverage,
    "object_coverage": lambda window, box: coverage(box, window),
}


def random_window(sampler: Sampler, draws: Draws) -> list[f32]:
    scale = float(draws.uniform(sampler.min_scale, sampler.max_scale))
    ratio = draws.uniform(sampler.min_aspect_ratio, sampler.max_aspect_ratio)
    root = math.sqrt(min(max(ratio, f32(scale**2)), f32(1 / scale**2)))
    return placed_window(f32(scale * root), f32(scale / root), draws)


def placed_window(width: f32, height: f32, draws: Draws) -> list[f32]:
    left, top = (draws.uniform(0, max(1 - side, f32(0))) for side in (width, height))
    return [left, top, left + width, top + height]


def sampled_windows(
    options: BatchSampler, boxes: np.ndarray, draws: Draws, trial: Callable[[], list[f32]]
) -> list[np.ndarray]:
    """The windows that one batch_sampler finds. It uses no draws after its last find."""
    wanted = options.max_sample if options.HasField("max_sample") else options.max_trials
    found: list[np.ndarray] = []
    for done in range(0, options.max_trials if wanted else 0, _TRIALS_AT_ONCE):
        count = min(_TRIALS_AT_ONCE, options.max_trials - done)
        trials, used = zip(*((trial(), draws.used) for _ in range(count)), strict=True)
        windows = np.array(trials, f32)
        good = np.flatnonzero(_satisfies(windows, boxes, options.sample_constraint))
        good = good[: wanted - len(found)]
        found += list(windows[good])
        if len(found) == wanted:
            draws.used = used[good[-1]]
            break
    return found


def _satisfies(windows: np.ndarray, boxes: np.ndarray, constraint: SampleConstraint) -> np.ndarray:
    """As in the fork, the first measure that has a bound decides, and one object is enough."""
    bounds = {field.name: value for field, value in constraint.ListFields()}
    for name, measure in _MEASURES.items():
        if f"min_{name}" in bounds or f"max_{name}" in bounds:
            low, high = bounds.get(f"min_{name}", -np.inf), bounds.get(f"max_{name}", np.inf)
            values = measure(windows[:, None], boxes)
            return np.asarray(((values >= low) & (values <= high)).any(1))
    return np.ones(len(windows), bool)
