for analysis in work.with_stage("evaluate"):
    plan, path = analysis.plan, analysis.path

    rule:
        """Fit a round's proposal and draw its batch."""
        name:
            analysis.name("propose")
        localrule: True
        input:
            lambda wildcards, own=analysis: ancient(own.previous_round(wildcards)),
        output:
            path(plan.batch_file("{round}")),
        log:
            analysis.log("propose", "{round}"),
        params:
            job=analysis.job("propose"),
        shell:
            "{params.job} propose {wildcards.round} --cores {threads} > {log} 2>&1"

    rule:
        """Compute one shard's statistics for a round's batch."""
        name:
            analysis.name("evaluate")
        input:
            ancient(path(plan.batch_file("{round}"))),
            ancient(path(plan.likelihood_file("{shard}"))),
        output:
            path(plan.statistics_file("{round}", "{shard}")),
        log:
            analysis.log("evaluate", "{round}", "{shard}"),
        threads: analysis.cores("evaluate")
        resources:
            **analysis.resources("evaluate"),
        params:
            job=analysis.job("evaluate"),
        shell:
            "{params.job} evaluate {wildcards.round} {wildcards.shard} --cores {threads} > {log} 2>&1"

    checkpoint:
        """Sum the statistics and weight the draws. This decides if another round follows."""
        name:
            analysis.name("reduce")
        localrule: True
        input:
            ancient(analysis.paths(lambda shard: plan.statistics_file("{round}", shard))),
        output:
            path(plan.weights_file("{round}")),
        log:
            analysis.log("reduce", "{round}"),
        params:
            job=analysis.job("reduce"),
        shell:
            "{params.job} reduce {wildcards.round} --cores {threads} > {log} 2>&1"
