"""Measured results, kept as data under results/, and the docs' tables that are made from them."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
