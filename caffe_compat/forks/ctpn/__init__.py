"""CTPN, which finds lines of text. caffe_ocr has the same three layers."""
