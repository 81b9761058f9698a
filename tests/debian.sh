# unpack SUITE FOLDER PACKAGE...: Debian's packages with all that they need, down to the C library.
# Nothing on the machine is installed, upgraded or started. Needs apt-get and patchelf.
unpack() {
  local suite=$1 root=$2 apt package keys=/usr/share/keyrings/debian-archive-keyring.gpg
  apt=$(mktemp -d)
  trap "rm -rf '$apt'" EXIT
  mkdir -p "$root" "$apt"/{lists,archives}/partial "$apt/none"
  touch "$apt/status"
  echo "deb [signed-by=$keys] http://deb.debian.org/debian $suite main" >"$apt/sources.list"
  local options=(
    -qq -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/none"
    -o "Dir::State::Lists=$apt/lists" -o "Dir::State::Status=$apt/status" -o "Dir::Cache=$apt"
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
  )
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install -y --download-only --no-install-recommends "${@:3}"
  for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  loader=$(find "$root/usr/lib" -type f -name 'ld-linux*' | head -n 1)
}

# relink FOLDERS PROGRAM...: makes them use the C library that was unpacked, and those folders.
relink() {
  local program
  for program in "${@:2}"; do
    if [ ! -L "$program" ] && patchelf --print-interpreter "$program" &>/dev/null; then
      patchelf --set-interpreter "$loader" --force-rpath --set-rpath "${loader%/*}:$1" "$program"
    fi
  done
}
