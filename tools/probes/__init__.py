"""Measurements that say where a GPU's time goes, and whether a change would pay.

A probe is a function from a `Subject` to figures by name, the chief ones first.
"""
