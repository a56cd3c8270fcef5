"""Training in several processes, each a rank with its own device, on torch.distributed."""
