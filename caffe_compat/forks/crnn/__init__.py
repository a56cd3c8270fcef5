"""CRNN, which reads a line of text by connectionist temporal classification (CTC)."""
