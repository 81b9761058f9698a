"""NumPyro functions as models: over a table, or as a population over independent fits."""
