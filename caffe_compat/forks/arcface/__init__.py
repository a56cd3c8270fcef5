"""ArcFace's margin, which adds to AM-Softmax."""
