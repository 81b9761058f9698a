"""shardwise: snakemake --profile slurm --configfile CONFIG   (or --cores N)"""

from pathlib import Path

from shardwise.workflow.drivers.snakemake import Run

# Checks the config, data and model before any job. Without a config, it runs the example.
work = Run(workflow, config, example=Path(workflow.basedir, "config/example.yaml"))


rule all:
    """Has no output and so always runs, which gives a finished analysis its verdict again."""
    localrule: True
    input:
        [work.folder.path(file) for file in work.batch.result_files + work.batch.product_files],
        [file for stage in work.rules for file in stage.stand_ins],
    shell:
        "true"


# shard → [fit] → [sample] → refine → results → [compare] → [products]
include: "workflow/rules/stages.smk"
include: "workflow/rules/compare.smk"
include: "workflow/rules/products.smk"


onstart:
    work.started(workflow)
onsuccess:
    work.succeeded()
onerror:
    work.failed()
