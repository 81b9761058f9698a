"""From a density and a pool to the exact posterior. `loop.py` is the place to start reading."""
