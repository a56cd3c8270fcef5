"""A faster implementation of MobileNet's grouped convolutions."""
