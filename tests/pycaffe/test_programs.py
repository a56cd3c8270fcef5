"""A sample of the programs that tools/programs.py runs by the thousand."""

import numpy as np
import pytest
import torch

from caffe_compat.rng.noise import Noise

from .. import judge
from ..engine.rehearsal import rehearse
from . import programs


def check(seed):
    source = programs.source(seed)
    assert programs.first_difference(source, judge.ask("program", source=source)) is None


@pytest.mark.parametrize("seed", range(12))
def test_a_program_shows_what_it_does_under_real_pycaffe(seed):
    check(seed)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU to test")
def test_so_it_does_when_its_steps_are_captured(monkeypatch):
    card = rehearse(monkeypatch, kernels=False)
    assert Noise.counted is True  # so masks are not Caffe's, and nets with Dropout are left out
    seeds = (seed for seed in range(100, 200) if "Dropout" not in programs.source(seed))
    for seed in np.fromiter(seeds, int, 8).tolist():
        check(seed)
    assert card.replays >= 10
