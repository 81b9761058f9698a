#!/usr/bin/env bash
# Unpacks HTCondor's daemons into a folder:   install.sh FOLDER
# Debian 13 packages them, and conda-forge has only the clients.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/../debian.sh"
root=$(realpath -m "${1:?usage: install.sh FOLDER}")
unpack trixie "$root" condor
relink "$root/usr/lib:$root/usr/lib/condor" "$root"/usr/{bin,sbin,libexec/condor}/condor*
find "$root/usr/lib" -type f -name 'libcondor*.so*' -exec patchelf --remove-rpath {} \;
"$root/usr/sbin/condor_master" -version
