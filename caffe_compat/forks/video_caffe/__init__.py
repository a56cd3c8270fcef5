"""C3D on cuDNN's layers for any number of axes."""
