for analysis in work.analyses:
    plan, path = analysis.plan, analysis.path

    rule:
        """Write the posterior, the summary and the report."""
        name:
            analysis.name("results")
        localrule: True
        input:
            lambda wildcards, own=analysis: ancient(own.before_results(checkpoints)),
        output:
            [path(file) for file in plan.result_files],
            path(plan.receipt_file),
        log:
            analysis.log("results"),
        params:
            job=analysis.job("results"),
        shell:
            "{params.job} results --cores {threads} > {log} 2>&1"
