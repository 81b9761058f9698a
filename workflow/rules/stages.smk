# A rule for each stage that shardwise.workflow.graph lists. Folders are named by a hash of what
# they depend on, so inputs are marked `ancient`: file times never decide what runs.


wildcard_constraints:
    wave=r"\d+",
    shards=r"\d+(to\d+)?",


for stage in work.rules:
    if stage.stage == "propose":

        checkpoint:
            """Goes on with refinement. What it leaves decides whether another wave follows."""
            name:
                stage.name
            input:
                lambda wildcards, own=stage: ancient(own.inputs(wildcards, checkpoints)),
            output:
                stage.outputs,
            log:
                stage.log,
            threads: stage.cores
            resources:
                **stage.resources,
            params:
                job=stage.command,
            shell:
                "{params.job} --cores {threads} > {log} 2>&1"

    else:

        rule:
            name:
                stage.name
            localrule: stage.is_local
            input:
                lambda wildcards, own=stage: ancient(own.inputs(wildcards, checkpoints)),
            output:
                stage.outputs,
            log:
                stage.log,
            threads: stage.cores
            resources:
                **stage.resources,
            params:
                job=stage.command,
            shell:
                "{params.job} --cores {threads} > {log} 2>&1"
