"""The contracts between models and inference: a density, a pool of shards, and draws."""
