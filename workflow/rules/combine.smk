for analysis in work.analyses:
    plan, path = analysis.plan, analysis.path

    rule:
        """Merge the shards' draws by consensus."""
        name:
            analysis.name("combine")
        localrule: True
        input:
            ancient(analysis.before_combining()),
        output:
            path(plan.consensus_file),
        log:
            analysis.log("combine"),
        params:
            job=analysis.job("combine"),
        shell:
            "{params.job} combine --cores {threads} > {log} 2>&1"
