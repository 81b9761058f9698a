"""The stopping rule. It reads only small headers, so that the Snakefile can call it."""

from shardwise import storage
from shardwise.plan import Plan
from shardwise.storage import Json


def objections(plan: Plan, assessment: Json) -> list[str]:
    """Why the result after a round is not yet good enough."""
    ess, target = assessment["ess"], plan.config.target_ess
    short = (
        f"The effective sample size is {ess:,.0f}, below `target_ess` ({target:,}). "
        "Raise `max_rounds` or `draws_per_round`."
    )
    return ([short] if ess < target else []) + assessment["doubts"]


def is_last(plan: Plan, round_: int) -> bool:
    assessment = storage.load_meta(plan.weights_file(round_))
    return round_ + 1 >= plan.config.max_rounds or not objections(plan, assessment)


def first_nan(plan: Plan, round_: int) -> str | None:
    """A warning, for the first round whose likelihood was not a number where the prior is not 0."""
    found = storage.load_meta(plan.weights_file(round_))
    if not found.get("broken") or any(
        storage.load_meta(plan.weights_file(earlier)).get("broken") for earlier in range(round_)
    ):
        return None
    return (
        f"In round {round_ + 1} the likelihood was not a number at {found['broken']:,} of "
        f"{found['own']['evaluations']:,} points, which get no weight: "
        f"{found['nan'] or 'it is infinite'}. Unless that is far from the posterior, correct the "
        "model, or exclude such values in the prior."
    )


def finished_rounds(plan: Plan) -> list[Json]:
    """The assessments so far, up to the one that ends the run."""
    rounds: list[Json] = []
    while plan.weights_file(len(rounds)).exists():
        rounds.append(storage.load_meta(plan.weights_file(len(rounds))))
        if is_last(plan, len(rounds) - 1):
            break
    return rounds
