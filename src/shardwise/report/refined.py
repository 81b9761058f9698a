"""The verdict on the refinement, as the summary states it."""

from shardwise.model.outcome import Outcome
from shardwise.model.plan import Plan
from shardwise.numerics import weights
from shardwise.refine.state import History
from shardwise.refine.verdict import Verdict


def refined_outcome(
    plan: Plan,
    history: History,
    found: Verdict,
    pooled_ess: list[float],
    reasons: list[str],
    warnings: list[str],
) -> Outcome:
    """`reasons` and `warnings` are those that more rounds would not change."""
    evaluations = sum(len(one.query.points) for one in history)
    summary = found.summary | {
        "rounds": len(history),
        "likelihood_evaluations": evaluations + history[-1].query.learned.get("evaluations", 0),
    }
    if not plan.refines_by_chains:
        summary["round_history"] = [
            {
                "draws": one.size,
                "evaluations": one.size,
                "ess": one.ess,
                "log_evidence": weights.log_mean(one.log_weights)[0],
                "proposal": one.query.shares,
                "pooled_ess": pooled,
                "pooled_from": one.query.counts_from + 1,
            }
            for one, pooled in zip(history, pooled_ess, strict=True)
        ]
    elif found.log_evidence is None:
        warnings = [
            *warnings,
            "There is no evidence, because the flow's proposals fit the posterior too loosely "
            "to weight. A longer `refinement.warmup` may help.",
        ]
    limit = [f"Refinement reached its limit, `max_rounds: {len(history)}`."] * bool(
        found.objections
    )
    return Outcome(
        summary=summary, reasons=[*limit, *found.objections, *reasons], warnings=warnings
    )
