for analysis in work.with_stage("fit"):
    plan, path = analysis.plan, analysis.path

    rule:
        """With `mode: each`, fit every dataset of one shard on its own."""
        name:
            analysis.name("fit")
        input:
            ancient(path(plan.shard_file("{shard}"))),
        output:
            path(plan.fits_file("{shard}")),
        log:
            analysis.log("fit", "{shard}"),
        threads: analysis.cores("fit")
        resources:
            **analysis.resources("fit"),
        params:
            job=analysis.job("fit"),
        shell:
            "{params.job} fit {wildcards.shard} --cores {threads} > {log} 2>&1"
