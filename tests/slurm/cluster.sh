#!/usr/bin/env bash
# Runs a command beside a throwaway two-node Slurm cluster:   cluster.sh FOLDER COMMAND...
#
# Start it as root, which it needs only to make namespaces. The daemons and the command run as the
# user `slurm`, in FOLDER (which is handed to that user), and see no other process and no network.
# A root slurmstepd can kill every process on a machine, so no other way to start them is offered.
# READABLE lists folders, separated by colons, that the command needs although they lie under a
# private one such as /root.
set -euo pipefail
self=$(readlink -f "$0")

refuse() { echo "cluster.sh: refusing to go on: $1" >&2; exit 70; }

require_namespaces() {
  [ $$ -eq 1 ] || refuse "not the first process of its own PID namespace"
  [ "$(readlink /proc/self/ns/pid)" != "${OUTER_PID_NS:?}" ] || refuse "in the outer PID namespace"
  [ "$(readlink /proc/self/ns/net)" != "${OUTER_NET_NS:?}" ] || refuse "in the outer network"
}

# Covers private ancestors with an empty folder that holds only what was asked for.
expose() {
  local folder ancestor index=0 folders=()
  IFS=: read -ra folders <<<"$1"
  for folder in "${folders[@]}"; do
    mkdir "$STATE/exposed-$index"
    mount --bind "$folder" "$STATE/exposed-$((index++))"
  done
  index=0
  for folder in "${folders[@]}"; do
    ancestor=$(dirname "$folder")
    while [ "$ancestor" != / ]; do
      if [ -d "$ancestor" ] && [ -z "$(find "$ancestor" -maxdepth 0 -perm -o+x)" ]; then
        mount -t tmpfs -o mode=755 none "$ancestor"
      fi
      ancestor=$(dirname "$ancestor")
    done
    mkdir -p "$folder"
    mount --bind "$STATE/exposed-$((index++))" "$folder"
  done
}

write_config() {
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
SchedulerParameters=batch_sched_delay=0
MinJobAge=3600
KillWait=2
ReturnToService=2
StateSaveLocation=$STATE/run
SlurmctldPidFile=$STATE/run/slurmctld.pid
SlurmdPidFile=$STATE/run/%n.pid
SlurmdSpoolDir=$STATE/run/%n
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=4 RealMemory=8000
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
CONF
}

case ${1:-} in
--isolated)
  shift
  require_namespaces
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, Slurm's address lookups fail
  mount -t tmpfs -o mode=755 none /run
  export STATE=/run/throwaway
  mkdir -p "$STATE"/{etc,munge,run,home}
  write_config
  chown -R slurm:slurm "$STATE" "$1"
  mount --bind "$STATE/etc" /etc/slurm  # jobs lose SLURM_CONF before they call srun
  # The tasks of one job find each other by these names.
  echo "127.0.0.1 localhost node1 node2 $(hostname)" >"$STATE/hosts"
  mount --bind "$STATE/hosts" /etc/hosts
  cp "$self" "$STATE/cluster.sh"
  expose "${READABLE:+$READABLE:}$1"
  cd "$1"
  shift
  exec setpriv --reuid slurm --regid slurm --clear-groups --no-new-privs \
    env HOME="$STATE/home" USER=slurm LOGNAME=slurm bash "$STATE/cluster.sh" --daemons "$@"
  ;;
--daemons)
  shift
  [ "$(id -u)" -ne 0 ] || refuse "the daemons would run as root"
  require_namespaces
  (umask 077 && head -c 1024 /dev/urandom >"$STATE/munge/key")
  munged --foreground --key-file="$STATE/munge/key" --socket="$STATE/munge/socket" \
    --pid-file="$STATE/munge/pid" --seed-file="$STATE/munge/seed" >"$STATE/run/munged.log" 2>&1 &
  for _ in $(seq 50); do [ -S "$STATE/munge/socket" ] || sleep 0.1; done
  slurmctld -D >"$STATE/run/slurmctld.log" 2>&1 &
  for node in node1 node2; do slurmd -D -N $node >"$STATE/run/$node.log" 2>&1 & done
  for _ in $(seq 60); do
    if [ "$(sinfo -h -p main -t idle -o %D 2>/dev/null)" = 2 ]; then
      # When this shell ends, so does every process in the namespace.
      "$@" && exit 0 || exit
    fi
    sleep 0.5
  done
  tail -n 20 "$STATE"/run/*.log >&2
  refuse "the nodes did not come up"
  ;;
*)
  [ $# -ge 2 ] && [ -d "$1" ] || refuse "usage: cluster.sh FOLDER COMMAND..."
  [ "$(id -u)" -eq 0 ] || refuse "root is needed to make the namespaces"
  OUTER_PID_NS=$(readlink /proc/self/ns/pid) OUTER_NET_NS=$(readlink /proc/self/ns/net)
  export OUTER_PID_NS OUTER_NET_NS PATH=$PATH:/usr/sbin:/sbin
  exec unshare --pid --net --fork --kill-child --mount-proc \
    bash "$self" --isolated "$(readlink -f "$1")" "${@:2}"
  ;;
esac
