#!/usr/bin/env bash
# Runs a command beside a throwaway two-node Slurm cluster:   cluster.sh FOLDER COMMAND...
# MIN_JOB_AGE is the seconds for which `squeue` shows a job that has ended. SHARDWISE_SLURM may name
# a folder that install.sh filled.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/../isolation.sh"
USER_NAME=slurm

prepare() {
  mkdir "$STATE/munge"
  cat >"$STATE/etc/slurm.conf" <<CONF
ClusterName=throwaway
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=slurm
SlurmdUser=slurm
AuthInfo=socket=$STATE/munge/socket
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MinJobAge=${MIN_JOB_AGE:-3600}
KillWait=2
ReturnToService=2
StateSaveLocation=$STATE/run
SlurmctldPidFile=$STATE/run/slurmctld.pid
SlurmdPidFile=$STATE/run/%n.pid
SlurmdSpoolDir=$STATE/run/%n
NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=4 RealMemory=8000
NodeName=node2 NodeAddr=127.0.0.2 Port=17002 CPUs=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
PartitionName=brief Nodes=ALL State=UP MaxTime=2
PartitionName=urgent Nodes=ALL State=UP PriorityTier=10
CONF
  if [ -n "${SHARDWISE_SLURM:-}" ]; then
    export PATH=$SHARDWISE_SLURM/programs:$PATH
    READABLE=${READABLE:+$READABLE:}$SHARDWISE_SLURM
    echo "PluginDir=$SHARDWISE_SLURM/plugins" >>"$STATE/etc/slurm.conf"
    echo CgroupPlugin=disabled >"$STATE/etc/cgroup.conf"
    mount --bind "$SHARDWISE_SLURM/programs/slurmstepd" /usr/sbin/slurmstepd
  fi
  mount --bind "$STATE/etc" /etc/slurm  # jobs can lose SLURM_CONF before they call srun
}

start_daemons() {
  (umask 077 && head -c 1024 /dev/urandom >"$STATE/munge/key")
  munged --foreground --key-file="$STATE/munge/key" --socket="$STATE/munge/socket" \
    --pid-file="$STATE/munge/pid" --seed-file="$STATE/munge/seed" >"$STATE/run/munged.log" 2>&1 &
  for _ in $(seq 50); do [ -S "$STATE/munge/socket" ] || sleep 0.1; done
  slurmctld -D >"$STATE/run/slurmctld.log" 2>&1 &
}

run_node() { exec slurmd -D -N "$1"; }

is_up() { [ "$(sinfo -h -p main -t idle -o %D 2>/dev/null)" = 2 ]; }

main "$@"
