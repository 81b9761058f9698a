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


rule all:
    """Has no output and so always runs, which gives a finished analysis its verdict again."""
    localrule: True
    default_target: True
    input:
        [path(file) for file in plan.result_files],
    shell:
        "true"
