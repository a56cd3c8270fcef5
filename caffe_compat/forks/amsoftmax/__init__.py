"""AM-Softmax and NormFace."""
