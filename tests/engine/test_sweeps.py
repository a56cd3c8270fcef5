"""A quick sample of tools/sweep.py, and the cases that it and users have found."""

import os
import subprocess
import sys

import pytest

from .. import judge
from ..nets import REPOSITORY
from .sweeps import geometry, geometry_faults, net_faults


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_geometries(first):
    for seed in range(first, first + 20):
        assert not list(geometry_faults(*geometry(seed))), geometry(seed)


HARD = [
    ("Convolution", "num_output: 32 kernel_size: 3 stride: [1, 2]", (2, 1, 10, 4), "fp32"),
    ("Convolution", "num_output: 32 kernel_size: [1, 50] stride: [2, 50]", (2, 8, 40, 50), "fp32"),
    ("Convolution", "num_output: 8 kernel_size: [11, 4] stride: [1, 4] dilation: [3, 1]", (3, 1, 32, 5), "fp32"),
    ("Convolution", "num_output: 24 kernel_size: 1 stride: 2", (2, 4, 28, 20), "fp32"),
    ("Convolution", "num_output: 1 kernel_size: 3 dilation: 3", (2, 17, 8, 39), "bf16"),
    ("Convolution", "num_output: 17 kernel_size: 3 stride: 2 pad: [0, 2]", (2, 16, 68, 1), "bf16"),
    ("Convolution", "num_output: 65 kernel_size: 1", (2, 32, 5, 1), "bf16"),
    ("Convolution", "num_output: 16 kernel_size: [23, 3] stride: 2 pad: [11, 0]", (3, 1, 22, 14), "fp32"),
    ("Deconvolution", "num_output: 2 kernel_size: [23, 3] stride: [2, 1] pad: [11, 0]", (3, 5, 12, 18), "fp32"),
    ("Deconvolution", "num_output: 65 kernel_size: 3 stride: 3 pad: [0, 1]", (2, 3, 5, 1), "bf16"),
    ("Convolution", "num_output: 16 kernel_size: 3 stride: 3 pad: [0, 2]", (2, 16, 17, 2), "bf16"),
    ("Deconvolution", "num_output: 16 kernel_size: 3 stride: 2 pad: [0, 2]", (2, 16, 9, 2), "bf16"),
    ("Convolution", "num_output: 3 kernel_size: 7 stride: 2 pad: 3", (3, 17, 5, 5, 5), "fp32"),
    ("Deconvolution", "num_output: 3 kernel_size: [5, 7, 3] stride: [2, 1, 1] pad: [3, 0, 0]", (2, 3, 3, 5, 3), "fp32"),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "options", "shape", "precision"), HARD)
def test_geometries_that_onednn_gets_wrong(kind, options, shape, precision):
    assert not list(geometry_faults(kind, f"convolution_param {{ {options} }}", shape, precision))


@pytest.mark.parametrize("seed", range(25))
def test_random_nets(seed):
    assert not net_faults(seed, judge.ask)


def test_batch_norm_of_a_nearly_constant_channel_magnifies_no_rounding():
    assert not net_faults(305)


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's checking allocator")
def test_the_heap_stays_whole():
    command = [sys.executable, REPOSITORY / "tools/sweep.py", "geometries", "60", "--first", "120"]
    env = os.environ | {"OMP_WAIT_POLICY": "passive"}
    result = subprocess.run([*command, "--threads=2"], capture_output=True, text=True, env=env)
    assert result.stdout == "60 passed, 0 failed\n", result.stderr[-2000:]
