"""The verdict on the refinement, and its figures of merit."""

import numpy as np

from shardwise import storage
from shardwise.core import regions, verdict
from shardwise.plan import Plan
from shardwise.results.outcome import Outcome
from shardwise.stages import records, stopping
from shardwise.stages.final import Final
from shardwise.storage import Json

_FEW_DIVERGENCES = 0.001


def refined_outcome(plan: Plan, final: Final) -> Outcome:
    outcome = _of_chains(plan, final) if plan.refines_by_mcmc else _of_rounds(plan, final)
    if plan.survey["improper"]:
        outcome.figures |= dict.fromkeys(["log_evidence", "log_evidence_error"])
    return outcome


def _of_rounds(plan: Plan, final: Final) -> Outcome:
    rounds = stopping.finished_rounds(plan)
    outcome = Outcome(figures=_figures(rounds), reasons=stopping.objections(plan, rounds[-1]))
    if outcome.reasons:
        outcome.reasons.insert(0, f"Refinement reached its limit, `max_rounds: {len(rounds)}`.")
    if len(final.chosen):
        outcome.reasons += _unseen_modes(plan, len(rounds), final.points, final.weights)
        outcome.reasons += _funnel(plan, final)
        _report_nan(outcome, final, rounds)
    if final.broken is None or not (len(final.chosen) and final.broken.any()):
        outcome.warnings += filter(None, (stopping.first_nan(plan, r) for r in range(len(rounds))))
    return outcome


def _of_chains(plan: Plan, final: Final) -> Outcome:
    meta = storage.load_meta(plan.chains_file)
    outcome = Outcome(figures=meta["figures"], reasons=meta["reasons"])
    if meta["figures"]["divergent_fraction"] > _FEW_DIVERGENCES:
        outcome.reasons += _funnel(plan, final)
    if meta["figures"]["log_evidence"] is None:
        outcome.warnings.append(
            "There is no evidence, because the flow's proposals fit the posterior too loosely "
            "to weight. A longer `refinement.warmup` may help."
        )
    return outcome


def _figures(rounds: list[Json]) -> Json:
    last = rounds[-1]
    return {
        "ess": last["ess"],
        "pareto_k": last["pareto_k"],
        "log_evidence": last["log_evidence"],
        "log_evidence_error": last["log_evidence_error"],
        "rounds": len(rounds),
        "likelihood_evaluations": sum(one["own"]["evaluations"] for one in rounds),
        "round_history": [one["own"] | {"pooled_ess": one["ess"]} for one in rounds],
    }


def _unseen_modes(plan: Plan, rounds: int, points: np.ndarray, final: np.ndarray) -> list[str]:
    scouts = records.scouts_before(plan, rounds)
    lone = regions.lone_modes(scouts, points[final > 0], final[final > 0])
    reason = (
        f"The posterior has several separate modes, and {lone} of them was found by a single "
        "chain, so others may have been missed. Raise `sampling.chains`, or remove the symmetry "
        "from the model (for example with an ordered parameter)."
    )
    return [reason] if lone else []


def _funnel(plan: Plan, final: Final) -> list[str]:
    axis = verdict.funnel_axis(final.points[final.chosen], final.log_target[final.chosen])
    if axis is None:
        return []
    return [
        f"The density is still rising where the draws of '{plan.survey['axes'][axis]}' end, as in "
        "the neck of a funnel, so mass beyond may be missing. If it is the scale of other "
        "parameters, write those in the non-centred form: a standard normal times the scale."
    ]


def _report_nan(outcome: Outcome, final: Final, rounds: list[Json]) -> None:
    """NaN far out in the proposal's tails is overflow. NaN among the posterior's draws is not."""
    assert final.broken is not None and final.log_proposal is not None
    if not final.broken.any():
        return
    example = next((one["nan"] for one in reversed(rounds) if one["nan"]), "it is infinite")
    found = (
        f"The likelihood was not a number at {final.broken.sum()} draws, which got no weight: "
        f"{example}."
    )
    edge = np.quantile(final.log_proposal[final.chosen], 0.002)
    if np.any(final.log_proposal[final.broken] > edge):
        outcome.reasons.append(f"{found} Correct the model, or exclude such values in the prior.")
    else:
        outcome.warnings.append(f"{found} All lay far outside the posterior.")
