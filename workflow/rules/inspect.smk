for analysis in work.with_stage("inspect"):
    plan, path = analysis.plan, analysis.path

    rule:
        """Evaluate one shard at the posterior's draws, for the model's checks and products."""
        name:
            analysis.name("inspect")
        input:
            lambda wildcards, own=analysis: ancient(own.refined(checkpoints)),
        output:
            path(plan.inspection_file("{shard}")),
        log:
            analysis.log("inspect", "{shard}"),
        threads: analysis.cores("inspect")
        resources:
            **analysis.resources("inspect"),
        params:
            job=analysis.job("inspect"),
        shell:
            "{params.job} inspect {wildcards.shard} --cores {threads} > {log} 2>&1"
