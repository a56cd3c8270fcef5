"""ShuffleNet."""
