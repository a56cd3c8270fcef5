"""LiteFlowNet, which adds to FlowNet 2."""
