"""SegNet, Bayesian SegNet and ENet."""
