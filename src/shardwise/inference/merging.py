"""Merge the shards' draws by consensus, and summarise them for the proposals."""

from collections.abc import Sequence

import numpy as np

from shardwise.core.space import Space
from shardwise.inference import regions, tuning
from shardwise.inference.bounds import Bounds, Evaluate, of_angles
from shardwise.inference.combiners import merge, merge_by_axis
from shardwise.inference.combiners.prior import PriorSummary
from shardwise.inference.state import Envelope, Merged
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture, fit_mixture
from shardwise.types import Arrays


def from_shards(
    rng: np.random.Generator,
    samples: Sequence[Arrays],
    space: Space,
    combiner: str,
    evaluate: Evaluate,
    *,
    whole_prior: bool,
    are_short: bool,
) -> Merged:
    """With `whole_prior` each shard had all of it. Chains that `are_short` show no modes."""
    bounds = _bounds(samples, space, evaluate)
    samples = [_within(one, bounds) for one in samples]
    everything = np.ones(space.dimension, dtype=bool)
    usable = [(_usable_chains(one, 1), one.get("informed", everything)) for one in samples]
    healthy = [np.concatenate(chains) for chains, _ in usable if len(chains)]
    informed = np.array([mask for chains, mask in usable if len(chains)] or [everything])
    if not healthy:  # no chain moved, so the rounds start from the prior
        noise = rng.standard_normal((tuning.FEWEST_KNOWN, space.dimension))
        healthy = [space.prior_mean + space.prior_spread * noise]
    prior = PriorSummary(np.array(space.prior_mean), np.array(space.prior_precision))
    # A mode that is minor in one shard may be major in all, so the margin here is wide.
    chains = [_usable_chains(one, 10) for one in samples]
    ends = np.concatenate([one[:, -1] for one in chains])
    if space.is_large:
        consensus = merge_by_axis(rng, healthy, informed, prior if whole_prior else None)
        return Merged(consensus, ends, bounds=bounds)

    # A group's own parameters are informed by its shard alone. In the others they follow the prior.
    consensus, shared = merge_by_axis(rng, healthy, informed, None), informed.sum(axis=0) != 1
    if shared.any():
        repeated = prior.select(shared) if whole_prior else None
        parts = [one[:, shared] for one in healthy]
        consensus[:, shared] = merge(rng, parts, combiner, repeated_prior=repeated)
    pooled = rng.permutation(np.concatenate(healthy))[: tuning.POOLED_DRAWS]
    steps = min(one.shape[1] for one in chains)
    found = [] if are_short else _regions(np.concatenate([one[:, -steps:] for one in chains]))
    conflicting = _conflicting(
        [one["draws"][..., informed.all(axis=0) | ~informed.any(axis=0)] for one in samples]
    )
    envelope = _envelope(rng, consensus, pooled, space)
    return Merged(consensus, ends, envelope, found, conflicting, bounds)


def from_earlier_run(
    rng: np.random.Generator, earlier: Arrays, space: Space, evaluate: Evaluate
) -> Merged:
    points, shares = earlier["points"], earlier["weights"]
    bounds = of_angles(evaluate, space, points)
    points = bounds.wrapped(points)
    if space.is_large:
        return Merged(points, points, bounds=bounds)
    draws = rng.permutation(points[weights.resample(rng, shares, tuning.POOLED_DRAWS)])
    return Merged(draws, draws, _envelope(rng, draws, draws, space), bounds=bounds)


def _bounds(samples: Sequence[Arrays], space: Space, evaluate: Evaluate) -> Bounds:
    """A chain on a false peak stands far above the others of its shard."""
    ends = np.concatenate([_usable_chains(one, 1)[:, -1] for one in samples])
    bounds = of_angles(evaluate, space, ends)
    every = np.concatenate([one["draws"][:, -1] for one in samples])
    top = max(samples, key=lambda one: one["log_density"].max() - np.median(one["log_density"]))
    peak = bounds.wrapped(top["draws"][top["log_density"].argmax(), -1])
    return bounds.before_rounding(evaluate, peak, np.median(bounds.wrapped(every), axis=0))


def _within(samples: Arrays, bounds: Bounds) -> Arrays:
    """A chain that left the bounds counts as one that found nothing."""
    draws = bounds.wrapped(samples["draws"])
    log_density = np.where(bounds.contain(draws).all(axis=1), samples["log_density"], -np.inf)
    return samples | {"draws": draws, "log_density": log_density}


def _envelope(
    rng: np.random.Generator, consensus: np.ndarray, pooled: np.ndarray, space: Space
) -> Envelope:
    # Repeated draws would be both fitted and held out, and reward a needlessly fine mixture.
    distinct = rng.permutation(np.unique(pooled, axis=0))
    mixture = Mixture.of([Gaussian.fit(pooled)], 5)
    if len(distinct) >= 20:
        mixture = fit_mixture(rng, distinct, np.ones(len(distinct)))
    flat = np.array(space.prior_precision) == 0
    mean = np.where(flat, pooled.mean(axis=0), space.prior_mean)
    variance = np.where(flat, 25 * pooled.var(axis=0), space.prior_spread**2)
    prior = Mixture.of([Gaussian.from_covariance(mean, np.diag(variance))], 5)
    return Envelope(Gaussian.fit(consensus), mixture.with_tails(max(5, space.dimension / 2)), prior)


def _usable_chains(samples: Arrays, margin: float) -> np.ndarray:
    """The chains that moved, and came near their shard's best density."""
    draws, log_density = samples["draws"], samples["log_density"]
    keep = np.all((np.ptp(draws, axis=1) > 0) & (np.abs(draws).max(axis=1) < 1e50), axis=1)
    best = log_density[keep].max(initial=-np.inf)
    return draws[keep & (log_density > best - margin * (tuning.LOW_CHAIN + draws.shape[2]))]


def _regions(chains: np.ndarray) -> list[regions.Region]:
    groups = regions.group_chains(chains)[: tuning.MOST_REGIONS] if len(chains) else []
    return [
        regions.Region(Gaussian.fit(chains[group].reshape(-1, chains.shape[2])), len(group))
        for group in groups
        if len(groups) > 1
    ]


def _conflicting(shards: list[np.ndarray]) -> list[int]:
    """Shards whose mean lies far from the typical shard's, along any axis."""
    means = np.array([draws.mean(axis=(0, 1)) for draws in shards])
    variances = np.array([draws.var(axis=(0, 1)) for draws in shards])
    spread = np.sqrt(variances + np.median(variances, axis=0)) + 1e-300
    distance = np.max(np.abs(means - np.median(means, axis=0)) / spread, axis=1, initial=0)
    return np.flatnonzero(distance > tuning.SEPARATE).tolist()
