"""What a shard does with the effects of its groups: integrate them out, or sample them."""
