"""Merge the shards' draws by consensus, and summarise them for the proposals."""

import numpy as np

from shardwise import runtime, storage
from shardwise.core import regions
from shardwise.core.combiners import merge
from shardwise.core.combiners.prior import PriorSummary
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture, fit_mixture
from shardwise.core.weights import resample
from shardwise.plan import Plan
from shardwise.stages import earlier, records

_POOLED_DRAWS = 8000
_CONFLICT = 4.0


def run(plan: Plan) -> None:
    rng = plan.rng("combine")
    prior = PriorSummary(*(np.array(plan.survey[k]) for k in ("prior_mean", "prior_precision")))
    if plan.config.start_from:
        start = earlier.load(plan)
        consensus = rng.permutation(start["points"][resample(rng, start["weights"], _POOLED_DRAWS)])
        pooled, scouts, conflicting = consensus, [], []
    else:
        samples = [storage.load(plan.samples_file(shard))[0] for shard in range(plan.shards)]
        consensus, pooled = _merge(plan, rng, samples, prior)
        start, scouts, conflicting = (
            {},
            _scouts(plan, samples),
            _conflicting([s["draws"] for s in samples]),
        )

    # Repeated draws would be both fitted and held out, and reward a needlessly fine mixture.
    distinct = rng.permutation(np.unique(pooled, axis=0))
    mixture = Mixture.of([Gaussian.fit(pooled)], 5)
    if len(distinct) >= 20:
        held_out = np.arange(len(distinct)) % 5 == 0
        mixture = fit_mixture(rng, distinct, np.ones(len(distinct)), held_out)

    arrays = {
        "draws": consensus,
        **records.pack_mixture("pooled", mixture.with_tails(max(5, len(prior.mean) / 2))),
        **records.pack_mixture("prior", _prior_component(prior, pooled)),
        **records.pack_scouts(scouts),
        **records.pack("earlier", start),
    }
    storage.save(plan.consensus_file, arrays, {"conflicting": conflicting} | runtime.usage())


def _merge(
    plan: Plan, rng: np.random.Generator, samples: list[storage.Arrays], prior: PriorSummary
) -> tuple[np.ndarray, np.ndarray]:
    """The consensus draws, and the shards' own draws pooled."""
    healthy = [np.concatenate(kept) for one in samples if len(kept := _usable_chains(one, 1))]
    if not healthy:  # no chain moved, so the rounds start from the prior
        spread = np.where(prior.precision > 0, prior.precision, 0.25) ** -0.5
        healthy = [prior.mean + spread * rng.standard_normal((_POOLED_DRAWS, len(spread)))]
    whole_prior = prior if plan.config.shard_prior == "full" else None
    consensus = merge(rng, healthy, plan.config.combiner, repeated_prior=whole_prior)
    return consensus, rng.permutation(np.concatenate(healthy))[:_POOLED_DRAWS]


def _usable_chains(samples: storage.Arrays, margin: float) -> np.ndarray:
    """The chains that moved, and came near their shard's best density."""
    draws, log_density = samples["draws"], samples["log_density"]
    keep = np.all((np.ptp(draws, axis=1) > 0) & (np.abs(draws).max(axis=1) < 1e50), axis=1)
    best = log_density[keep].max(initial=-np.inf)
    return draws[keep & (log_density > best - margin * (15 + draws.shape[2]))]


def _prior_component(prior: PriorSummary, pooled: np.ndarray) -> Mixture:
    flat = prior.precision == 0
    mean = np.where(flat, pooled.mean(axis=0), prior.mean)
    variance = np.where(flat, 25 * pooled.var(axis=0), 1 / np.where(flat, 1, prior.precision))
    return Mixture.of([Gaussian.from_covariance(mean, np.diag(variance))], 5)


def _scouts(plan: Plan, samples: list[storage.Arrays]) -> list[regions.Scout]:
    # A mode that is minor in one shard may be major in all, so the margin here is wide. But a very
    # short chain that lies far below another has only failed to arrive.
    are_short = plan.has_short_chains
    usable = [_usable_chains(one, 1 if are_short else 10) for one in samples]
    chains = np.concatenate(usable)
    groups = regions.group_chains(chains, plan.survey.get("separation")) if len(chains) else []
    if are_short:
        owners = np.repeat(np.arange(len(usable)), [len(one) for one in usable])
        groups = regions.widely_visited(groups, owners)
    groups = groups[: regions.MAX_REGIONS]
    if len(groups) < 2:
        return []
    shapes = [Gaussian.fit(chains[group].reshape(-1, chains.shape[2])) for group in groups]
    if are_short:  # nor do they know their own width
        typical = np.diag(np.median(chains.var(axis=1), axis=0))
        shapes = [Gaussian.from_covariance(one.mean, one.covariance + typical) for one in shapes]
    return [regions.Scout(shape, len(group)) for shape, group in zip(shapes, groups, strict=True)]


def _conflicting(shards: list[np.ndarray]) -> list[int]:
    """Shards whose mean lies far from the typical shard's, along any axis."""
    means = np.array([draws.mean(axis=(0, 1)) for draws in shards])
    variances = np.array([draws.var(axis=(0, 1)) for draws in shards])
    spread = np.sqrt(variances + np.median(variances, axis=0)) + 1e-300
    distance = np.max(np.abs(means - np.median(means, axis=0)) / spread, axis=1)
    return np.flatnonzero(distance > _CONFLICT).tolist()
