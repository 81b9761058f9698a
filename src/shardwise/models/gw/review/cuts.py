"""How hard the cuts on the likelihood bite: ours must not, and a stated one is said to."""

import numpy as np

from shardwise.core.draws import Draws
from shardwise.models.gw.facts import Facts
from shardwise.models.gw.likelihood.totals import Cuts
from shardwise.models.gw.review.influence import scores
from shardwise.models.gw.review.inspection import Inspection
from shardwise.models.outcome import Outcome, Section, listing
from shardwise.numerics import weights
from shardwise.types import Arrays, Json

_NEAR = 0.8
"""Of a cut. A posterior that has no draws above this share of it does not press against it."""
_NEGLIGIBLE = 0.02
"""Without so much of one tail, a normal's mean moves by 0.05 standard deviations."""
_NOTABLE = 0.1


def assess(cuts: Cuts, facts: Facts, final: Draws, seen: Inspection, parameters: Arrays) -> Outcome:
    """`parameters` are those at the inspected draws."""
    outcome, standard = Outcome(), scores(parameters)
    found, text, caveats = {}, [], []
    for key, ratio in cuts.ratios(final.values).items():
        cut = found[key] = {"limit": getattr(cuts, key)} | shares(final, ratio)
        at_draws = ratio[final.chosen[seen.draws]]
        pressed = at_draws >= np.quantile(at_draws, 1 - np.clip(cut["near"], 0.01, 0.5))
        apart = standard[pressed].mean(axis=0)
        most = int(np.abs(apart).argmax())
        cut["parameter"] = list(parameters)[most]
        cut["causes"] = _causes(key, facts, final, seen, pressed)

        is_ours = key == "max_variance" and not cuts.is_stated
        setting = f"auto` (here {cut['limit']:g})" if is_ours else f"{cut['limit']:g}`"
        effect = f"The cut `gw.{key}: {setting} {_effect(cut, is_ours)}"
        where = f"at {'high' if apart[most] > 0 else 'low'} values of '{cut['parameter']}'"
        causes = ", ".join(f"{cause} ({share:.0%})" for cause, share in cut["causes"].items())
        text.append(f"{effect}. It is nearest {where}. The causes there are {causes}.")
        if is_ours and cut["bite"] > _NEGLIGIBLE:
            outcome.reasons.append(
                f"The posterior cannot be freed from the cut that keeps out false peaks. {effect}, "
                f"{where}. The causes there are {causes}. Use more injections or event samples, "
                f"narrow the prior of '{cut['parameter']}', or state a cut as part of your model."
            )
        elif not is_ours and max(cut["bite"], cut["removed"] or 0) > _NOTABLE:
            caveats.append(f"{effect}, {where}.")
    outcome.reasons += _rounded_away(facts, seen)
    outcome.summary = {"cuts": found, "caveats": caveats}
    outcome.sections.append(Section("Cuts", text))
    return outcome


def shares(final: Draws, ratio: np.ndarray) -> Json:
    """What a cut does, which the draws fail where `ratio` is above 1.

    `near` is the posterior's share close to it, and `removed` that of all the weight beyond it.
    False peaks can hold nearly all of that, so `bite` is what it removes of the posterior proper.
    """
    near = float(np.mean(final.pick(ratio) > _NEAR))
    if final.uncut_log_weights is None:
        return {"removed": None, "near": near, "bite": near}
    beyond, heights = ratio > 1, final.values["log_likelihood"]
    removed = float(weights.normalise(final.uncut_log_weights) @ beyond)
    if final.chains > 1:  # they go only a little way beyond a cut, and so see only a part
        return {"removed": removed, "near": near, "bite": min(near, 2 * removed)}
    # A false peak rises above the best fit within the cut. But so does a posterior whose bulk lies
    # beyond it, and that one presses against it.
    is_modest = heights <= final.pick(heights).max()
    modest = weights.normalise(np.where(is_modest, final.uncut_log_weights, -np.inf)) @ beyond
    return {"removed": removed, "near": near, "bite": max(float(modest), min(near, removed))}


def _rounded_away(facts: Facts, seen: Inspection) -> list[str]:
    """The end of the floating-point range is a cut too."""
    names = [facts["events"][at]["name"] for at in np.flatnonzero(seen.is_faint)]
    if not names:
        return []
    fix = "Set `gw.precision: float64`, or widen" if facts["precision"] == "float32" else "Widen"
    return [
        f"The population is so thin at {listing(names)} that its density rounds to zero next to "
        f"the posterior, which cuts it off. {fix} the population."
    ]


def _effect(cut: Json, is_ours: bool) -> str:
    if cut["removed"] is None or cut["removed"] <= _NEGLIGIBLE < cut["bite"]:
        return f"has {cut['near']:.0%} of the posterior within {1 - _NEAR:.0%} of it"
    if cut["removed"] <= _NEGLIGIBLE:
        return f"removes under {_NEGLIGIBLE:.0%} of the posterior"
    if cut["bite"] <= _NEGLIGIBLE:
        return f"removes false peaks, with {cut['removed']:.0%} of the weight that the draws found"
    share = min(cut["removed"], cut["bite"] if is_ours else 1, 0.99)
    return f"removes at least {share:.0%} of the posterior"


def _causes(key: str, facts: Facts, final: Draws, seen: Inspection, pressed: np.ndarray) -> Json:
    """The shares of the injections and of the foremost events, at the `pressed` draws."""
    events, ess = facts["events"], seen.event_ess[pressed]
    parts = np.zeros(len(events))
    if key == "max_variance":
        variance = final.values["variance"][final.chosen[seen.draws[pressed]]].mean()
        own = np.mean(1 / ess, axis=0) - [1 / event["size"] for event in events]
        parts = own / max(variance, 1e-300)
    elif key == "min_event_ess":
        parts = np.bincount(ess.argmin(axis=1), minlength=len(events)) / len(ess)
    causes = {"the injections": max(0.0, 1 - float(parts.sum()))}
    causes |= {events[at]["name"]: float(parts[at]) for at in np.argsort(-parts)[:5]}
    return {n: s for n, s in sorted(causes.items(), key=lambda cause: -cause[1]) if s > 1e-4}
