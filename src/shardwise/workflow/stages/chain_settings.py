"""The length and number of chains: the config's `sampling` over the defaults."""

from shardwise.types import Json
from shardwise.workflow.plan import Plan

_FIT_DEFAULTS = {"chains": 4, "warmup": 500, "draws": 1000, "max_tree_depth": 10}
_FLOW_DEFAULTS = {"chains": 16, "warmup": 500}
_OF_MANY_PARAMETERS = {"warmup": 40, "draws": 10, "max_tree_depth": 3}
"""Their shards only give the refinement's chains a start."""
_AFTER_SUBSAMPLE = {"warmup": 10, "draws": 10, "max_tree_depth": 3}


def of_fits(plan: Plan) -> Json:
    # A population treats each fit's draws as independent, so thin them until they nearly are.
    return _FIT_DEFAULTS | _given(plan) | {"thin": 3 if plan.config.population else 1}


def of_shards(plan: Plan, *, after_subsample: bool = False) -> Json:
    defaults = plan.description.sampling | (_FLOW_DEFAULTS if plan.sampler == "flow" else {})
    after_subsample &= not plan.description.sampled_effects
    if plan.sampler in ("hmc", "laplace") and (after_subsample or plan.description.space.is_large):
        defaults |= _AFTER_SUBSAMPLE if after_subsample else _OF_MANY_PARAMETERS
    return defaults if plan.has_fits else defaults | _given(plan)


def _given(plan: Plan) -> Json:
    return plan.config.sampling.model_dump(exclude_none=True, exclude={"local", "initial_values"})
