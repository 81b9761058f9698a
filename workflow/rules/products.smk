if work.batch.product_files:

    rule products:
        """The report, figures and tables, from posterior.nc alone."""
        localrule: True
        input:
            ancient(work.folder.path(work.batch.manifest_file)),
            [ancient(file) for stage in work.rules for file in stage.stand_ins],
        output:
            # Snakemake deletes a job's outputs before it starts, and those that exist are in order.
            [work.folder.path(f) for f in work.batch.missing_products or work.batch.product_files],
        log:
            work.folder.path(work.batch.log_file("products")),
        params:
            job=lambda wildcards: work.folder.command(work.batch.output, "products", "--on=here"),
        shell:
            "{params.job} > {log} 2>&1"
