"""The length and number of chains: the config's `sampling` over the defaults."""

from shardwise.model.plan import Plan
from shardwise.storage import Json

_FIT_DEFAULTS = {"chains": 4, "warmup": 500, "draws": 1000, "max_tree_depth": 10}
_FLOW_DEFAULTS = {"chains": 16, "warmup": 500}


def of_fits(plan: Plan) -> Json:
    # A population treats each fit's draws as independent, so thin them until they nearly are.
    return _FIT_DEFAULTS | _given(plan) | {"thin": 3 if plan.config.population else 1}


def of_shards(plan: Plan) -> Json:
    defaults = plan.description.sampling | (_FLOW_DEFAULTS if plan.sampler == "flow" else {})
    return defaults if plan.has_fits else defaults | _given(plan)


def _given(plan: Plan) -> Json:
    return plan.config.sampling.model_dump(exclude_none=True, exclude={"local"})
