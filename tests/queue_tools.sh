# For the scripts that disturb a run in a queue. CHECK_SECONDS is the time between status checks.

start() {
  shardwise run config.yaml --seconds-between-status-checks "${CHECK_SECONDS:-1}" "$@" &>terminal.txt &
  run=$!
}

await() {
  until eval "$1"; do
    kill -0 $run 2>/dev/null || eval "$1" || { echo "never true: $1"; cat terminal.txt; exit 70; }
    sleep 0.05
  done
}

# told FAULT TEXT: waits for the text on the terminal, and notes the delay for the fault study.
told() {
  local began=$SECONDS text=$2
  await 'grep -qF -- "$text" terminal.txt'
  echo "$1|$((SECONDS - began))" >>delays.txt
}

finish() {
  wait $run && status=0 || status=$?
  cat terminal.txt
}

refiners() { awk '/^process [0-9]+ on / && $4 ~ node { print $2 }' node="${1:-}" out/logs/refine.log; }

# Holds the refinement job still, as soon as it has saved something new.
freeze() {
  touch marker
  await '[ -n "$(find out/work -path "*/rounds-*" -name "[!.]*.npz" -newer marker 2>/dev/null)" ]'
  kill -STOP $(refiners "${1:-}")
}
