"""What each shard computes at the posterior's draws, and those results joined over shards."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import storage
from shardwise.core import montecarlo
from shardwise.core.devices import Chunked
from shardwise.gw.density import GWDensity
from shardwise.plan import Plan
from shardwise.stages.final import Final
from shardwise.stages.reuse import reused
from shardwise.storage import Arrays, Json

_MOST_VALUES = 10_000_000
_MOST_CATALOGUES = 512
_FEWEST_DRAWS = 1000


@dataclass(frozen=True)
class Inspection:
    """Events are in the order of their names."""

    draws: np.ndarray
    """Which of the posterior's draws the arrays by draw are for."""
    log_events: np.ndarray
    """(draw, event): each event's log-likelihood, up to a constant."""
    event_ess: np.ndarray
    half_changes: dict[str, np.ndarray]
    """(draw, half): how the log-likelihood changes with half the samples, or injections."""
    catalogues: np.ndarray
    """Which of the posterior's draws each catalogue below is for."""
    observed: Arrays
    """(catalogue, event): one sample of each event, weighted to that draw's population."""
    predicted: Arrays
    """(catalogue, event): as many found injections, weighted likewise."""


def inspected_draws(plan: Plan, final: Final) -> tuple[np.ndarray, np.ndarray]:
    """Positions in the posterior: of the draws to sum at, and of those to draw catalogues for."""
    total, events = len(final.chosen), len(plan.survey["catalogue"]["events"])

    def spaced(most: int) -> np.ndarray:
        return np.linspace(0, total - 1, min(total, most)).round().astype(int)

    catalogues = int(np.clip(_MOST_VALUES // 10 // events, 64, _MOST_CATALOGUES))
    is_costly = plan.survey["seconds_per_value"] is None  # a user's own component
    most = _FEWEST_DRAWS if is_costly else max(_FEWEST_DRAWS, _MOST_VALUES // events)
    return spaced(most), spaced(catalogues)


def inspect(plan: Plan, density: GWDensity, shard: int, final: Final) -> tuple[Arrays, Json]:
    arrays, meta = storage.load(plan.shard_file(shard))
    data, index = density.lay_out(arrays, meta)
    chunk, count = density.chunk(data), len(meta["events"])
    sums, weights = reused(plan, "inspectors", lambda: _compile(density, chunk))
    draws, catalogues = (final.points[final.chosen[part]] for part in inspected_draws(plan, final))
    distinct, copies = np.unique(draws, axis=0, return_inverse=True)
    found = {name: values[copies] for name, values in sums(distinct, data).items()}
    found |= {name: found[name][:, :count] for name in ("log_events", "event_ess")}

    # Room for chance, since it is not yet known what share of the detections this shard has.
    quota = 2 * -(-len(plan.survey["catalogue"]["events"]) // plan.shards) + 10
    sets = np.append(np.arange(count), np.full(quota, meta["most_events"]))
    rng, picked, totals = plan.rng("inspect", shard), [], []
    for start in range(0, len(catalogues), chunk):
        batch = weights(catalogues[start : start + chunk], data)
        for one in batch:
            places, total = _draw(rng, one, data["owner"] // 2, sets)
            picked.append(index.ravel()[places])
            totals.append(total * np.exp(data["log_scale"][-1]))
    for name in density.population.columns[:-1]:
        found[f"samples/{name}"] = arrays[name][np.array(picked)].astype(np.float32)
    found |= {"detections": np.array(totals), "half_counts": data["counts"][-1]}
    return found, {"events": meta["events"]}


def gather(plan: Plan, final: Final) -> Inspection:
    shards = [storage.load(plan.inspection_file(shard)) for shard in range(plan.shards)]
    names = [name for _, meta in shards for name in meta["events"]]
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    counts = np.array([len(meta["events"]) for _, meta in shards])
    starts = np.cumsum([0, *(one["samples/mass_1"].shape[1] for one, _ in shards)])

    def joined(name: str) -> np.ndarray:
        return np.concatenate([one[name] for one, _ in shards], axis=1)

    def summed(name: str) -> np.ndarray:
        return np.sum([one[name] for one, _ in shards], axis=0)

    sums, sizes = summed("injection_halves"), summed("half_counts")
    with np.errstate(divide="ignore"):
        selection = np.log(sums / sizes) - np.log(sums.sum(axis=1, keepdims=True) / sizes.sum())
    # A half that holds no injection inside the population says nothing in its favour.
    changes = np.where(np.isfinite(selection), -len(names) * selection, -np.inf)

    detections = np.array([one["detections"] for one, _ in shards]).T
    shares = plan.rng("predict").multinomial(
        len(names), detections / detections.sum(1, keepdims=True)
    )
    quotas = np.diff(starts) - counts
    predicted = np.array(
        [
            np.concatenate(
                [starts[k] + counts[k] + np.arange(n) % quotas[k] for k, n in enumerate(row)]
            )
            for row in shares
        ]
    )
    observed = np.concatenate(
        [start + np.arange(n) for start, n in zip(starts, counts, strict=False)]
    )[order]
    samples = {
        key.removeprefix("samples/"): joined(key)
        for key in shards[0][0]
        if key.startswith("samples/")
    }
    draws, catalogues = inspected_draws(plan, final)
    return Inspection(
        draws,
        joined("log_events")[:, order],
        joined("event_ess")[:, order],
        {"event samples": summed("event_halves"), "injections": changes},
        catalogues,
        {name: values[:, observed] for name, values in samples.items()},
        {name: np.take_along_axis(values, predicted, 1) for name, values in samples.items()},
    )


def _compile(density: GWDensity, chunk: int) -> tuple[Chunked, Chunked]:
    def sums(points: jax.Array, shard: Any) -> dict[str, jax.Array]:
        first, second = density.weight_sums(jax.vmap(density.constrain)(points), shard)
        counts, whole = shard["counts"][:-1, :, None], first[:-1].sum(axis=1)
        share = first[:-1] / whole[:, None] * counts.sum(axis=1, keepdims=True) / counts
        sizes = montecarlo.effective_sizes(whole, second[:-1].sum(axis=1))
        return {
            "log_events": jnp.log(whole).T.astype(jnp.float32),
            "event_ess": sizes.T.astype(jnp.float32),
            "event_halves": jnp.where(counts > 0, jnp.log(share), 0).sum(axis=0).T,
            "injection_halves": first[-1].T * jnp.exp(shard["log_scale"][-1]),
        }

    def weights(points: jax.Array, shard: Any) -> jax.Array:
        return jnp.moveaxis(density.weights(jax.vmap(density.constrain)(points), shard), -1, 0)

    return Chunked(sums, chunk), Chunked(weights, chunk)


def _draw(
    rng: np.random.Generator, weights: np.ndarray, owner: np.ndarray, sets: np.ndarray
) -> tuple[np.ndarray, float]:
    """A place from each of `sets` by weight, block first and then within it, and the last's Σw."""
    in_blocks = weights.sum(axis=1, dtype=np.float64)
    totals = np.bincount(owner, in_blocks, sets[-1] + 1)
    cumulative = np.cumsum(in_blocks / np.where(totals > 0, totals, 1)[owner])
    before = np.cumsum(totals > 0) - (totals > 0)
    marks = before[sets] + rng.uniform(1e-9, 1 - 1e-9, len(sets))
    blocks = np.minimum(np.searchsorted(cumulative, marks), len(owner) - 1)
    within = np.cumsum(weights[blocks], axis=1, dtype=np.float64)
    places = np.sum(within < rng.random((len(sets), 1)) * within[:, -1:], axis=1)
    return blocks * montecarlo.BLOCK + places, float(totals[sets[-1]])
