"""Conversions between Caffe's formats and others. `dispatch` picks the route."""

from .dispatch import Conversion, convert

__all__ = ["Conversion", "convert"]
