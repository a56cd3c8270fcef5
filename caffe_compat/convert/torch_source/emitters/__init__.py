"""The expression for each layer type. Importing this package registers them all."""

from . import arithmetic, learned, scoring, shaping, vision  # noqa: F401
from .base import Site, emit
from .learned import filling

__all__ = ["Site", "emit", "filling"]
