"""ONNX's operators as torch's calls, one small function each."""

from . import arithmetic, normalization, resizing, shaping, windows  # noqa: F401
from .registry import OPERATORS

__all__ = ["OPERATORS"]
