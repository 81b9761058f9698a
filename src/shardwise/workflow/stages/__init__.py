"""The jobs: each loads, calls and saves. `shardwise.workflow.graph` gives their order."""
