"""The operators that may be applied to what comes from a model's input."""

from ...tracing.builder import Registry

# Each takes the node's inputs in order and its attributes by name, and `opset` or its outputs'
# `shapes` if it has such a parameter. Floats come as tensors, and integers as ints or lists.
# The node has passed ONNX's checks, and gives floats.
OPERATORS = Registry()
operator = OPERATORS.under
