"""Ways to run the jobs: in this process, under Snakemake, or on Dask workers."""
