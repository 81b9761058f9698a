"""shardwise: snakemake --profile slurm --configfile CONFIG   (or --cores N)"""

from pathlib import Path

from shardwise.drivers.snakemake import Run

# Checks the config, data and model before any job. Without a config, it runs the example.
analysis = Run(workflow, config, example=Path(workflow.basedir, "config/example.yaml"))
plan, path = analysis.plan, analysis.path


rule all:
    """Has no output and so always runs, which gives a finished analysis its verdict again."""
    localrule: True
    input:
        [path(file) for file in plan.result_files],
    shell:
        "true"


include: "workflow/rules/shard.smk"
include: "workflow/rules/fit.smk"
include: "workflow/rules/sample.smk"
include: "workflow/rules/combine.smk"
include: "workflow/rules/refine.smk"
include: "workflow/rules/results.smk"


onstart:
    analysis.started(on_cluster=workflow.non_local_exec)
onsuccess:
    analysis.succeeded()
onerror:
    analysis.failed()
