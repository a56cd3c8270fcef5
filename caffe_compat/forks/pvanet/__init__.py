"""PVANet."""
