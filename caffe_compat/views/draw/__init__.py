"""Drawings of a net."""
