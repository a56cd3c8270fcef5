"""A library call leaves its process as it found it."""

import ctypes
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import caffe_compat as caffe
from caffe_compat.engine import engine as engines

from ..nets import inputs, linear


def flags():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    precisions = (each.fp32_precision for each in (cudnn.conv, cudnn.rnn, matmul))
    return cudnn.benchmark, cudnn.allow_tf32, torch.get_float32_matmul_precision(), *precisions


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
@pytest.mark.parametrize("users", ["highest", "high", "medium"])
def test_torchs_flags_hold_for_a_pass_alone(precision, users, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    engine = engines.Engine(torch.device("cpu"))
    engine.on_gpu, engine.precision = True, precision
    with engines._restoring_flags():
        torch.set_float32_matmul_precision(users)
        before = flags()
        with engine.current(), engine.forward_context(steady_shapes=True):
            assert torch.backends.cudnn.benchmark
            assert torch.backends.cudnn.allow_tf32 == (precision == "tf32")
            assert torch.backends.cuda.matmul.allow_tf32 == (precision == "tf32")
        assert flags() == before


def test_pycaffe_leaves_the_allocator_alone(monkeypatch):
    Path("net.prototxt").write_text(inputs(x=(1, 2)) + linear("x -> y", 2))
    net, opened = caffe.Net("net.prototxt", caffe.TEST), []
    monkeypatch.setattr(ctypes, "CDLL", lambda *args: opened.append(args))
    assert net.forward()["y"].shape == (1, 2)
    assert not opened
