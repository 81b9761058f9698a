"""The verdict on the refinement, as the summary states it."""

from shardwise import limits
from shardwise.inference.state import History
from shardwise.inference.verdict import Verdict
from shardwise.models.outcome import Outcome
from shardwise.numerics import weights
from shardwise.workflow.plan import Plan


def refined_outcome(
    plan: Plan,
    history: History,
    found: Verdict,
    pooled_ess: list[float],
    checked: int,
    reasons: list[str],
    notes: list[str],
) -> Outcome:
    """`checked` counts the checks' evaluations. More rounds would not change `reasons`."""
    chains = history[-1].query.chains
    evaluations = checked + sum(len(one.query.points) for one in history)
    summary = found.summary | {
        "method": "importance" if not chains else "flow" if chains.settings.jumps else "hmc",
        "rounds": len(history),
        "likelihood_evaluations": evaluations + (chains.state.evaluations if chains else 0),
    }
    if not plan.refines_by_chains:
        summary["round_history"] = [
            {
                "draws": one.size,
                "ess": one.ess,
                "log_evidence": weights.log_mean(one.log_weights)[0],
                "proposal": one.query.shares,
                "pooled_ess": pooled,
                "pooled_from": one.query.counts_from + 1,
            }
            for one, pooled in zip(history, pooled_ess, strict=True)
            if not one.query.chains
        ]
    notes = [one.query.note for one in history if one.query.note] + notes
    if plan.description.sampled_effects:
        summary |= dict.fromkeys(["log_evidence", "log_evidence_error", "pareto_k"])
        notes += ["There is no evidence, because the effects are sampled and not integrated out."]
    elif plan.description.space.is_large:
        notes += [
            f"With over {limits.MAX_DENSE_PARAMETERS} parameters, refinement is by chains, and "
            "there is no evidence: no proposal fits well enough to weight."
        ]
    elif chains and found.log_evidence is None and not plan.description.improper:
        advice = (
            "A longer `refinement.warmup`" if chains.settings.jumps else "`refinement.method: flow`"
        )
        notes += [
            "There is no evidence, because the proposals that were fitted to the chains are too "
            f"loose to weight. {advice} may help."
        ]
    stop = f"Refinement reached its limit, `max_rounds: {len(history)}`."
    if len(history) < plan.config.max_rounds:
        stop = f"Refinement stopped after {len(history)} rounds, as those left would not suffice."
    reasons = [stop, *found.objections, *reasons] if found.objections else reasons
    return Outcome(summary=summary, reasons=reasons, notes=notes)
