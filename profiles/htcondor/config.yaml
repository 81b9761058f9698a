# Needs the `htcondor` extra. `cluster.account` becomes the accounting group. Jobs go only to nodes
# that share this machine's disk, unless `cluster.environment` or `container` sends files to them.
executor: htcondor
jobs: 200
local-cores: 1
retries: 2  # memory doubles at each attempt, unless the config sets it
latency-wait: 60
seconds-between-status-checks: 30  # one query for all jobs; a finished job is noticed sooner
htcondor-held-timeout: 0  # a job that HTCondor holds is replaced at once
default-resources:
  # By name, because many pools refuse `getenv = True`. Add whatever else your model reads.
  getenv: >-
    'PATH, HOME, USER, PYTHON*, LD_LIBRARY_PATH, CONDA_*, SHARDWISE_*,
    JAX_*, XLA_*, OPENBLAS_*, MKL_*, NPY_*'
