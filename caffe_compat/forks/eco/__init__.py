"""ECO: what it adds to the fork for temporal segment networks."""
