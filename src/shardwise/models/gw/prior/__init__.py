"""The prior of a population's parameters."""
