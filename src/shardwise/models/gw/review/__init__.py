"""What follows from the posterior: Monte Carlo errors, rates, and each event's influence."""
