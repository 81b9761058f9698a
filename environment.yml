# From the checkout: micromamba create -f environment.yml
name: shardwise
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:  # Snakemake is not on conda-forge
      - .
