"""The jobs: each loads, calls and saves. `shardwise.runs.graph` gives their order."""
