"""ONNX's own node tests, put through `convert`. tools/check_onnx_nodes.py runs them all."""

import copy
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as suite

from caffe_compat import TEST, CaffeError
from caffe_compat.convert import convert
from caffe_compat.convert.from_onnx.file import within
from caffe_compat.convert.from_onnx.operators import OPERATORS
from caffe_compat.convert.verify import blobs_of
from caffe_compat.load import load_net


def cases(*modules):
    """Those with an operator that we accept, from these of ONNX's modules or else from all."""
    with warnings.catch_warnings(action="ignore"):
        for name in modules:
            import_module(f"{suite.__name__}.{name}")
        found = suite._NodeTestCases if modules else suite.collect_testcases()
    return [x for x in found if any(node.op_type in OPERATORS for node in x.model.graph.node)]


def forms(case):
    """Which inputs to feed, the rest being stored: all, as the test has it; the floats; the first."""
    inputs = [as_array(x) for x in case.data_sets[0][0]]
    floats = [i for i, x in enumerate(inputs) if getattr(x, "dtype", None) == np.float32]
    choices = range(len(inputs)), floats, range(len(inputs))[:1]
    can_store = all(isinstance(x, np.ndarray) for x in inputs)
    return list(dict.fromkeys(tuple(x) for x in choices[: 3 if can_store else 1] if x))


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def verdict(case, fed, folder, **options):
    """Whether it passed, was refused by an operator's name, or what else; and any message."""
    model, (inputs, expected) = copy.deepcopy(case.model), case.data_sets[0]
    graph, given = model.graph, {}
    for i, (info, value) in enumerate(zip(graph.input, map(as_array, inputs), strict=True)):
        if i in fed:
            given[info.name] = value
        else:
            graph.initializer.append(numpy_helper.from_array(value, info.name))
    source, net = Path(folder, "node.onnx"), Path(folder, "node.prototxt")
    onnx.save(model, source)
    try:
        _, *weights = convert(source, net, **options).files
    except CaffeError as error:
        text = str(error).replace(str(folder), "")
        return "refused" if any(
            x.op_type in text for x in within(graph, onnx.NodeProto)
        ) else "unnamed", text
    loaded = load_net(net, weights, TEST)
    results = blobs_of(
        loaded, {name: np.asarray(given[name], np.float32) for name in loaded.inputs}
    )
    for info, wanted in zip(graph.output, map(as_array, expected), strict=True):
        result = results[info.name]
        slack = 1e-6 if wanted.itemsize > 2 else 2e-2  # 16-bit results are rounded more than ours
        rtol, atol = max(case.rtol, slack), max(case.atol, slack)
        if result.shape != wanted.shape or not np.allclose(
            result, np.float32(wanted), rtol, atol, True
        ):
            return "wrong", f"{result.ravel()[:6]} for {wanted.ravel()[:6]}"
    return "passed", ""
