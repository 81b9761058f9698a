rule combine:
    """Merge the shards' draws by consensus."""
    localrule: True
    input:
        ancient(analysis.paths(plan.samples_file)),
    output:
        path(plan.consensus_file),
    log:
        analysis.log("combine"),
    shell:
        analysis.command("combine")
