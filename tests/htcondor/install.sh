#!/usr/bin/env bash
# Unpacks HTCondor's daemons into a folder:   install.sh FOLDER
#
# Debian 13 packages them, and conda-forge has only the clients. They come with their own C library,
# so nothing on the machine is installed, upgraded or started. Needs apt-get and patchelf.
set -euo pipefail
root=$(realpath -m "${1:?usage: install.sh FOLDER}")
apt=$(mktemp -d)
trap 'rm -rf "$apt"' EXIT
mkdir -p "$root" "$apt"/{lists,archives}/partial "$apt/none"
touch "$apt/status"
keys=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keys] http://deb.debian.org/debian trixie main" >"$apt/sources.list"
options=(
  -qq -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/none"
  -o "Dir::State::Lists=$apt/lists" -o "Dir::State::Status=$apt/status" -o "Dir::Cache=$apt"
  -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
)
apt-get "${options[@]}" update
apt-get "${options[@]}" install -y --download-only --no-install-recommends condor
for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done

loader=$(find "$root/usr/lib" -type f -name 'ld-linux*' | head -n 1)
libraries=$(dirname "$loader"):$root/usr/lib:$root/usr/lib/condor
for program in "$root"/usr/{bin,sbin,libexec/condor}/condor*; do
  if [ ! -L "$program" ] && patchelf --print-interpreter "$program" &>/dev/null; then
    patchelf --set-interpreter "$loader" --force-rpath --set-rpath "$libraries" "$program"
  fi
done
find "$root/usr/lib" -type f -name 'libcondor*.so*' -exec patchelf --remove-rpath {} \;
"$root/usr/sbin/condor_master" -version
