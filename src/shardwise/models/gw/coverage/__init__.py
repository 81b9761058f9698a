"""Whether the injections reach wherever the population can be detected."""
