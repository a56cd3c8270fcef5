"""A net as a graph: building it, passes over it, running it, and its form as an nn.Module."""
