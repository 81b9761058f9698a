#!/bin/sh
# Prints running, success or failed for a job id. Without this, a job that PBS kills is never missed.
record=$(qstat -x -f "$1" 2>&1) || case $record in
  *"Unknown Job"*) echo failed; exit ;;
  *) echo running; exit ;;  # the server did not answer this time
esac
case $record in
  *"Exit_status = 0"*) echo success ;;
  *"job_state = F"*) echo failed ;;
  *) echo running ;;
esac
