"""DeconvNet and DecoupledNet. Their BN is SegNet's."""
