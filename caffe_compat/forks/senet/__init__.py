"""Squeeze-and-excitation nets."""
