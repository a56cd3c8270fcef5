"""Temporal segment networks, and ECO."""
