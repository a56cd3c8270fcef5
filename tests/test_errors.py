"""Faults stay values until they are shown."""

import pickle
from pathlib import Path

import pytest

from caffe_compat import TEST, CaffeError
from caffe_compat.load import load_net

from .nets import inputs, layer


def test_an_error_carries_each_fault_and_quotes_the_file_as_it_was_read():
    odd = layer("ReLU", "xs -> y", name="net.prototxt:1: x")  # a name that looks like a place
    Path("net.prototxt").write_text(inputs(x=(2,)) + odd + layer("Relu", "x -> z"))
    with pytest.raises(CaffeError) as caught:
        load_net("net.prototxt", [], TEST)
    Path("net.prototxt").unlink()
    error = pickle.loads(pickle.dumps(caught.value))
    assert [(x.place.line, x.place.layer) for x in error.faults] == [
        (2, "net.prototxt:1: x"),
        (3, "relu_z"),
    ]
    assert error.shown().split("\n")[:2] == [str(error.faults[0]), f"     2 | {odd.strip()}"]
