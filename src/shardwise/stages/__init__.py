"""The jobs: each loads, calls and saves. `shardwise.run.graph` gives their order."""
