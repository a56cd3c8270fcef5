"""A depthwise convolution that was proposed to BVLC Caffe."""
