"""The first fully convolutional nets, whose Crop works out its own offsets."""
