"""Holistically-nested edge detection."""
