# Snakemake reads this profile by itself, under any other.
nolock: true  # shardwise locks the output folder, with a lock that a killed run cannot leave behind
ignore-incomplete: true  # outputs are written atomically, so one that exists is whole
rerun-triggers: [mtime]  # folder names, not Snakemake's records, say what is out of date
drop-metadata: true
scheduler: greedy  # the jobs of a stage are alike, so there is nothing to optimise
