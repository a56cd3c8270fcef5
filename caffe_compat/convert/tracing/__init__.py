"""Watching a PyTorch module run, and writing down the Caffe layers that do the same."""

# Each of these registers its operations.
from . import activations, normalization, pooling, resizing, weighted  # noqa: F401
