"""Watching a run, and reading its log afterwards."""
