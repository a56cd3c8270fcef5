"""Checks that the tests of several forks share."""

from pathlib import Path

import torch

from caffe_compat import TRAIN, to_torch

from ..compare import layer_net, seeded
from ..convert.test_onnx import Export
from ..convert.test_torch_source import source_matches_net


def exports_match(text):
    """In ONNX Runtime, and as source."""
    Export(text).check("ONNX Runtime")
    source_matches_net(text)


def module_of(text, phase=TRAIN, **options):
    Path("net.prototxt").write_text(text)
    return to_torch("net.prototxt", phase=phase, seed=1, **options)


def follows_definition(kind, options, definition, *bottoms):
    """For a layer that its fork cannot run on a CPU: values and gradients within 1e-5."""
    module, results = module_of(layer_net(kind, options, *bottoms)[0]), []
    for function in module, definition:
        arrays = (seeded(f"x{i}", x) if isinstance(x, tuple) else x for i, x in enumerate(bottoms))
        inputs = [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in arrays]
        y = function(*inputs)
        if y.requires_grad:
            y.backward(torch.tensor(seeded("diff", y.shape)).float())
        results.append([y.detach(), *(x.grad for x in inputs)])
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5, equal_nan=True)
