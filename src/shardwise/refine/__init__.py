"""From the merged shards to the exact posterior. `loop.py` is the place to start reading."""
