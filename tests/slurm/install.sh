#!/usr/bin/env bash
# Unpacks the Slurm of another release of Debian into a folder:   install.sh FOLDER [SUITE]
# cluster.sh uses it in place of the machine's own if SHARDWISE_SLURM names that folder.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/../debian.sh"
root=$(realpath -m "${1:?usage: install.sh FOLDER [SUITE]}")
unpack "${2:-forky}" "$root" slurmctld slurmd slurm-client
mkdir -p "$root/programs"
mv "$root"/usr/bin/s{acct,acctmgr,batch,cancel,control,info,queue,run,share} "$root/programs"
for name in slurm{ctld,d,stepd}; do mv "$root/usr/sbin/$name"* "$root/programs/$name"; done
ln -s "${loader%/*}/slurm-wlm" "$root/plugins"
relink "$root/plugins" "$root"/programs/*
find "$root/plugins/" -name '*.so' -exec patchelf --remove-rpath {} \;
"$root/programs/slurmd" -V
