# PBS Pro and OpenPBS. Needs the `pbs` extra. Set the account and queue under `cluster`.
executor: cluster-generic
jobs: 200
local-cores: 1
retries: 2  # memory and time double at each attempt, unless the config sets them
latency-wait: 60
seconds-between-status-checks: 30  # one `qstat` for all jobs; a finished job is noticed sooner
default-resources:
  pbs_flags: "''"
  pbs_select: "''"
cluster-generic-submit-cmd: >-
  qsub -V -j oe -N shardwise-{rule} {resources.pbs_flags}
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb{resources.pbs_select}
  -l walltime={resources.runtime}:00
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: qdel
