if work.batch.is_compared:
    batch, path = work.batch, work.folder.path

    rule compare:
        """Compare the analyses of a batch."""
        localrule: True
        input:
            [ancient(path(plan.manifest_file)) for plan in batch.plans],
        output:
            [path(file) for file in batch.result_files],
            path(batch.manifest_file),
        log:
            path(batch.log_file("compare")),
        params:
            job=lambda wildcards: work.folder.command(work.batch.output, "compare", "--on=here"),
        shell:
            "{params.job} > {log} 2>&1"
