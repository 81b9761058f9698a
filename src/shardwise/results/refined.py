"""The posterior from the pooled rounds, with its verdict."""

import jax
import numpy as np

from shardwise import storage
from shardwise.core import regions, verdict, weights
from shardwise.core.devices import Chunked
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.results.outcome import Outcome, dataset, listing, one_chain, scalar_columns
from shardwise.stages import records, stopping
from shardwise.storage import Arrays, Json

_FEWEST_DRAWS = 4


def refined_outcome(plan: Plan) -> Outcome:
    rounds = stopping.finished_rounds(plan)
    last = rounds[-1]
    pooled = _pooled(plan, range(len(rounds) - last["pooled"], len(rounds)))
    points, log_weights = pooled["points"], pooled["log_weights"]
    values = records.unpack("values", pooled)
    final = weights.normalise(log_weights)
    combined, combined_meta = storage.load(plan.consensus_file)

    outcome = Outcome(figures=_figures(plan, rounds), reasons=stopping.objections(plan, last))
    if outcome.reasons:
        outcome.reasons.insert(0, f"Refinement reached its limit, `max_rounds: {len(rounds)}`.")
    problem = problem_of(plan)
    chosen = np.zeros(0, dtype=int)
    if last["ess"] > 0:
        # No more draws than the weights are worth, with copies side by side, so that ArviZ sees
        # them as autocorrelation and does not report a larger sample than there is.
        size = max(int(last["ess"]), _FEWEST_DRAWS)
        chosen = weights.resample(plan.rng("resample"), final, size)
        review = problem.review(points, log_weights, values)
        outcome.reasons += review["reasons"] + _unseen_modes(plan, len(rounds), points, final)
        outcome.warnings += review["warnings"]
        outcome.reasons += _funnel(plan, points[chosen], pooled["log_target"][chosen])
        _report_nan(outcome, pooled, chosen, rounds)
    outcome.warnings += _shard_warnings(plan, combined_meta["conflicting"])

    density = problem.density()
    report = Chunked(lambda chunk, _: jax.vmap(density.report)(chunk), 1024)

    def constrained(points: np.ndarray) -> Arrays:
        found = report(points)
        order = [*plan.survey["parameters"], *found]
        return {name: found[name] for name in order}

    draws = constrained(points)
    kept = {name: array for name, array in values.items() if array.ndim == 1}
    outcome.groups = {
        "posterior": one_chain({name: array[chosen] for name, array in draws.items()}),
        "sample_stats": one_chain({name: array[chosen] for name, array in kept.items()}),
        "consensus": one_chain(constrained(combined["draws"])),
        "weighted": dataset({n: array[final > 0] for n, array in draws.items()}, ("sample",)),
        "weighted_stats": dataset(
            {"weight": final[final > 0]} | {n: array[final > 0] for n, array in kept.items()},
            ("sample",),
        ),
    }
    if len(chosen):
        columns = scalar_columns(outcome.groups["posterior"])
        outcome.figures["parameters"] = {name: _describe(one) for name, one in columns.items()}
    return outcome


def _pooled(plan: Plan, rounds: range) -> Arrays:
    parts = []
    for round_ in rounds:
        batch, weighed = (storage.load(f(round_))[0] for f in (plan.batch_file, plan.weights_file))
        one = records.as_round(batch, weighed)
        kept = records.pack("values", records.unpack("values", weighed)) | {
            "broken": weighed["broken"],
            "points": one.points,
            "log_target": one.log_target,
            "log_weights": one.log_weights,
            "log_proposal": one.log_proposal,
        }
        parts.append({name: array[: len(one.points)] for name, array in kept.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _figures(plan: Plan, rounds: list[Json]) -> Json:
    last, proper = rounds[-1], not plan.survey["improper"]
    return {
        "ess": last["ess"],
        "pareto_k": last["pareto_k"],
        "log_evidence": last["log_evidence"] if proper else None,
        "log_evidence_error": last["log_evidence_error"] if proper else None,
        "rounds": len(rounds),
        "likelihood_evaluations": sum(one["own"]["evaluations"] for one in rounds),
        "round_history": [one["own"] | {"pooled_ess": one["ess"]} for one in rounds],
    }


def _describe(draws: np.ndarray) -> Json:
    draws = draws.astype(float)
    low, median, high = np.percentile(draws, [5, 50, 95])
    return {"mean": draws.mean(), "sd": draws.std(), "q05": low, "median": median, "q95": high}


def _unseen_modes(plan: Plan, rounds: int, points: np.ndarray, final: np.ndarray) -> list[str]:
    scouts = records.scouts_before(plan, rounds)
    lone = regions.lone_modes(scouts, points[final > 0], final[final > 0])
    reason = (
        f"The posterior has several separate modes, and {lone} of them was found by a single "
        "chain, so others may have been missed. Raise `sampling.chains`, or remove the symmetry "
        "from the model (for example with an ordered parameter)."
    )
    return [reason] if lone else []


def _funnel(plan: Plan, points: np.ndarray, log_target: np.ndarray) -> list[str]:
    axis = verdict.funnel_axis(points, log_target)
    if axis is None:
        return []
    return [
        f"The density is still rising where the draws of '{plan.survey['axes'][axis]}' end, as in "
        "the neck of a funnel, so mass beyond may be missing. If it is the scale of other "
        "parameters, write those in the non-centred form: a standard normal times the scale."
    ]


def _report_nan(outcome: Outcome, pooled: Arrays, chosen: np.ndarray, rounds: list[Json]) -> None:
    """NaN far out in the proposal's tails is overflow. NaN among the posterior's draws is not."""
    if not pooled["broken"].any():
        return
    example = next((one["nan"] for one in reversed(rounds) if one["nan"]), "it is infinite")
    found = (
        f"The likelihood was not a number at {pooled['broken'].sum()} draws, which got no weight: "
        f"{example}."
    )
    edge = np.quantile(pooled["log_proposal"][chosen], 0.002)
    if np.any(pooled["log_proposal"][pooled["broken"]] > edge):
        outcome.reasons.append(f"{found} Correct the model, or exclude such values in the prior.")
    else:
        outcome.warnings.append(f"{found} All lay far outside the posterior.")


def _shard_warnings(plan: Plan, conflicting: list[int]) -> list[str]:
    checks = [storage.load_meta(plan.samples_file(shard)) for shard in range(plan.shards)]
    unmixed = [k for k, one in enumerate(checks) if not (one["r_hat"] or np.inf) < 1.1]
    divergent = [k for k, one in enumerate(checks) if one["divergent_fraction"] > 0.05]
    corrected = "Refinement corrects for this, at the cost of rounds."
    findings = [
        (unmixed, "have R-hat above 1.1", f"{corrected} `sampling.warmup` lengthens the chains."),
        (divergent, "diverged in over 5% of steps", f"{corrected} Hard edges and funnels do this."),
        (
            conflicting,
            "conflict with the rest",
            "The posterior is still that of all the data, but check for outliers, or for groups "
            "that the model does not describe.",
        ),
    ]
    return [
        f"Shard(s) {listing(which)} {what}. {advice}" for which, what, advice in findings if which
    ]
