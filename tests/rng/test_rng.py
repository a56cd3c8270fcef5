import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat.rng.counter import drop_threshold
from caffe_compat.rng.noise import Noise
from caffe_compat.rng.stream import RandomStream
from caffe_compat.rng.ziggurat import Normals


def test_millions_of_normals_are_caffes():
    """Enough to pass through the ziggurat's tail and wedges thousands of times."""
    stream = RandomStream(4)
    assert (
        hashlib.sha256(stream.normal(5_500_000, 0, 1).tobytes())
        .hexdigest()
        .startswith("4e78d98d68b6a14d")
    )
    assert stream.word() == 3485693782


@given(
    st.integers(0, 2**32 - 1),
    st.lists(st.integers(0, 3000), min_size=1, max_size=4),
    st.sampled_from(["normal", "uniform"]),
)
def test_drawing_in_pieces_equals_drawing_at_once(seed, counts, kind):
    whole, pieces = RandomStream(seed), RandomStream(seed)
    expected = getattr(whole, kind)(sum(counts), 1, 1.00001)
    assert np.array_equal(
        np.concatenate([getattr(pieces, kind)(n, 1, 1.00001) for n in counts]), expected
    )
    assert whole.word() == pieces.word()


@given(st.integers(0, 2**32 - 1), st.integers(1, 7))
def test_rare_attempts_may_span_blocks(seed, size):
    """Words that lead to the tail, to a wedge, or to a unit value of 1 are made common."""
    random = np.random.RandomState(seed)
    words = random.randint(0, 2**32, 60, dtype=np.uint32)
    words |= random.choice([0, 0, 0xFF000000, 0xFFFFFF80], 60).astype(np.uint32)
    words &= random.choice([0xFFFFFFFF, 0xFFFFFF00], 60).astype(np.uint32)
    normals = Normals()
    pieces = [normals(words[start : start + size]) for start in range(0, 60, size)]
    assert np.concatenate(pieces).tobytes() == Normals()(words).tobytes()


def masks(seed=1705, tick=1, salt=5, ratio=0.2):
    noise = Noise(RandomStream(seed))
    noise.counter[1] = tick
    return (noise.words(torch.empty(8192, 128), salt) >= drop_threshold(ratio)).double()


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.flatten(), b.flatten())[0, 1]) < 4.5 / a.numel() ** 0.5


@pytest.mark.parametrize("ratio", [0, 0.001, 0.2, 0.5, 0.9])
def test_counted_masks_drop_their_share(ratio):
    kept = masks(ratio=ratio)
    assert abs(kept.mean() - (1 - ratio)) <= 4 * (ratio * (1 - ratio) / kept.numel()) ** 0.5


@pytest.mark.parametrize(
    "other", [{"seed": 1706}, {"tick": 2}, {"salt": 6}, {"tick": 5, "salt": 1}]
)
def test_counted_masks_are_independent_across_seeds_passes_and_layers(other):
    assert_uncorrelated(masks(), masks(**other))


@pytest.mark.parametrize("ratio", [0.2, 0.5])
def test_counted_masks_are_independent_across_elements(ratio):
    kept = masks(ratio=ratio)
    for shift in 1, 2, 32, 1024:
        assert_uncorrelated(kept[shift:], kept[:-shift])
    # Over all pairs of channels, correlations are as large as chance makes them and no larger.
    scores = np.corrcoef(kept.T)[np.triu_indices(128, 1)] * 8192**0.5
    assert 0.96 < scores.std() < 1.04
    assert np.abs(scores).max() < 5
    # The four corners of a rectangle, which a hash of row and column could tie together.
    centred = kept - (1 - ratio)
    assert_uncorrelated(
        centred[::2, ::2] * centred[1::2, 1::2], centred[::2, 1::2] * centred[1::2, ::2]
    )
    assert 0.94 < kept.sum(1).var() / (128 * ratio * (1 - ratio)) < 1.06
