"""YOLO, as ported to Caffe."""
