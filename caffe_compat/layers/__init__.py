"""Caffe's layer types, a family to a module. Importing this package registers them all."""

from importlib import import_module
from typing import Any

from . import (  # noqa: F401
    accuracy,
    arithmetic,
    convolution,
    data,
    indexing,
    inner_product,
    loss,
    neuron,
    normalization,
    pooling,
    python,
    recurrent,
    reduction,
    shaping,
    sources,
)


def __getattr__(name: str) -> Any:
    # pycaffe's `caffe.layers.Convolution(...)` has this package's name.
    if name[0].isupper():
        return import_module("..pycaffe.net_spec", __name__).layer_function(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
