# Folders are named by a hash of what they depend on, so inputs are marked `ancient` throughout:
# file times never decide what runs.


rule shard:
    """Deal the data into shards."""
    localrule: True
    output:
        analysis.paths(plan.shard_file),
    log:
        analysis.log("shard"),
    shell:
        analysis.command("shard")
