"""FaceBoxes, an SSD for faces."""
