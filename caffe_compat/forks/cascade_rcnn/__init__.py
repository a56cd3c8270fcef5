"""Cascade R-CNN's pooling of regions."""
