"""NVIDIA's Caffe, as of 0.17."""
