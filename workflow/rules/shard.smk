# Folders are named by a hash of what they depend on, so inputs are marked `ancient` throughout:
# file times never decide what runs.

for analysis in work.analyses:
    plan, path = analysis.plan, analysis.path

    rule:
        """Deal the data into shards."""
        name:
            analysis.name("shard")
        localrule: True
        output:
            analysis.paths(plan.shard_file),
        log:
            analysis.log("shard"),
        params:
            job=analysis.job("shard"),
        shell:
            "{params.job} shard --cores {threads} > {log} 2>&1"
