for analysis in work.with_stage("sample"):
    plan, path = analysis.plan, analysis.path

    rule:
        """Run MCMC on one shard, with its chains dealt to the devices."""
        name:
            analysis.name("sample")
        input:
            ancient(path(plan.likelihood_file("{shard}"))),
        output:
            path(plan.samples_file("{shard}")),
        log:
            analysis.log("sample", "{shard}"),
        threads: analysis.cores("sample")
        resources:
            **analysis.resources("sample"),
        params:
            job=analysis.job("sample"),
        shell:
            "{params.job} sample {wildcards.shard} --cores {threads} > {log} 2>&1"
