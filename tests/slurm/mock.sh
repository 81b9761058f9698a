#!/usr/bin/env bash
# Stands in for Slurm's commands, by the name it is called. No job is ever run.
# In the folder $SLURM_MOCK, `fate-N` has a line `STATE|reason` for each time that job N is asked
# about. The last line stays. `config`, `partitions` and `memory` are what the site says of itself.
cd "$SLURM_MOCK"
echo "${0##*/} $*" >>calls
case "${0##*/} $*" in
*--version* | *" -V") echo "slurm 23.11.4" ;;
sbatch*)
  cat >/dev/null
  grep -c "^sbatch --parsable" calls
  ;;
squeue*)
  job=$(grep -c "^sbatch --parsable" calls)
  [ -e "fate-$job" ] || exit 0
  echo "$job|$(head -n 1 "fate-$job")"
  [ "$(wc -l <"fate-$job")" -le 1 ] || sed -i 1d "fate-$job"
  ;;
"scontrol show config") cat config ;;
"scontrol show partition"*) cat partitions ;;
sinfo*%m) cat memory ;;
sinfo*) echo "main*" ;;
esac
