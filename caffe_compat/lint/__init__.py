"""Every warning, as a function of a net or a solver."""
