# Set the account and partition in the analysis's config, under `cluster`.
executor: slurm
jobs: 200
local-cores: 1
retries: 2  # memory and time double, within the partition's limits, unless the config sets them
latency-wait: 60
seconds-between-status-checks: 30  # one `squeue` for all jobs; a finished job is noticed sooner
slurm-status-command: squeue  # works with or without Slurm's accounting database
slurm-pass-command-as-script: true  # for groups of jobs: `sbatch --wrap` would expand $(…) in paths
