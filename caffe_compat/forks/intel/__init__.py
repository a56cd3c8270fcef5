"""Intel's Caffe."""
