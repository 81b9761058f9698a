"""Read and check a GW analysis before any job starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import norm, qmc

from shardwise.core import montecarlo
from shardwise.core.devices import Chunked
from shardwise.errors import InputError, suggest
from shardwise.gw import components, priors
from shardwise.gw.catalogue import SPIN_COLUMNS, Catalogue, read_events, read_injections
from shardwise.gw.cosmology import volume_table
from shardwise.gw.density import GWDensity
from shardwise.gw.problem import gather
from shardwise.gw.simulate import TRUTH, simulate
from shardwise.gw.totals import totals
from shardwise.models.base import resolve_shards
from shardwise.settings import Config, GravitationalWaves
from shardwise.storage import Arrays, Json

_TRIAL_POINTS = 1024


def survey(config: Config) -> Json:
    settings = config.gw
    assert settings is not None
    prior = priors.resolve(components.chosen(settings), config.priors)
    volume = volume_table(settings.z_max)
    catalogue = read_catalogue(settings, volume)
    source = ", ".join((settings.events or ["`gw.simulate`"])[:3])
    events, found = len(catalogue.events), len(catalogue.injections["prior"])
    shards = resolve_shards(config, events, "events", source)
    if found < 10 * shards:
        raise InputError(
            f"{settings.injections}: {found} found injections are too few for {shards} shards. "
            "Use at least 10 per shard."
        )

    density = GWDensity(settings, prior, volume)
    names = priors.free(prior)
    kept, points = _explore_prior(density, len(names))
    _check_finite(density, catalogue, points[:_TRIAL_POINTS], source, settings.max_variance)

    samples = sum(len(event["prior"]) for event in catalogue.events.values())
    files = [*settings.events, settings.injections] if settings.events else []
    data_settings = settings.model_dump(include={"simulate", "exclude", "spin", "z_max"})
    stored_priors = {name: one.model_dump(exclude_none=True) for name, one in prior.items()}
    return {
        "shards": shards,
        "dimension": len(names),
        "axes": names,
        "parameters": {name: [] for name in names},
        "prior_mean": points.mean(axis=0),
        "prior_precision": 1 / points.var(axis=0),
        "improper": [],
        "sampling": {"chains": 2, "warmup": 100, "draws": 100, "max_tree_depth": 4},
        "starts_per_chain": 32,
        "gradients": False,
        "shard_values": (samples + found) / shards,
        "shard_bytes": 8 * len(catalogue.injections) * (samples + found) / shards,
        "description": f"{events} events with {samples:,} samples, {found:,} found injections",
        "notes": [],
        "files": files,
        "truth": {name: TRUTH[name] for name in names} if settings.simulate else {},
        "priors": stored_priors,
        "log_kept_fraction": np.log(kept),
        "volume": np.array(volume),
        "depends": {
            "shards": {"files": files, "settings": data_settings},
            "samples": {"model": [settings.mass, settings.redshift, settings.precision]}
            | {"priors": stored_priors},
            "rounds": {"max_variance": settings.max_variance},
        },
    }


def read_catalogue(
    settings: GravitationalWaves, volume: tuple[np.ndarray, np.ndarray]
) -> Catalogue:
    columns = ["prior", *(name for part in components.chosen(settings) for name in part.columns)]
    if settings.simulate:
        catalogue = simulate(settings.simulate, volume)
        for name in settings.exclude:
            if catalogue.events.pop(name, None) is None:
                hint = suggest(name, catalogue.events)
                raise InputError(f"`gw.exclude`: there is no event '{name}'. {hint}")
    else:
        assert settings.events and settings.injections
        events = read_events([Path(name) for name in settings.events], columns, settings.exclude)
        catalogue = Catalogue(events, *read_injections(Path(settings.injections), columns))

    def modelled(samples: Arrays) -> Arrays:
        # Unmodelled spins are uniform and isotropic. Where `prior` covers them, so must the
        # population: a density of 1/2 in each cosine.
        tilts = sum(name in samples and name not in columns for name in SPIN_COLUMNS[2:])
        return {name: samples[name] for name in columns} | {"prior": samples["prior"] * 2**tilts}

    events = {name: modelled(samples) for name, samples in catalogue.events.items()}
    return Catalogue(events, modelled(catalogue.injections), catalogue.generated)


def _explore_prior(density: GWDensity, dimension: int) -> tuple[float, np.ndarray]:
    """The fraction of the prior's box that its constraints keep, and points from that part."""
    points = norm.ppf(qmc.Sobol(dimension, rng=0).random_base2(18).clip(1e-12, 1 - 1e-12))
    log_prior = Chunked(lambda chunk, _: jax.vmap(density.log_prior)(chunk), 2**14)(points)
    kept = np.isfinite(log_prior)
    if kept.sum() < 1000:
        raise InputError(
            "`priors`: almost no values meet the model's constraints: `mmin` below `mmax`, and "
            "`mu_chi` and `sigma_chi` (a variance) that make both Beta shapes exceed 1. "
            "Change those priors."
        )
    return float(kept.mean()), points[kept]


def _check_finite(
    density: GWDensity, catalogue: Catalogue, points: np.ndarray, source: str, cut: float
) -> None:
    """Refuse a model under which an event or every injection is impossible, or all is cut."""
    names = list(catalogue.events)
    arrays, meta = gather(catalogue, names, np.arange(len(catalogue.injections["prior"])))
    shape = {"most_events": len(names), "blocks": montecarlo.count_blocks(list(arrays["sizes"]))}
    labels = [*(f"event {name}" for name in names), "the injection set"]

    def trial(x: jax.Array, shard: Any) -> tuple[jax.Array, jax.Array]:
        sums = density.weight_sums(jax.vmap(density.constrain)(x), shard)
        variance = totals(density.from_sums(sums, shard), jnp)["variance"]
        return sums[0].T > 0, jnp.where(
            jax.vmap(density.log_prior)(x) > -jnp.inf, variance, jnp.inf
        )

    possible = np.zeros((1, len(labels)), dtype=bool)
    if np.isfinite(sum(part.features(arrays)[0] for part in density.components)).any():
        shard = density.load(arrays, meta | shape)
        evaluate = partial(Chunked(trial, density.chunk(shard)), shared=shard)
        for size in (64, len(points)):  # a few points nearly always settle it
            possible, variance = evaluate(points[:size])
            if possible.all(axis=1).any():
                _check_cut(lambda x: evaluate(x)[1], points[:size], variance, source, cut)
                return
    worst = labels[int(possible.sum(axis=0).argmin())]
    raise InputError(
        f"{source}: the likelihood is zero at all {len(points)} points tried from the prior, most "
        f"often because no sample of {worst} lies inside the population. Widen the priors of "
        "`mmin` and `mmax` or `gw.z_max`, or list the event in `gw.exclude`."
    )


def _check_cut(
    variance_at: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    variance: np.ndarray,
    source: str,
    cut: float,
) -> None:
    """Search downhill for a small variance. The search is crude, so only a wide miss is refused."""
    rng = np.random.default_rng(0)
    for _ in range(12):
        best = np.argsort(variance)[:16]
        if variance[best[0]] <= 5 * cut:
            return
        moved = points[rng.choice(best, 256)] + 0.3 * rng.standard_normal((256, points.shape[1]))
        points = np.concatenate([points[best], moved])
        variance = np.concatenate([variance[best], variance_at(moved)])
    raise InputError(
        f"{source}: the likelihood is zero everywhere, because its Monte Carlo variance is about "
        f"{np.nanmin(variance):.2g} at the least, and `gw.max_variance` is {cut:g}. Use more "
        "injections and event samples, or raise the cut."
    )
