rule sample:
    """Run NUTS on one shard, with one chain per device."""
    input:
        ancient(path(plan.likelihood_file("{shard}"))),
    output:
        path(plan.samples_file("{shard}")),
    log:
        analysis.log("sample", "{shard}"),
    threads: analysis.cores("sample")
    resources:
        **analysis.resources("sample"),
    shell:
        analysis.command("sample", "shard")
