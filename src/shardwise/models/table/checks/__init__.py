"""Whether a model's likelihood adds over shards, and whether we read it as NumPyro does."""
