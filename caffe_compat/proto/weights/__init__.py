"""Weights in every format of file, and in memory."""
