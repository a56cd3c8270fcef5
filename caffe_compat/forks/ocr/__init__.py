"""caffe_ocr's CTC. Its Lstm, Transpose and Reverse are CTPN's."""
