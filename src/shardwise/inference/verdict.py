"""Decide whether draws can be trusted, and say what to change if not. It serves every refiner."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from shardwise.inference import diagnostics
from shardwise.inference.checks import reach
from shardwise.inference.diagnostics import Diagnosis
from shardwise.inference.state import History, Missed, counted, evidence, log_weights_of
from shardwise.numerics import weights
from shardwise.types import Json

MAX_PARETO_K = 0.7
ERROR_DRAWS, MORE_PER_RETRY = 50, 15
"""The least (Σw²)² / Σw⁴, which is how many draws the errors themselves rest on (Owen 2013)."""
DRIFT_ERRORS, MAX_DRIFT = 4.0, 0.3
MEASURED_ESS, EVIDENCE_ESS = 30, 100
MAX_LOST_MASS = 0.01
FEW_DIVERGENCES = 0.001
MAX_MISSED = 0.4
"""What Markov steps may find the draws to lack, in standard errors of a 5% tail at `target_ess`."""
HOPELESS_R_HAT, POOR_R_HAT, LEAST_PROGRESS = 3.0, 1.2, 0.7
"""Chains are stuck above the first, or above the second if running at least twice as long has not
shrunk its excess over 1 to that share."""
_MORE = "`max_rounds` or `draws_per_round`"
_LONGER = "`max_rounds` or `refinement.warmup`"


@dataclass(frozen=True)
class Criteria:
    target_ess: int
    axes: list[str]
    cut_advice: str = ""
    improper: list[str] = field(default_factory=list)
    """The sites whose prior is."""

    def site(self, axis: int) -> str:
        return f"'{self.axes[axis]}'" if self.axes else f"x[{axis}]"

    @property
    def most_missed(self) -> float:
        return MAX_MISSED * reach.tail_error(self.target_ess)


@dataclass(frozen=True)
class Verdict:
    ess: float
    least_ess: float
    pareto_k: float
    log_evidence: float | None
    log_evidence_error: float | None
    objections: list[str]
    """Those that more rounds may lift."""
    of_chains: dict[str, float] = field(default_factory=dict)
    may_hide_funnel: bool = True
    is_held_by_tail: bool = False
    """Whether there are draws enough, but their weights' tail is heavy."""
    is_final: bool = False
    """Whether the rounds that are left could not lift the objections."""
    is_stuck: bool = False
    """Whether chains disagree in a way that running longer would not mend."""

    @property
    def summary(self) -> Json:
        own = ("ess", "least_ess", "pareto_k", "log_evidence", "log_evidence_error")
        return {name: getattr(self, name) for name in own} | self.of_chains


def of_weights(history: History, criteria: Criteria) -> Verdict:
    rounds = counted(history)
    log_weights, sizes = log_weights_of(rounds), _sizes(rounds)
    found = Verdict(*sizes, weights.pareto_k(log_weights), *evidence(rounds), objections=[])
    if found.ess == 0:
        nothing = "No draw had a likelihood above zero. Check that the priors reach the data."
        return replace(found, objections=[f"{nothing} {criteria.cut_advice}".strip()])
    objections = _drift(history, criteria) + _dropped(history, found.ess, criteria)
    objections += _unmeasured(history, criteria) + _missed(history, criteria)
    is_large = min(sizes) >= criteria.target_ess
    needed = ERROR_DRAWS + MORE_PER_RETRY * _retries(history, criteria.target_ess)
    is_light = has_light_tail(log_weights, needed)
    if is_large and is_light:
        return replace(found, objections=objections)
    points = np.concatenate([one.query.points for one in rounds])
    site = criteria.site(weights.noisiest(log_weights, points))
    fewest = site if found.least_ess <= found.ess else "the weighted draws"
    objections = _too_few(min(sizes), fewest, criteria.target_ess, _MORE) + objections
    if not is_light:
        behind_errors = weights.effective_size(2 * log_weights)
        objections.append(
            f"A few draws carry too much weight, mostly in the tails of {site}: Pareto k is "
            f"{found.pareto_k:.2f} (limit {MAX_PARETO_K}), and the errors rest on "
            f"{behind_errors:,.0f} draws (at least {needed}). Raise {_MORE}, or use "
            "`refinement: {method: hmc}`."
        )
    return replace(found, objections=objections, is_held_by_tail=is_large)


def of_chains(
    chains: Diagnosis, criteria: Criteria, longer: str = _LONGER, earlier_r_hat: float = np.inf
) -> Verdict:
    """`longer` names the settings that lengthen the chains."""
    stalled = max(POOR_R_HAT, 1 + LEAST_PROGRESS * (earlier_r_hat - 1))
    is_stuck = chains.r_hat > min(HOPELESS_R_HAT, stalled)
    objections, least = [], min(chains.bulk_ess, chains.tail_ess)
    if not chains.r_hat < diagnostics.MAX_R_HAT:
        objections.append(_disagreement(chains, criteria, longer, is_stuck))
    if not is_stuck:
        objections += _too_few(least, criteria.site(chains.noisiest), criteria.target_ess, longer)
    # Proposals with well-behaved weights reach whatever the local steps cannot.
    is_light = has_light_tail(chains.log_weights)
    diverged = chains.divergent_fraction > diagnostics.MAX_DIVERGENT and not is_light
    only_diverged = diverged and not objections
    if diverged and not is_stuck:
        shorter = ", or raise `refinement.target_acceptance`" if longer == _LONGER else ""
        objections.append(
            f"{chains.divergent_fraction:.1%} of the steps diverged, mostly toward one end of "
            f"{criteria.site(chains.most_divergent)}, so a narrow region may be missing. If that "
            f"is the scale of other parameters, write those in the non-centred form{shorter}."
        )
    value, error = weights.log_mean(chains.log_weights) if is_light else (None, None)
    own = ("r_hat", "bulk_ess", "tail_ess", "divergent_fraction")
    return Verdict(
        chains.bulk_ess,
        least,
        weights.pareto_k(chains.log_weights),
        value,
        error,
        objections,
        {name: getattr(chains, name) for name in own},
        may_hide_funnel=chains.divergent_fraction > FEW_DIVERGENCES or not len(chains.log_weights),
        is_final=only_diverged or is_stuck,
        is_stuck=is_stuck,
    )


def of_chain_round(history: History, criteria: Criteria) -> Verdict:
    """Without jumps, the evidence is from the round's independent draws, if they fit."""
    last = history[-1]
    assert last.query.chains is not None
    chains = last.query.chains
    earlier = [one.query.chains for one in history if one.query.chains]
    shorter = [one.diagnosis.r_hat for one in earlier if 2 * one.steps <= chains.steps]
    found = of_chains(chains.diagnosis, criteria, earlier_r_hat=shorter[-1] if shorter else np.inf)
    if not chains.settings.jumps:
        found = replace(found, pareto_k=weights.pareto_k(last.log_weights))
        if last.ess >= EVIDENCE_ESS and has_light_tail(last.log_weights):
            value, error = evidence([last])
            found = replace(found, log_evidence=value, log_evidence_error=error)
    others = _unmeasured(history, criteria) + _missed(history, criteria)
    # Chains learn nothing from a miss, so trying again and again would only wear the check down.
    missed = sum(one.share for one in misses(history[-len(earlier) :], criteria))
    is_final = found.is_final or missed > 2 * criteria.most_missed
    return replace(found, objections=found.objections + others, is_final=is_final)


def misses(history: History, criteria: Criteria) -> list[Missed]:
    """The searches that found the draws to lack too much."""
    found = [one.missed for one in history if one.missed]
    return [one for one in found if one.share > criteria.most_missed]


def _missed(history: History, criteria: Criteria) -> list[str]:
    key = "`refinement.target_acceptance`" if history[-1].query.chains else "`max_rounds`"
    return [
        f"Markov steps from the draws found that they lack at least {one.share:.1%} of the "
        f"posterior, in the {'upper' if one.is_upper else 'lower'} tail of "
        f"{criteria.site(one.axis)}. It narrows or bends there. Raise {key}, or sample "
        "quantities that the data fix separately, and derive this one from them."
        for one in misses(history[-1:], criteria)
    ]


def _disagreement(chains: Diagnosis, criteria: Criteria, longer: str, is_stuck: bool) -> str:
    site = criteria.site(chains.least_mixed)
    text = (
        f"The chains disagree on {site}: R-hat is {chains.r_hat:.2f}, not below "
        f"{diagnostics.MAX_R_HAT}."
    )
    if not is_stuck:
        text += f" Raise {longer}."
    if criteria.axes and criteria.axes[chains.least_mixed] in criteria.improper:
        return (
            f"{text} Its prior is improper, and if the data do not bound it, so is the posterior. "
            "Give it a proper prior."
        )
    if not is_stuck:
        return text
    jumps = "`refinement: {method: flow}`" if longer == _LONGER else '`sampler="flow"`'
    modes = f"use {jumps}" if not len(chains.log_weights) else f"raise {longer}"
    return (
        f"{text} If they sit in separate modes, remove the symmetry from the model, or {modes}. "
        "If the data do not determine it, give it a narrower prior."
    )


def _too_few(ess: float, site: str, target: int, more: str) -> list[str]:
    if ess >= target:
        return []
    wanted = f"`target_ess` ({target:,})" if "max_rounds" in more else target
    return [f"The effective sample size of {site} is {ess:,.0f}, below {wanted}. Raise {more}."]


def has_light_tail(log_weights: np.ndarray, needed: int = ERROR_DRAWS) -> bool:
    """Pareto k is too noisy to do alone: tried often enough, a heavy tail passes it by luck."""
    finite = log_weights[np.isfinite(log_weights)]
    if len(finite) < ERROR_DRAWS:
        return False
    # The fit is blind to scale, and reads small differences between equal weights as a tail.
    if finite.max() - weights.log_mean(finite)[0] < np.log(weights.BOUNDED):
        return True
    enough = weights.effective_size(2 * finite) >= needed
    return enough and weights.pareto_k(finite) < MAX_PARETO_K


def first_nan(history: History, number: int) -> str:
    """A warning, if this round was the first whose likelihood was NaN where the prior is not 0."""
    found = history[number].found
    if not found.broken.any() or any(one.found.broken.any() for one in history[:number]):
        return ""
    return (
        f"In round {number + 1} the likelihood was not a number at {found.broken.sum():,} of "
        f"{len(found.broken):,} points, which get no weight: "
        f"{found.nan or 'the sum over the shards is not finite'}. The verdict will say whether "
        "that matters."
    )


def _retries(history: History, target_ess: int) -> int:
    """How often rounds were dropped from a pool that was already large enough."""
    return sum(
        after.query.counts_from > before.query.counts_from
        and min(_sizes(counted(history[:end]))) >= target_ess
        for end, (before, after) in enumerate(pairwise(history), 1)
    )


def _sizes(rounds: History) -> tuple[float, float]:
    log_weights = log_weights_of(rounds)
    parameters = np.concatenate([one.found.parameters for one in rounds])
    return weights.effective_size(log_weights), weights.least_effective_size(
        log_weights, parameters
    )


def _drift(history: History, criteria: Criteria) -> list[str]:
    """The earlier and later draws must agree closely, and no round may have found more mass."""
    first = min(history[-1].query.counts_from, len(history) - 2)
    splits = [
        (evidence(history[first:at]), evidence(history[at:]))
        for at in range(first + 1, len(history))
        if first >= 0
    ]
    unconfirmed = [
        "No two sets of rounds had enough effective draws to confirm each other's evidence. "
        f"Raise {_MORE}."
    ]
    if not splits:
        return unconfirmed
    before, after = min(splits, key=lambda two: np.hypot(two[0][1], two[1][1]))
    whole = evidence(counted(history))
    measured = [evidence([one]) for one in history[:-1] if one.ess >= MEASURED_ESS]
    for one, other in [(before, after), *((one, whole) for one in measured if one[0] > whole[0])]:
        if abs(other[0] - one[0]) > DRIFT_ERRORS * np.hypot(one[1], other[1]):
            return [
                f"The log-evidence moved by {other[0] - one[0]:+.2f} between rounds, more than its "
                "error allows: the proposal is still finding or losing mass, mostly along "
                f"{criteria.site(_most_moved(history))}. Raise `max_rounds`."
            ]
    possible = abs(after[0] - before[0]) + 2 * np.hypot(before[1], after[1])
    return [] if possible < MAX_DRIFT else unconfirmed


@np.errstate(over="ignore")
def _most_moved(history: History) -> int:
    """The axis along which the last two rounds with any weight differ the most."""
    two = [one.query.points[one.probes] for one in history if one.ess][-2:]
    before, after = (np.quantile(one, [0.05, 0.5, 0.95], axis=0) for one in (two[0], two[-1]))
    return int(np.argmax(np.abs(after - before).max(axis=0) / (np.ptp(after, axis=0) + 1e-300)))


@np.errstate(over="ignore")
def _dropped(history: History, ess: float, criteria: Criteria) -> list[str]:
    """Whether any round found mass where the last proposal is too thin to have seen it."""
    log_evidence, most, axis = evidence(counted(history))[0], 0.0, 0
    for number, log_weights in history[-1].query.revisited.items():
        one = history[int(number)]
        is_hidden = log_weights - log_evidence > np.log(max(100.0, ess / 10))
        mass = is_hidden.mean() * np.exp(min(evidence([one])[0] - log_evidence, 100.0))
        if mass > most:
            last = history[-1].query.points[history[-1].probes]
            offsets = one.query.points[one.probes[is_hidden]].mean(axis=0) - last.mean(axis=0)
            most, axis = mass, int(np.argmax(np.abs(offsets) / (last.std(axis=0) + 1e-300)))
    if most / (1 + most) <= MAX_LOST_MASS:
        return []
    return [
        f"About {most / (1 + most):.0%} of the posterior may lie at values of "
        f"{criteria.site(axis)} that earlier rounds visited and the last proposal dropped. "
        f"Raise {_MORE}."
    ]


def _unmeasured(history: History, criteria: Criteria) -> list[str]:
    shapes = [region.shape for region in history[-1].regions]
    if not (climbing := sum(not region.settled for region in history[-1].regions)):
        return []
    widths = np.median([np.linalg.norm(one.root, axis=1) for one in shapes], axis=0)
    site = criteria.site(int(np.argmax(np.ptp([one.mean for one in shapes], axis=0) / widths)))
    return [
        f"The shards' chains ended at separate values of {site}, and the mass of {climbing} of "
        "those regions is not yet measured. Raise `max_rounds`."
    ]
