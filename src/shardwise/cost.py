from shardwise.plan import Plan


def describe(plan: Plan) -> list[str]:
    return []
