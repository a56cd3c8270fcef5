"""Faster R-CNN for MATLAB."""
