"""What the gaps in the injections do to the posterior.

The detected fraction ξ leaves out whatever would be detected in a gap, a share r(Λ) of itself. So
the right posterior is ours times (1 + r)⁻ᴺ, or times exp(−r μ) if the rate is absolute and μ
detections are expected. Quasi-random points stand in for what is missing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from shardwise.core.draws import Draws
from shardwise.models.gw.columns import RANGES, SPINS
from shardwise.models.gw.conversion import Conversion
from shardwise.models.gw.coverage import gaps, sensitivity
from shardwise.models.gw.facts import Facts
from shardwise.models.gw.induced_prior import isotropic_density
from shardwise.models.gw.likelihood.catalogue import POINTS_AT_ONCE, CatalogueLikelihood
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.reading import store
from shardwise.models.gw.review import weighing
from shardwise.models.outcome import Outcome
from shardwise.numerics import weights
from shardwise.numerics.lattice import even_quantiles
from shardwise.types import Arrays, Json

MOST_SHIFT = 0.3
"""In posterior standard deviations."""
_MOST_APART = 0.1  # in a log Bayes factor
_SAMPLES, _SAMPLES_AT_ONCE = 32768, 8192
_FOUND_AT_FIRST, _FOUND_TO_CONFIRM = 2**15, 2**18
_DRAWS, _DRAWS_AT_ONCE = 256, POINTS_AT_ONCE
_CELLS = 100

type Weigh = Callable[[Arrays, slice], np.ndarray]
"""Converted samples' weights over the sum of all injections', by (sample, draw)."""


@dataclass(frozen=True)
class Missing:
    """What one file lacks."""

    file: str
    where: str
    """Its worst gap, in words."""
    samples: Arrays
    """Converted stand-ins, weighted as found injections."""
    shares: np.ndarray
    """Of the detected fraction, by (stand-in, first draws)."""


def assess(facts: Facts, likelihood: CatalogueLikelihood, final: Draws, columns: Arrays) -> Outcome:
    """`columns` are the posterior's draws of each scalar.

    Thinned injections have wider gaps than all, so a gap that matters is sought again among more.
    """
    outcome = _among(_FOUND_AT_FIRST, facts, likelihood, final, columns)
    if outcome.reasons != facts["uncovered"] and facts["found"] > 2 * _FOUND_AT_FIRST:
        return _among(_FOUND_TO_CONFIRM, facts, likelihood, final, columns)
    return outcome


def _among(
    most: int, facts: Facts, likelihood: CatalogueLikelihood, final: Draws, columns: Arrays
) -> Outcome:
    # In an order of which any beginning is spread over the whole posterior.
    draws = np.linspace(0, len(final.chosen) - 1, _DRAWS).round().astype(int)
    draws = draws.reshape(_DRAWS_AT_ONCE, -1).T.ravel()
    chosen, events = final.chosen[draws], len(facts["events"])
    totals = final.values["selection"][chosen] * facts["generated"]

    @np.errstate(all="ignore")
    def weigh(arrays: Arrays, some: slice) -> np.ndarray:
        exponent, product = weighing.factors(likelihood, arrays, final.points[chosen[some]])
        # A function need not be defined far from every sample.
        return np.nan_to_num(np.exp(exponent - np.log(totals[some])) * product, posinf=0)

    each = []
    for file, paths in facts["injection_files"].items():
        found = store.load_some(paths, most)
        if (one := _missing(file, found, likelihood.population, weigh)) is None:
            return Outcome(reasons=[f"{file}: no found injection lies inside the population."])
        each.append(one)
    share = sum(one.shares.sum(axis=0) for one in each)
    if events * np.max(share) > MOST_SHIFT / 2:  # else it cannot matter
        share = sum(_at_all_draws(one, weigh) for one in each)
    log_weights = -events * np.log1p(share)
    if likelihood.detections.count:
        log_weights = (
            -events * share * likelihood.expected(totals / facts["generated"])[: np.size(share)]
        )
    changes = weights.normalise(log_weights) * len(log_weights) - 1
    # By Cauchy and Schwarz, no mean moves by more standard deviations than this.
    shift, level = float(changes.std()), -weights.log_mean(log_weights)[0]
    reasons = list(facts["uncovered"])
    summary = {"missing": float(np.mean(share)), "shift": shift, "reasons": reasons}
    summary |= {"log_evidence_excess": level, "log_likelihood_excess": -log_weights.mean()}
    outcome = Outcome(summary={"coverage": summary}, reasons=reasons)

    if reasons:
        return outcome
    if shift > MOST_SHIFT:
        own = {name: one[draws] for name, one in columns.items() if np.ptp(one[draws]) > 0}
        moved = max(own, key=lambda n: abs(np.corrcoef(own[n], log_weights)[0, 1]), default="")
        harm = f"That distorts the posterior, most of all that of `{moved}`."
    elif level > max(1, np.sqrt(np.median(final.values["variance"][chosen]))):
        harm = f"That makes the rate too high, and the log-evidence by about {level:.2g}."
    else:
        return outcome
    worst = max(each, key=lambda one: one.shares.sum())
    outcome.reasons.append(
        f"The injections do not cover the population: {worst.file} has none at {worst.where}. "
        f"About {np.mean(share / (1 + share)):.1%} of the detections would lie where there are "
        f"none. {harm} Use injections that reach there, or end the population where they do, by "
        "its priors or `gw.z_max`."
    )
    return outcome


def cancels(summaries: list[Json]) -> bool:
    """Whether only gaps make two analyses of the same data untrusted, and raise both alike."""
    own = [one.get("coverage") for one in summaries]
    if not (own[0] and own[1]) or any(
        set(s["reasons"]) - set(s["coverage"]["reasons"]) for s in summaries
    ):
        return False
    keys = ("log_evidence_excess", "log_likelihood_excess")
    return all(abs(own[0][key] - own[1][key]) < _MOST_APART for key in keys)


def _missing(file: str, found: Arrays, population: Population, weigh: Weigh) -> Missing | None:
    """None if the file and the population have nothing in common."""
    conversion, first = population.conversion, slice(_DRAWS_AT_ONCE)
    found_weights = weigh(conversion.convert(found, of_injections=True), first).mean(axis=1)
    if not found_weights.any():
        return None
    points = _stand_ins(found, found_weights, population)
    # A stand-in's `prior` is its density in every column that the file has.
    included = {"selection": "included"}
    stated = {
        n: c.model_copy(update=included) if n in found else c for n, c in conversion.extra.items()
    }
    converted = Conversion(conversion.modelled, stated).convert(points, of_injections=True)
    masses = weigh(converted, first)
    reached = masses.any(axis=1)
    masses, points, converted = jax.tree.map(lambda a: a[reached], (masses, points, converted))

    # Spins that nothing reads, and that were never drawn, have no density to be covered.
    idle = {n for n in SPINS if n in found and n not in conversion.needs and not np.ptp(found[n])}
    judged = {name: found[name] for name in found if name in points and name not in idle}
    regions = [*gaps.in_one_quantity(judged, points), *gaps.in_two_columns(judged, points)]
    in_gap, is_known = np.zeros(len(masses), bool), np.ones(len(masses), bool)
    for region in regions:
        in_gap[region.inside] = True
        is_known[region.inside] &= region.may_be_horizon
    if not is_known.any():
        return None
    usual = masses.mean(axis=1)
    chances = sensitivity.chances(found, found_weights, points, usual, is_known)
    lost = np.array([usual[region.inside] @ chances[region.inside] for region in regions])
    where = regions[np.argmax(lost >= 0.8 * lost.max())].text  # the plainest come first
    kept = in_gap & (chances > 0)
    samples = {name: values[kept] for name, values in converted.items()}
    samples["prior"] = samples["prior"] / chances[kept]
    return Missing(file, where, samples, masses[kept] * chances[kept, None])


def _stand_ins(found: Arrays, found_weights: np.ndarray, population: Population) -> Arrays:
    """In each column, half lie as the detections do and half anywhere that a source could."""
    # Under another cosmology, a source at `z_max` may be stored with a far larger redshift.
    farthest = population.settings.z_max * (10 if population.universe.is_fitted else 1)
    ranges = RANGES | {name: one.ends for name, one in population.conversion.extra.items()}
    grids = {n: np.linspace(*ranges[n], _CELLS + 1) for n in found if n in ranges}
    grids["mass_1"] = np.geomspace(0.5, 1000, _CELLS + 1)
    grids["redshift"] = np.expm1(np.linspace(0, np.log1p(farthest), _CELLS + 1))
    units = even_quantiles(_SAMPLES, len(grids)).T.clip(1e-9, 1 - 1e-9)
    points = {"prior": np.ones(_SAMPLES)}
    for (name, edges), unit in zip(grids.items(), units, strict=True):
        detected = np.histogram(found[name], edges, weights=found_weights / found_weights.sum())[0]
        below = np.append(0, np.cumsum(detected + 1 / _CELLS))
        below /= below[-1]
        points[name] = np.interp(unit, below, edges)
        points["prior"] *= (np.diff(below) / np.diff(edges))[np.searchsorted(below, unit) - 1]
    if "chi_eff" in points:  # as it is stored
        points["prior"] /= isotropic_density(
            points["mass_ratio"], points["chi_eff"], points.get("chi_p")
        )
    return points


def _at_all_draws(missing: Missing, weigh: Weigh) -> np.ndarray:
    """The missing share, from stand-ins that are picked by their weight."""
    usual = missing.shares.mean(axis=1)
    if not usual.any():
        return np.zeros(_DRAWS)
    places = (np.arange(_SAMPLES_AT_ONCE) + 0.5) / _SAMPLES_AT_ONCE * usual.sum()
    picked = np.searchsorted(np.cumsum(usual), places)
    samples = {name: values[picked] for name, values in missing.samples.items()}
    parts = (slice(at, at + _DRAWS_AT_ONCE) for at in range(0, _DRAWS, _DRAWS_AT_ONCE))
    ratios = [(weigh(samples, part) / usual[picked, None]).mean(axis=0) for part in parts]
    return usual.sum() * np.concatenate(ratios)
