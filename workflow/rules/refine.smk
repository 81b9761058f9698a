rule propose:
    """Fit a round's proposal and draw its batch."""
    localrule: True
    input:
        lambda wildcards: ancient(analysis.previous_round(wildcards)),
    output:
        path(plan.batch_file("{round}")),
    log:
        analysis.log("propose", "{round}"),
    shell:
        analysis.command("propose", "round")


rule evaluate:
    """Compute one shard's statistics for a round's batch."""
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
    shell:
        analysis.command("evaluate", "round", "shard")


checkpoint reduce:
    """Sum the statistics and weight the draws. Whether another round follows depends on this."""
    localrule: True
    input:
        ancient(analysis.paths(lambda shard: plan.statistics_file("{round}", shard))),
    output:
        path(plan.weights_file("{round}")),
    log:
        analysis.log("reduce", "{round}"),
    shell:
        analysis.command("reduce", "round")
