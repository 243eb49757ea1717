"""The best layout for one group, the fewest moves to it, and why any skew remains."""
