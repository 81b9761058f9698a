"""What each shard computes at the posterior's draws, and those results joined over shards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import storage
from shardwise.gw import agreement
from shardwise.gw.density import GWDensity
from shardwise.gw.facts import Facts
from shardwise.gw.population import Population
from shardwise.model.draws import Draws
from shardwise.model.evaluation import Evaluation
from shardwise.model.plan import Plan
from shardwise.numerics import tiles
from shardwise.numerics.chunks import in_chunks, repeat_last
from shardwise.storage import Arrays, Json

_MOST_VALUES = 1_000_000
_MOST_CATALOGUES = 512
_FEWEST_DRAWS = 1000


@dataclass(frozen=True)
class Inspection:
    """Events are in the order of their names."""

    draws: np.ndarray
    """Which of the posterior's draws the arrays by draw are for."""
    log_events: np.ndarray
    """(draw, event): each event's log-likelihood, less its level."""
    levels: np.ndarray
    event_ess: np.ndarray
    half_changes: dict[str, np.ndarray]
    """(draw, half): how the log-likelihood changes with half the samples, or injections."""
    catalogues: np.ndarray
    """Which of the posterior's draws each catalogue below is for."""
    observed: Arrays
    """(catalogue, event): one sample of each event, weighted to that draw's population."""
    predicted: Arrays
    """(catalogue, event): as many found injections, weighted likewise."""
    covariances: np.ndarray
    """(catalogue): of the log-likelihood's error there with that at the others, on average."""
    kernel_error: float
    """The most by which the log-likelihood differs from that of a user's code as written."""


def inspected_draws(facts: Facts, final: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Positions in the posterior: of the draws to sum at, and of those to draw catalogues for."""
    total, events = len(final.chosen), len(facts["events"])

    def spaced(count: int, most: int) -> np.ndarray:
        return np.linspace(0, count - 1, min(count, most)).round().astype(int)

    # A user's own code may cost a thousand times as much as ours.
    most = _FEWEST_DRAWS if facts["has_custom"] else max(_FEWEST_DRAWS, _MOST_VALUES // events)
    draws = spaced(total, most)
    catalogues = int(np.clip(_MOST_VALUES // events, 64, _MOST_CATALOGUES))
    return draws, draws[spaced(len(draws), catalogues)]


def question(facts: Facts, final: Draws) -> Arrays:
    """The catalogues' draws come first. Each further point is asked for once."""
    draws, catalogues = (final.chosen[part] for part in inspected_draws(facts, final))
    asked = np.append(catalogues, np.setdiff1d(draws, catalogues))
    order = np.argsort(asked, kind="stable")
    return {
        "points": final.points[asked],
        "draws": order[np.searchsorted(asked[order], draws)],
        "injection_sums": final.values["selection"][catalogues] * facts["generated"],
    }


class ShardInspector:
    def __init__(self, plan: Plan, evaluation: Evaluation) -> None:
        density = evaluation.density
        assert isinstance(density, GWDensity)
        self.plan, self.density, self.prepare = plan, density, evaluation.prepare
        self._sums = jax.jit(density.half_sums)
        self._plain = agreement.plain_sums(density.population)

        @jax.jit
        def shares(prepared: Any, shard: Any, log_totals: jax.Array) -> jax.Array:
            """(block, place, point): each sample's weight over its set's total."""
            samples, sets = (shard["constant"], shard["features"]), shard["owner"] // 2
            weights, scale = tiles.weights(density.population.staged.weigh, prepared, samples)
            unit = jnp.exp(
                jnp.minimum(scale + (shard["log_scale"][:, None] - log_totals)[sets], 80)
            )
            return weights * unit.astype(weights.dtype)[:, None]

        self._shares = shares

    def __call__(self, index: int, shard: Any, asked: Arrays) -> tuple[Arrays, Json]:
        arrays, meta = storage.load(self.plan.shard_file(index))
        count, counts = len(meta["events"]), np.asarray(shard["counts"])

        def at(points: np.ndarray) -> Any:
            first, second, scale = self._sums(self.prepare(points), shard)
            return [np.moveaxis(one, -1, 0) for one in (first, second, scale)]

        first, second, scale = in_chunks(at, asked["points"], self.density.chunk(shard))
        with np.errstate(all="ignore"):
            whole, sizes = first.sum(axis=2), counts[:count]
            log_totals = np.log(whole) + scale
            share = first[:, :count] / whole[:, :count, None] * sizes.sum(axis=1)[:, None] / sizes
            found = {
                "log_events": (log_totals - log_totals.max(axis=0))[:, :count].astype(np.float32),
                "event_ess": (whole**2 / second.sum(axis=2))[:, :count].astype(np.float32),
                "event_halves": np.where(sizes > 0, np.log(share), 0).sum(axis=1),
                "injection_halves": first[:, -1] * np.exp(scale[:, -1:]),
            }
        catalogues = len(asked["injection_sums"])
        detections = found["injection_halves"][:catalogues].sum(axis=1)
        found = {name: one[asked["draws"]] for name, one in found.items()}
        found["levels"] = (log_totals.max(axis=0)[:count] - np.log(sizes.sum(axis=1)))[None]
        if self.density.population.source:
            plain = self._plain(asked["points"][:catalogues][: agreement.POINTS], arrays)[0]
            with np.errstate(all="ignore"):
                apart = plain - log_totals[: len(plain), [*range(count), -1]]
            found["kernel_error"] = apart[:, :-1].sum(axis=1) - count * np.where(
                detections[: len(plain)] > 0, apart[:, -1], 0
            )

        log_totals = log_totals[:catalogues]
        log_totals[:, -1] = np.log(asked["injection_sums"])
        picked, overlaps = self._by_sample(
            index, shard, asked["points"][:catalogues], log_totals, count
        )
        for name in self.density.population.conversion.columns[:-1]:
            found[f"samples/{name}"] = arrays[name][picked].astype(np.float32)
        found["event_covariance"] = np.sum(overlaps[:, :count] - 1 / sizes.sum(axis=1), axis=1)
        found |= {"injection_overlap": overlaps[:, -1], "detections": detections}
        return found | {"half_counts": counts[-1]}, {"events": meta["events"]}

    def _by_sample(
        self, index: int, shard: Any, points: np.ndarray, log_totals: np.ndarray, events: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each point: samples drawn by weight, and each set's Σ share × mean share."""
        owner, places = np.asarray(shard["owner"]) // 2, np.asarray(shard["index"])
        chunk, last = self.density.chunk(shard), log_totals.shape[1] - 1
        # Room for chance, since it is not yet known what share of the detections this shard has.
        quota = 2 * -(-len(self.plan.description.facts["events"]) // self.plan.shards) + 10
        sets = np.append(np.arange(events), np.full(quota, last))
        rng = self.plan.rng("inspect", index)

        def shares() -> Iterator[np.ndarray]:
            for start in range(0, len(points), chunk):
                own, totals = repeat_last((points[start:], log_totals[start:]), chunk)
                found = self._shares(self.prepare(own), shard, np.maximum(totals.T, -1e30))
                yield np.asarray(found)[..., : len(points) - start]

        picked, mean = [], np.zeros(places.shape, self.density.dtype)
        for some in shares():
            mean += some @ np.full(some.shape[2], 1 / len(points), some.dtype)
            for at, in_blocks in enumerate((np.ones(places.shape[1], some.dtype) @ some).T):
                for_block, for_place = rng.uniform(1e-9, 1 - 1e-9, (2, len(sets)))
                blocks = _pick_blocks(in_blocks.astype(float), owner, sets, for_block)
                within = np.cumsum(some[blocks, :, at], axis=1, dtype=float)
                picked.append(
                    places[blocks, np.sum(within < for_place[:, None] * within[:, -1:], 1)]
                )
        in_blocks = np.hstack([(mean[:, None] @ some)[:, 0] for some in shares()])
        overlaps = [np.bincount(owner, one, last + 1) for one in in_blocks.T]
        return np.array(picked), np.array(overlaps)


def gather(
    plan: Plan, population: Population, final: Draws, shards: list[tuple[Arrays, Json]]
) -> Inspection:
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
    draws, catalogues = inspected_draws(plan.description.facts, final)
    if population.universe.is_fitted:
        samples |= _in_source_frame(population, final.posterior[catalogues], samples)
    generated = plan.description.facts["generated"]
    of_injections = len(names) ** 2 * (summed("injection_overlap") - 1 / generated)
    errors = summed("kernel_error") if population.source else np.zeros(1)
    return Inspection(
        draws,
        joined("log_events")[:, order],
        joined("levels")[0, order],
        joined("event_ess")[:, order],
        {"event samples": summed("event_halves"), "injections": changes},
        catalogues,
        {name: values[:, observed] for name, values in samples.items()},
        {name: np.take_along_axis(values, predicted, 1) for name, values in samples.items()},
        summed("event_covariance") + of_injections,
        float(np.abs(errors).max()),
    )


def _in_source_frame(population: Population, points: np.ndarray, samples: Arrays) -> Arrays:
    """Masses and redshifts by (draw, sample), each under that draw's own cosmology."""
    prior, universe = population.prior, population.universe
    detected = universe.detected(
        {name: samples[name].astype(float) for name in ("mass_1", "redshift")}
    )[0]

    def at(given: Any) -> Any:
        return universe.sources(prior.from_normal(given[0]) | prior.scalars.fixed, given[1])[0]

    found = in_chunks(jax.jit(jax.vmap(at)), (points, detected), 64)
    return {name: one.astype(np.float32) for name, one in found.items()}


def _pick_blocks(
    in_blocks: np.ndarray, owner: np.ndarray, sets: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """A block from each of `sets`, by its weight."""
    totals = np.bincount(owner, in_blocks, sets[-1] + 1)
    cumulative = np.cumsum(in_blocks / np.where(totals > 0, totals, 1)[owner])
    before = np.cumsum(totals > 0) - (totals > 0)
    return np.minimum(np.searchsorted(cumulative, before[sets] + chances), len(owner) - 1)
