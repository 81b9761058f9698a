"""Models that are traced on the whole table, and then cut into tiles of independent groups."""
