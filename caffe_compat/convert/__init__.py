"""Conversions between Caffe's formats and others, one format to a module."""

from .dispatch import Conversion, convert

__all__ = ["Conversion", "convert"]
