"""Nets and solvers as text: parsing it, filling messages from it, and explaining its faults."""
