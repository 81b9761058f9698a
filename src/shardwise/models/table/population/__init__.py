"""A population model over independent fits."""
