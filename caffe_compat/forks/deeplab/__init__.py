"""DeepLab, in its first and second versions."""
