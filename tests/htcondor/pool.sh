#!/usr/bin/env bash
# Runs a command beside a throwaway HTCondor pool:   pool.sh FOLDER COMMAND...
# SHARDWISE_HTCONDOR is the folder that install.sh filled.
#
# As on LIGO's clusters, it refuses `getenv = True`, and jobs without the accounting group
# ligo.dev.test. It prefers node2, which is in the same file system domain and cannot see FOLDER. Its
# EPNFS says so, unless NODE2_EPNFS is True. Only node2 takes jobs that transfer files. A job is held
# when it uses more memory than it asked for.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/../isolation.sh"
USER_NAME=astronomer
DISKLESS=node2
export CONDOR_CONFIG=$STATE/etc/condor_config

prepare() {
  local release=${SHARDWISE_HTCONDOR:?}/usr file
  READABLE=${READABLE:+$READABLE:}$SHARDWISE_HTCONDOR
  for file in passwd group; do cp /etc/$file "$STATE/etc"; done
  echo "$USER_NAME:x:64900:64900::$STATE/home:/bin/bash" >>"$STATE/etc/passwd"
  echo "$USER_NAME:x:64900:" >>"$STATE/etc/group"
  for file in passwd group; do mount --bind "$STATE/etc/$file" /etc/$file; done
  mkdir -p "$STATE"/run/{submit,node1,node2}/{spool,execute}
  export PATH=$PATH:$STATE/bin
  mkdir "$STATE/bin"
  for file in "$release"/{bin,sbin}/condor_*; do ln -s "$file" "$STATE/bin"; done
  cat >"$CONDOR_CONFIG" <<CONF
RELEASE_DIR = $release
LIBEXEC = $release/libexec/condor
LOCAL_DIR = $STATE/run/submit
LOG = \$(LOCAL_DIR)
LOCK = \$(LOCAL_DIR)
RUN = \$(LOCAL_DIR)
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = False
ENABLE_IPV6 = False
USE_SHARED_PORT = False
BASE_CGROUP =
UID_DOMAIN = throwaway
TRUST_UID_DOMAIN = True
FILESYSTEM_DOMAIN = shared
SEC_USE_FAMILY_SESSION = False
# The bindings are newer than these daemons, and do not speak their form of FS.
SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE
ALLOW_READ = *
ALLOW_WRITE = $USER_NAME@*
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
NUM_CPUS = 4
MEMORY = 8000
RESERVED_DISK = 0
RUNBENCHMARKS = False
MOUNT_UNDER_SCRATCH =
use FEATURE : PartitionableSlot
MODIFY_REQUEST_EXPR_REQUESTMEMORY = RequestMemory
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_PRE_JOB_RANK = MY.IsPreferred
STARTD_ATTRS = EPNFS IsPreferred
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL_TIMESLICE = 1
PID_SNAPSHOT_INTERVAL = 1
SHADOW_QUEUE_UPDATE_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
SYSTEM_PERIODIC_HOLD = JobStatus == 2 && MemoryUsage > RequestMemory
SYSTEM_PERIODIC_HOLD_REASON = "Job has gone over its memory limit"
SUBMIT_ALLOW_GETENV = False
SUBMIT_REQUIREMENT_NAMES = Tagged
SUBMIT_REQUIREMENT_Tagged = AcctGroup =?= "ligo.dev.test" && AcctGroupUser =!= undefined
SUBMIT_REQUIREMENT_Tagged_REASON = "Invalid accounting group"
CONF
}

start_daemons() { condor_master -f >"$STATE/run/master.log" 2>&1 & }

run_node() {
  if [ "$1" = node1 ]; then
    export _CONDOR_EPNFS=True _CONDOR_IsPreferred=0 _CONDOR_START='TARGET.ShouldTransferFiles == "NO"'
  else
    export _CONDOR_EPNFS=${NODE2_EPNFS:-False} _CONDOR_IsPreferred=1
    # A shadow drops a starter that misses three updates, as it would on a busy machine.
    export _CONDOR_STARTER_UPDATE_INTERVAL=300
  fi
  _CONDOR_LOCAL_DIR=$STATE/run/$1 _CONDOR_DAEMON_LIST="MASTER STARTD" exec condor_master -f
}

is_up() { [ "$(condor_status -af Machine 2>/dev/null | wc -l)" = 2 ] && condor_q &>/dev/null; }

main "$@"
