"""Large-margin softmax."""
