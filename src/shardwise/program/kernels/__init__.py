"""Monte Carlo sums over many samples, for many parameter points at once."""
