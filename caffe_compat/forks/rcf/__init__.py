"""Richer convolutional features for edge detection."""
