"""C3D, versions 1.0 and 1.1."""
