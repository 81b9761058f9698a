"""Decide whether draws can be trusted, and say what to change if not. It serves every refiner."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from shardwise.model.draws import Draws
from shardwise.numerics import weights
from shardwise.refine import regions
from shardwise.refine.state import History, Merged, counted, evidence, log_weights_of
from shardwise.samplers import chain_checks
from shardwise.samplers.chain_checks import Diagnosis
from shardwise.storage import Json

MAX_PARETO_K = 0.7
ERROR_DRAWS, MORE_PER_RETRY = 50, 15
"""The least (Σw²)² / Σw⁴, which is how many draws the errors themselves rest on (Owen 2013)."""
BOUNDED = 10.0
"""Weights up to this many times their mean need no light tail."""
DRIFT_ERRORS, MAX_DRIFT = 4.0, 0.3
MEASURED_ESS, EVIDENCE_ESS = 30, 100
MAX_LOST_MASS = 0.01
FEW_DIVERGENCES = 0.001
_MORE = "`max_rounds` or `draws_per_round`"
_LONGER = "`max_rounds` or `refinement.warmup`"


@dataclass(frozen=True)
class Criteria:
    target_ess: int
    axes: list[str]
    cut_advice: str = ""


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
    objections = too_few(found.ess, found.least_ess, criteria.target_ess, _MORE)
    objections += _drift(history) + _dropped(history, found.ess) + _unmeasured(history)
    is_light = has_light_tail(log_weights, _retries(history, criteria.target_ess))
    if not is_light:
        behind_errors = weights.effective_size(2 * log_weights)
        objections.append(
            f"A few draws carry too much weight: Pareto k is {found.pareto_k:.2f} (limit "
            f"{MAX_PARETO_K}), and the errors rest on {behind_errors:,.0f} "
            f"draws (at least {ERROR_DRAWS}). Raise {_MORE}, or reparameterise the model."
        )
    is_large = min(sizes) >= criteria.target_ess
    return replace(found, objections=objections, is_held_by_tail=is_large and not is_light)


def of_chains(chains: Diagnosis, target_ess: int, longer: str = _LONGER) -> Verdict:
    """`longer` names the settings that lengthen the chains."""
    objections = []
    if not chains.r_hat < chain_checks.MAX_R_HAT:
        objections.append(
            f"The chains disagree: R-hat is {chains.r_hat:.2f}, not below "
            f"{chain_checks.MAX_R_HAT}. Raise {longer}."
        )
    least = min(chains.bulk_ess, chains.tail_ess)
    objections += too_few(chains.bulk_ess, least, target_ess, longer)
    # Proposals with well-behaved weights reach whatever the local steps cannot.
    is_light = has_light_tail(chains.log_weights)
    diverged = chains.divergent_fraction > chain_checks.MAX_DIVERGENT and not is_light
    only_diverged = diverged and not objections
    if diverged:
        shorter = ", or raise `refinement.target_acceptance`" * (longer == _LONGER)
        objections.append(
            f"{chains.divergent_fraction:.1%} of the steps diverged, so a narrow region may be "
            f"missing. Reparameterise the model, for example in the non-centred form{shorter}."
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
        is_final=only_diverged,
    )


def of_chain_round(history: History, target_ess: int) -> Verdict:
    """Without jumps, the evidence is from the round's independent draws, if they fit."""
    last = history[-1]
    assert last.query.chains is not None
    found = of_chains(last.query.chains.diagnosis, target_ess)
    if not last.query.chains.settings.jumps:
        found = replace(found, pareto_k=weights.pareto_k(last.log_weights))
        if last.ess >= EVIDENCE_ESS and has_light_tail(last.log_weights):
            value, error = evidence([last])
            found = replace(found, log_evidence=value, log_evidence_error=error)
    return replace(found, objections=found.objections + _unmeasured(history))


def lasting(
    merged: Merged, history: History, found: Verdict, draws: Draws, criteria: Criteria
) -> tuple[list[str], list[str]]:
    """The reasons for distrust that no further round would lift, and warnings."""
    nans = [warning for number in range(len(history)) if (warning := first_nan(history, number))]
    if len(draws.chosen) == 0:
        return [], nans
    points, reasons = draws.posterior, []
    equal = np.full(len(points), 1 / len(points))
    lone = regions.lone_modes(history[-1].regions, points, equal)
    if merged.outline and (lone := lone or regions.unvisited_modes(points, merged.outline.pooled)):
        reasons.append(
            f"The posterior has several separate modes, and {lone} of them was found by one chain "
            "or by none, so others may have been missed. Raise `sampling.chains`, or remove the "
            "symmetry from the model (for example with an ordered parameter)."
        )
    if (lost := regions.lost_share(history[-1].regions, points, equal)) > MAX_LOST_MASS:
        reasons.append(
            f"About {lost:.0%} of the posterior lies in a mode that the shards visited and the "
            "final draws do not. Raise `refinement.chains`, or change `refinement.method`."
        )
    # Where the run has failed anyway, a weaker sign is enough to name the likely cause.
    weaker = (0.15, 50) if found.objections else ()
    axis = funnel_axis(points, draws.log_target[draws.chosen], *weaker)
    if axis is not None and found.may_hide_funnel:
        reasons.append(
            f"The density is still rising where the draws of '{criteria.axes[axis]}' end, as in "
            "the neck of a funnel, so mass beyond may be missing. "
            + _remedy(points, axis, criteria)
        )
    broken, is_inside = _nan(history)
    if is_inside:
        return [*reasons, f"{broken} Correct the model, or exclude such values in the prior."], []
    return reasons, [f"{broken} All lay far outside the posterior."] if broken else nans


def too_few(ess: float, least_ess: float, target: int, more: str) -> list[str]:
    if min(ess, least_ess) >= target:
        return []
    wanted = f"`target_ess` ({target:,})" if "max_rounds" in more else target
    whose = "" if ess < target else " of the noisiest parameter"
    return [
        f"The effective sample size{whose} is {ess if ess < target else least_ess:,.0f}, below "
        f"{wanted}. Raise {more}."
    ]


def has_light_tail(log_weights: np.ndarray, retries: int = 0) -> bool:
    """Pareto k is too noisy to do alone: tried often enough, a heavy tail passes it by luck."""
    finite = log_weights[np.isfinite(log_weights)]
    if len(finite) < ERROR_DRAWS:
        return False
    # The fit is blind to scale, and reads small differences between equal weights as a tail.
    if finite.max() - weights.log_mean(finite)[0] < np.log(BOUNDED):
        return True
    enough = weights.effective_size(2 * finite) >= ERROR_DRAWS + MORE_PER_RETRY * retries
    return enough and weights.pareto_k(finite) < MAX_PARETO_K


def first_nan(history: History, number: int) -> str:
    """A warning, if this round was the first whose likelihood was NaN where the prior is not 0."""
    found = history[number].found
    if not found.broken.any() or any(one.found.broken.any() for one in history[:number]):
        return ""
    return (
        f"In round {number + 1} the likelihood was not a number at {found.broken.sum():,} of "
        f"{len(found.broken):,} points, which get no weight: {found.nan or 'it is infinite'}. "
        "Unless that is far from the posterior, correct the model, or exclude such values in the "
        "prior."
    )


def funnel_axis(
    points: np.ndarray, log_target: np.ndarray, end: float = 0.03, fewest: int = 500
) -> int | None:
    """The axis, if any, along which equally weighted draws run into the neck of a funnel.

    A neck goes on, ever narrower, past where any draw can follow, and may hold several percent of
    the mass while the weights look healthy. It has three marks. `end` is the share of the
    draws that counts as the end of an axis.
    """
    # Copies of one heavy draw, which a neck is apt to hold, count once.
    top = np.unique(log_target, return_index=True)[1][-max(10, len(points) // 200) :]
    # The density is still climbing, which it is not against a hard bound.
    if len(points) < fewest or np.mean(log_target[top]) - log_target[top[0]] < 0.3:
        return None
    # The densest draws lie at one end of an axis, where in a regular posterior they are central.
    below = np.mean(points < np.median(points[top], axis=0), axis=0)
    from_end = np.minimum(below, 1 - below)
    for axis in np.argsort(from_end, kind="stable")[: np.sum(from_end < end)]:
        # That end is a long tail. For a log-scale, the data then allow scales near zero.
        q10, q25, q75, q90 = np.percentile(points[:, axis], [10, 25, 75, 90])
        if (q25 - q10 if below[axis] < 0.5 else q90 - q75) > 0.3:
            return int(axis)
    return None


def _remedy(points: np.ndarray, axis: int, criteria: Criteria) -> str:
    """Names the site whose spread follows `axis` most closely, if one does."""
    sites, follows = np.array(criteria.axes), {}
    some = points[:: max(len(points) // 1000, 1)]
    for name in dict.fromkeys(criteria.axes).keys() - {criteria.axes[axis]}:
        own = some[:, sites == name]
        spread = np.log(own.var(axis=1) if own.shape[1] > 1 else own[:, 0] ** 2 + 1e-300)
        follows[name] = abs(np.nan_to_num(np.corrcoef(spread, some[:, axis])[0, 1]))
    site = max(sorted(follows), key=follows.__getitem__, default="")
    form = "in the non-centred form: a standard normal times the scale."
    if follows.get(site, 0) > 0.3:
        return f"It sets the spread of '{site}'. Write that site {form}"
    return f"If it is the scale of other parameters, write those {form}"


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


def _drift(history: History) -> list[str]:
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
                "error allows: the proposal is still finding or losing mass. Raise `max_rounds`."
            ]
    possible = abs(after[0] - before[0]) + 2 * np.hypot(before[1], after[1])
    return [] if possible < MAX_DRIFT else unconfirmed


def _dropped(history: History, ess: float) -> list[str]:
    """Whether any round found mass where the last proposal is too thin to have seen it."""
    log_evidence, most = evidence(counted(history))[0], 0.0
    for number, log_weights in history[-1].query.revisited.items():
        hidden = np.mean(log_weights - log_evidence > np.log(max(100.0, ess / 10)))
        found = evidence([history[int(number)]])[0] - log_evidence
        most = max(most, hidden * np.exp(min(found, 100.0)))
    if most / (1 + most) <= MAX_LOST_MASS:
        return []
    return [
        f"About {most / (1 + most):.0%} of the posterior may lie in regions that shards or earlier "
        f"rounds visited and the last proposal dropped. Raise {_MORE}."
    ]


def _unmeasured(history: History) -> list[str]:
    climbing = sum(not region.settled for region in history[-1].regions)
    text = f"The mass of {climbing} region(s) that shard chains visited is not yet measured."
    return [f"{text} Raise `max_rounds`."] if climbing else []


def _nan(history: History) -> tuple[str, bool]:
    """NaN far out in the proposals' tails is overflow. NaN among the posterior's draws is not."""
    rounds = [one for one in counted(history) if one.found.broken.any()]
    if not rounds:
        return "", False
    is_inside = False
    for one in rounds:
        heights = one.query.log_proposal
        posterior = heights[one.size :] if len(heights) > one.size else heights[one.probes]
        is_inside |= bool(heights[one.found.broken].max() > posterior.min(initial=np.inf))
    count, example = sum(one.found.broken.sum() for one in rounds), rounds[-1].found.nan
    text = f"The likelihood was not a number at {count} draws, which got no weight"
    return f"{text}: {example or 'it is infinite'}.", is_inside
