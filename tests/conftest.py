import logging
import multiprocessing
import os
import random
import secrets
import signal
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import settings

from caffe_compat.glog import fallback_log, log

from . import judge
from .interpreter import interpret_kernels

if find_spec("triton") and not torch.cuda.is_available():
    interpret_kernels()

# A shell starts background jobs with SIGINT ignored, and the programs that tests start inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """A process has one fork server, and the last list that is given to it counts."""
    multiprocessing.set_forkserver_preload(
        [
            *("caffe_compat.cli.train", "caffe_compat.solver.solver"),
            *("lmdb", "numpy.random", "rich.progress", "torch.fx.experimental.symbolic_shapes"),
            *("cv2", "hypothesis.strategies", "pytest"),  # which test modules import
        ]
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """pytest-xdist cannot send output that names a file whose name is not UTF-8."""
    report = yield
    report.sections = [
        (k, v.encode(errors="backslashreplace").decode()) for k, v in report.sections
    ]
    return report


def pytest_sessionfinish():
    judge.save_recordings()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "handlers", [])
    log.setLevel(logging.INFO)


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    """A bad descriptor still fails, and the processes that tests start still wait."""
    monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture(autouse=True)
def same_luck(monkeypatch):
    """Whatever a test leaves unseeded, it draws the same in every run and in any order."""
    torch.default_generator.manual_seed(0)
    np.random.seed(0)
    monkeypatch.setattr(secrets, "randbits", random.Random(0).getrandbits)


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    """What the engine gave up on. A test that expects any clears them; otherwise they hide faults."""
    said = []

    def note(record):
        said.append(record.getMessage())
        return True

    monkeypatch.setattr(fallback_log, "filters", [note])
    yield said
    assert not said
