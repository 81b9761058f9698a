# Runs a command beside a scheduler's throwaway daemons. Sourced by a script that is called as
#
#     SCRIPT FOLDER COMMAND...
#
# and that sets USER_NAME and defines `prepare` (as root, in the namespaces), `start_daemons`,
# `run_node NAME` and `is_up`. Start it as root, which it needs only to make namespaces. The daemons
# and the command run as that user, in FOLDER (which is handed to that user), and see no other
# process and no network. Each of the two nodes has a host name of its own. A root daemon can kill
# every process on a machine, so no other way to start them is offered. READABLE lists folders,
# separated by colons, that the command needs although they lie under a private one such as /root.
# The node that DISKLESS names finds FOLDER empty.
self=$(readlink -f "$0")
export STATE=/run/throwaway

refuse() { echo "${self##*/}: refusing to go on: $1" >&2; exit 70; }

require_namespaces() {
  local kind outer
  for kind in pid net mnt; do
    outer=OUTER_${kind^^}_NS
    [ -n "${!outer:-}" ] && [ "$(readlink /proc/self/ns/$kind)" != "${!outer}" ] ||
      refuse "not in a $kind namespace of its own"
  done
}

require_user() {
  [ "$(id -u)" -ne 0 ] || refuse "the daemons would run as root"
  require_namespaces
}

as_user() {
  exec setpriv --reuid "$USER_NAME" --regid "$USER_NAME" --clear-groups --no-new-privs --pdeathsig keep \
    env HOME="$STATE/home" USER="$USER_NAME" LOGNAME="$USER_NAME" bash "$STATE/scripts/own/run.sh" "$@"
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

isolate() {
  require_namespaces
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, Slurm's address lookups fail
  mount -t tmpfs -o mode=755 none /run
  mkdir -p "$STATE"/{etc,run,home,scripts/own}
  cp "$self" "$STATE/scripts/own/run.sh"
  cp "${BASH_SOURCE[0]}" "$STATE/scripts"
  printf '127.0.0.1 localhost %s\n127.0.0.1 node1\n127.0.0.2 node2\n' "$(hostname)" >"$STATE/hosts"
  mount --bind "$STATE/hosts" /etc/hosts
  prepare
  chown -R "$USER_NAME:$USER_NAME" "$STATE" "$1"
  expose "${READABLE:+$READABLE:}$1"
  cd /
  for node in node1 node2; do
    unshare --uts --mount bash "$STATE/scripts/own/run.sh" --named $node "$1" \
      >"$STATE/run/$node.log" 2>&1 &
  done
  cd "$1"
  as_user --daemons "${@:2}"
}

main() {
  case ${1:-} in
  --isolated) isolate "${@:2}" ;;
  --named)
    require_namespaces
    [ "$(readlink /proc/self/ns/uts)" != "${OUTER_UTS_NS:?}" ] || refuse "the host name is not its own"
    hostname "$2"
    [ "$2" != "${DISKLESS:-}" ] || mount -t tmpfs -o ro,mode=755 none "$3"
    as_user --node "$2"
    ;;
  --node)
    require_user
    until [ -e "$STATE/run/started" ]; do sleep 0.1; done
    run_node "$2"
    ;;
  --daemons)
    require_user
    start_daemons
    touch "$STATE/run/started"
    for _ in $(seq 120); do
      # When this shell ends, so does every process in the namespace.
      if is_up; then "${@:2}" && exit 0 || exit; fi
      sleep 0.5
    done
    find "$STATE/run" -iname "*log" -exec tail -n 20 {} + >&2
    refuse "the nodes did not come up"
    ;;
  *)
    [ $# -ge 2 ] && [ -d "$1" ] || refuse "usage: ${self##*/} FOLDER COMMAND..."
    [ "$(id -u)" -eq 0 ] || refuse "root is needed to make the namespaces"
    for kind in pid net mnt uts; do export "OUTER_${kind^^}_NS=$(readlink /proc/self/ns/$kind)"; done
    PATH=$PATH:/usr/sbin:/sbin exec unshare --pid --net --fork --kill-child --mount-proc \
      bash "$self" --isolated "$(readlink -f "$1")" "${@:2}"
    ;;
  esac
}
