for analysis in work.with_stage("mcmc"):
    plan, path = analysis.plan, analysis.path

    rule:
        """Refine by the flow sampler on all the data, in one job of one or more tasks."""
        name:
            analysis.name("mcmc")
        input:
            ancient(path(plan.consensus_file)),
            ancient(analysis.paths(plan.likelihood_file)),
        output:
            path(plan.chains_file),
        log:
            analysis.log("mcmc"),
        threads: analysis.cores("mcmc")
        resources:
            **analysis.resources("mcmc"),
        params:
            job=analysis.job("mcmc"),
        shell:
            "{params.job} mcmc --cores {threads} > {log} 2>&1"
