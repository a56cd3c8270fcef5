"""Fused runs on the CPU, made of in-place torch operations and oneDNN."""
