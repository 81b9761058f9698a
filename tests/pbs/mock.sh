#!/usr/bin/env bash
# Stands in for qsub, qstat and qdel of a PBS server without job history, by the name it is called.
# In the folder $PBS_MOCK, `fate-N` says what becomes of job N, and `down` silences the server.
# With `late-N`, job N starts only once it has been asked about.
cd "$PBS_MOCK"
echo "${0##*/} $*" >>calls
case ${0##*/} in
qsub)
  job=$(grep -c ^qsub calls)
  if [ ! -e "fate-$job" ]; then
    touch "running-$job"
    (
      while [ -e "late-$job" ] && ! grep -q "^qstat.* $job.server" calls; do sleep 0.1; done
      bash "${@: -1}"
      rm "running-$job"
    ) &>/dev/null &
  fi
  echo "$job.server"
  ;;
qstat)
  [ ! -e down ] || { echo "qstat: cannot connect to server server (errno=15010)" >&2; exit 255; }
  [[ $1 != *x* ]] || { echo "qstat: PBS is not configured to maintain job history" >&2; exit 1; }
  for id in "${@:2}"; do
    job=${id%%.*}
    if [ -e "running-$job" ]; then
      printf 'Job Id: %s.example\n    job_state = R\n\n' "$id"
    elif [ -s "fate-$job" ]; then
      printf 'Job Id: %s\n    job_state = Q\n    comment = %b\n\n' "$id" "$(cat "fate-$job")"
    else
      echo "qstat: Unknown Job Id $id" >&2
      status=153
    fi
  done
  exit "${status:-0}"
  ;;
esac
