"""Where the shards are during refinement: in this process, in tasks, or in other jobs."""
