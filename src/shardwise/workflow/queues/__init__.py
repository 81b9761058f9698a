"""Our jobs in a scheduler's queue: submitted through Snakemake's plugins, and watched by us."""
