"""Ways to run the stages: under Snakemake, in this process, or on Dask workers."""
