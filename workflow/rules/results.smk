rule results:
    """Write the posterior, the summary and the report."""
    localrule: True
    input:
        lambda wildcards: ancient(analysis.final_inputs(checkpoints.reduce.get)),
    output:
        [path(file) for file in plan.result_files],
        path(plan.receipt_file),
    log:
        analysis.log("results"),
    shell:
        analysis.command("results")
