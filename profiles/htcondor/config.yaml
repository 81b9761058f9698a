# HTCondor with a shared file system. Needs the `htcondor` extra.
# `cluster.account` becomes the accounting group.
executor: htcondor
jobs: 200
local-cores: 1
retries: 2  # with twice the memory at each attempt
latency-wait: 60
default-resources:
  getenv: "'True'"
  request_disk: "'1GB'"
