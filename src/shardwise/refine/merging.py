"""Merge the shards' draws by consensus, and summarise them for the proposals."""

from collections.abc import Sequence

import numpy as np

from shardwise.model.description import Space
from shardwise.numerics import weights
from shardwise.numerics.combiners import merge
from shardwise.numerics.combiners.prior import PriorSummary
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture, fit_mixture
from shardwise.refine import regions
from shardwise.refine.state import Merged
from shardwise.storage import Arrays

_POOLED_DRAWS = 8000
_CONFLICT = 4.0  # in standard deviations
_LOW_CHAIN = 15  # in nats below its shard's best, and one more for each dimension


def from_shards(
    rng: np.random.Generator,
    samples: Sequence[Arrays],
    space: Space,
    combiner: str,
    *,
    whole_prior: bool,
    rough: bool,
) -> Merged:
    """With `whole_prior` each shard had all of it. `rough` chains say nothing of separate modes."""
    healthy = [np.concatenate(kept) for one in samples if len(kept := _usable_chains(one, 1))]
    if not healthy:  # no chain moved, so the rounds start from the prior
        noise = rng.standard_normal((_POOLED_DRAWS, space.dimension))
        healthy = [space.prior_mean + space.prior_spread * noise]
    prior = _prior_summary(space) if whole_prior else None
    consensus = merge(rng, healthy, combiner, repeated_prior=prior)
    pooled = rng.permutation(np.concatenate(healthy))[:_POOLED_DRAWS]
    found = [] if rough else _regions(samples)
    conflicting = _conflicting([one["draws"] for one in samples])
    return Merged(consensus, *_outlines(rng, pooled, space), found, conflicting)


def from_earlier_run(rng: np.random.Generator, earlier: Arrays, space: Space) -> Merged:
    chosen = weights.resample(rng, earlier["weights"], _POOLED_DRAWS)
    draws = rng.permutation(earlier["points"][chosen])
    return Merged(draws, *_outlines(rng, draws, space), [], earlier=earlier)


def _outlines(
    rng: np.random.Generator, pooled: np.ndarray, space: Space
) -> tuple[Mixture, Mixture]:
    """Of the pooled draws, and of the prior."""
    # Repeated draws would be both fitted and held out, and reward a needlessly fine mixture.
    distinct = rng.permutation(np.unique(pooled, axis=0))
    mixture = Mixture.of([Gaussian.fit(pooled)], 5)
    if len(distinct) >= 20:
        held_out = np.arange(len(distinct)) % 5 == 0
        mixture = fit_mixture(rng, distinct, np.ones(len(distinct)), held_out)
    flat = np.array(space.prior_precision) == 0
    mean = np.where(flat, pooled.mean(axis=0), space.prior_mean)
    variance = np.where(flat, 25 * pooled.var(axis=0), space.prior_spread**2)
    prior = Mixture.of([Gaussian.from_covariance(mean, np.diag(variance))], 5)
    return mixture.with_tails(max(5, space.dimension / 2)), prior


def _prior_summary(space: Space) -> PriorSummary:
    return PriorSummary(np.array(space.prior_mean), np.array(space.prior_precision))


def _usable_chains(samples: Arrays, margin: float) -> np.ndarray:
    """The chains that moved, and came near their shard's best density."""
    draws, log_density = samples["draws"], samples["log_density"]
    keep = np.all((np.ptp(draws, axis=1) > 0) & (np.abs(draws).max(axis=1) < 1e50), axis=1)
    best = log_density[keep].max(initial=-np.inf)
    return draws[keep & (log_density > best - margin * (_LOW_CHAIN + draws.shape[2]))]


def _regions(samples: Sequence[Arrays]) -> list[regions.Region]:
    # A mode that is minor in one shard may be major in all, so the margin here is wide.
    chains = np.concatenate([_usable_chains(one, 10) for one in samples])
    groups = regions.group_chains(chains)[: regions.MAX_REGIONS] if len(chains) else []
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
    distance = np.max(np.abs(means - np.median(means, axis=0)) / spread, axis=1)
    return np.flatnonzero(distance > _CONFLICT).tolist()
