"""PWC-Net, which adds to FlowNet 2."""
