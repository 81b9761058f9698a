"""The public functions, which `shardwise` itself names."""
