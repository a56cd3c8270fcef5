"""SphereFace."""
