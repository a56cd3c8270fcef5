"""FlowNet, with the Mean and FloData of its first release's ports."""
