"""The queue of tools/gpu-check: the work that needs a GPU, in order of worth."""
