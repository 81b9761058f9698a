#!/bin/sh
# Prints running, success or failed for a group of jobs. shardwise itself watches all other jobs.
# Snakemake looks for the outputs of a group that has left, so this needs no job history.
record=$(qstat -f "$1" 2>&1) && { echo running; exit; }
case $record in
  *"Unknown Job"* | *"Job has finished"*) echo success ;;
  *) echo "$record" >&2; exit 1 ;;
esac
