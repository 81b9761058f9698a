"""What each shard computes at the posterior's draws, and those results joined over shards."""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.draws import Draws
from shardwise.io import storage
from shardwise.models.analysis import Analysis
from shardwise.models.gw.likelihood import agreement, bias
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.review import edges, influence, membership
from shardwise.numerics.blocks import BLOCK, TILE
from shardwise.numerics.statistics import merge, pack, unpack
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks, in_threads, padded_chunks, repeat_last
from shardwise.program.kernels import tiles
from shardwise.program.staging.stages import Weigh
from shardwise.types import Arrays, Json

_MOST_VALUES = 1_000_000
_WEIGHED_DRAWS, _CATALOGUES = 2048, 512
_BRIEF_DRAWS, _BRIEF_CATALOGUES = 512, 32
_BLOCKS_AT_ONCE = 8 * TILE
_FEWEST_DRAWS = 1000
_FAINT = 1e8
"""Times the least number of the weights' type: a sum below that is about to round to zero."""


@dataclass(frozen=True)
class Inspection:
    """Events are in the order of their names."""

    draws: np.ndarray
    """Which of the posterior's draws the arrays by draw are for."""
    log_events: np.ndarray
    """(draw, event): each event's log-likelihood, less its level."""
    levels: np.ndarray
    event_ess: np.ndarray
    catalogues: np.ndarray
    """Which of the posterior's draws each catalogue below is for."""
    observed: Arrays
    """(catalogue, event): one sample of each event, weighted to that draw's population."""
    predicted: Arrays
    """(catalogue, event): as many found injections, weighted likewise."""
    weighed: np.ndarray
    """Which of the posterior's draws `errors` are for."""
    errors: influence.Errors
    probed: Arrays
    """What `edges.answer` gave, for all events and all injections."""
    is_faint: np.ndarray
    """(event): whether its weights come near the end of their type's range."""
    kernel_error: float
    """The most by which the log-likelihood differs from that of a user's code as written."""
    remainder: np.ndarray | None
    """(catalogue): the bias that its correction may have left in the log-likelihood."""
    membership: np.ndarray | None
    """(sub-population, event): its probability."""


def inspected_draws(analysis: Analysis, final: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions in the posterior, each among those before.

    They are of the draws to sum at, to weigh each sample at, and to draw catalogues for.
    """
    facts = analysis.description.facts
    total, events = len(final.chosen), len(facts["events"])

    def spaced(count: int, most: int) -> np.ndarray:
        return np.linspace(0, count - 1, min(count, most)).round().astype(int)

    # A user's own code may cost a thousand times as much as ours.
    is_sparing = facts["has_custom"] or analysis.is_variant
    most = _FEWEST_DRAWS if is_sparing else max(_FEWEST_DRAWS, _MOST_VALUES // events)
    draws = spaced(total, _BRIEF_DRAWS if analysis.is_brief else most)
    weighed = draws[spaced(len(draws), _BRIEF_DRAWS if analysis.is_variant else _WEIGHED_DRAWS)]
    catalogues = min(max(_MOST_VALUES // events, 64), _CATALOGUES)
    catalogues = _BRIEF_CATALOGUES if analysis.is_brief else catalogues
    return draws, weighed, weighed[spaced(len(weighed), catalogues)]


def question(analysis: Analysis, final: Draws, likelihood: CatalogueLikelihood) -> Arrays:
    """The weighed draws come first. Each further point is asked for once."""
    facts, positions = analysis.description.facts, inspected_draws(analysis, final)
    draws, weighed = (final.chosen[part] for part in positions[:2])
    asked = np.append(weighed, np.setdiff1d(draws, weighed))
    order, selection = np.argsort(asked, kind="stable"), final.values["selection"][weighed]
    return {
        "basis": influence.basis(likelihood.density.prior.reports(final.points[weighed])),
        "points": final.points[asked],
        "draws": order[np.searchsorted(asked[order], draws)],
        "catalogues": np.searchsorted(positions[1], positions[2]),
        # An injection's influence is its share of these, times the number of events.
        "injection_sums": selection * facts["generated"] / likelihood.expected(selection),
        "probes": edges.probes(final.points[draws]).points,
    }


class ShardInspector:
    def __init__(self, analysis: Analysis, likelihood: CatalogueLikelihood) -> None:
        self.analysis, self.likelihood = analysis, likelihood
        self._weigh = likelihood.population.staged.weigh
        self._plain = agreement.plain_sums(likelihood.population)
        is_wanted = len(likelihood.population.subpopulations) > 1 and not analysis.is_brief
        self._membership = membership.Membership(likelihood) if is_wanted else None

    def __call__(self, index: int, shard: Any, asked: Arrays) -> tuple[Arrays, Json]:
        arrays, meta = storage.load(self.analysis.shard_file(index))
        count = len(meta["events"])
        chunk, points = self.likelihood.detections.points_at_once(shard), asked["points"]
        weighed = len(asked["injection_sums"])
        prepared = self._prepared(points, chunk)
        log_totals, ess, is_faint = self._totals(prepared, len(points), shard)
        levels, draws = log_totals[:, :count].max(axis=0), asked["draws"]
        found = {
            "log_events": (log_totals[draws, :count] - levels).astype(np.float32),
            "event_ess": ess[draws, :count].astype(np.float32),
            "levels": (levels - np.log(arrays["sizes"][:-1]))[None],
            "is_faint": is_faint[None, :count],
            "detections": np.exp(log_totals[asked["catalogues"], -1]),
        }
        points = points[:weighed]
        if self.likelihood.population.source:
            plain = self._plain(points[: agreement.POINTS], arrays)[0]
            own = log_totals[: len(plain), [*range(count), -1]]
            with np.errstate(all="ignore"):
                apart = plain - own
            of_injections = np.where(own[:, -1] > -np.inf, apart[:, -1], 0)
            found["kernel_error"] = apart[:, :-1].sum(axis=1) - count * of_injections

        log_totals = log_totals[: len(points)]
        log_totals[:, -1] = np.log(asked["injection_sums"])
        log_units = np.asarray(shard["log_scale"]) - np.maximum(log_totals, -1e30)
        some = asked["catalogues"]
        of_some = self._prepared(points[some], chunk)
        picked = self._picked(index, shard, of_some, log_units[some], count)
        if self._membership:
            whole = points[some], log_totals[some, :count]
            found["membership"] = self._membership.of_shard(arrays, meta, *whole)
        if self.likelihood.is_corrected:
            found["remainder"] = self._remainder(arrays["sizes"][:-1], shard, of_some, len(some))
        for name in self.likelihood.population.conversion.columns[:-1]:
            found[f"samples/{name}"] = arrays[name][picked].astype(np.float32)
        found |= pack(
            "errors",
            self._errors(
                arrays, shard, prepared[: -(-weighed // chunk)], log_units, asked["basis"]
            ),
        )
        if index == 0:
            found["basis"] = asked["basis"]
        probes = asked["probes"]
        log_totals, ess, _ = self._totals(self._prepared(probes, chunk), len(probes), shard)
        found |= pack("probed", edges.answer(log_totals, ess, count))
        return found, {"events": meta["events"]}

    def _prepared(self, points: np.ndarray, chunk: int) -> list[Any]:
        return list(map(self.likelihood.prepare, padded_chunks(points, chunk)))

    @np.errstate(all="ignore")
    def _totals(self, prepared: list[Any], count: int, shard: Any) -> tuple[np.ndarray, ...]:
        """log Σw and the effective samples, by (point, set); and which sets are ever faint."""
        each = in_threads(lambda one: jax.device_get(self.likelihood.sums(one, shard)), prepared)
        first, second, scale = (np.hstack(parts).T[:count] for parts in zip(*each, strict=True))
        is_faint = (first < _FAINT * np.finfo(self.likelihood.dtype).tiny).any(axis=0)
        return np.log(first) + scale, first**2 / second, is_faint

    def _remainder(
        self, sizes: np.ndarray, shard: Any, prepared: list[Any], count: int
    ) -> np.ndarray:
        """Each event's samples are in random order, so every other one makes a fair half."""
        halves = [
            shard | {"constant": jax.device_put(np.where(kept, shard["constant"], -np.inf))}
            for kept in (np.asarray(shard["index"]) % 2 == side for side in (0, 1))
        ]
        each = np.array([self._totals(prepared, count, one)[:2] for one in halves])
        odd = np.diff(np.cumsum([0, *sizes]) // 2)
        log_sums, ess = each.swapaxes(0, 1)[..., : len(sizes)]
        return bias.remainder(log_sums, ess, np.array([sizes - odd, odd])[:, None])

    def _picked(
        self, index: int, shard: Any, prepared: list[Any], log_units: np.ndarray, events: int
    ) -> np.ndarray:
        """For each point: a sample of each event, and then some injections, drawn by weight."""
        owner, places = np.asarray(shard["owner"]), np.asarray(shard["index"])
        # Room for chance, since it is not yet known what share of the detections this shard has.
        quota = 2 * -(-len(self.analysis.description.facts["events"]) // self.analysis.shards) + 10
        sets = np.append(np.arange(events), np.full(quota, log_units.shape[1] - 1))
        rng, parts, picked = self.analysis.rng("inspect", index), _parts(shard), []
        for one, units in zip(prepared, _by_chunk(log_units, prepared), strict=True):
            some = np.vstack([_shares(self._weigh, one, part, units) for part in parts])
            for at, in_blocks in enumerate((np.ones(BLOCK, some.dtype) @ some[: len(owner)]).T):
                for_block, for_place = rng.uniform(1e-9, 1 - 1e-9, (2, len(sets)))
                blocks = _pick_blocks(in_blocks.astype(float), owner, sets, for_block)
                within = np.cumsum(some[blocks, :, at], axis=1, dtype=float)
                picked.append(
                    places[blocks, np.sum(within < for_place[:, None] * within[:, -1:], 1)]
                )
        return np.array(picked[: len(log_units)])

    def _errors(
        self, arrays: Arrays, shard: Any, prepared: list[Any], log_units: np.ndarray, basis: Any
    ) -> Arrays:
        """A sample's influence needs its share at all the points, so the blocks go in parts."""
        owner, places = np.asarray(shard["owner"]), np.asarray(shard["index"])
        chunks = jax.device_put([*zip(prepared, _by_chunk(log_units, prepared), strict=True)])
        labels, (draws, sets), shares = influence.labels(arrays), log_units.shape, None
        total: Arrays = {}
        for at, part in enumerate(_parts(shard)):
            found = [_shares(self._weigh, one, part, units) for one, units in chunks]
            shares = np.concatenate(found, axis=2, out=shares)
            own = slice(at * len(shares), (at + 1) * len(shares))
            given = shares[: len(owner[own]), :, :draws], owner[own], labels[places[own]]
            total = merge(total, influence.sums(*given, sets, basis))
        events = len(arrays["sizes"]) - 1
        return total | {name: total[name][None, :events] for name in influence.BY_EVENT}


def _parts(shard: Any) -> list[Any]:
    """Of its blocks, all of one size. The last is padded."""
    whole = jax.device_get(((shard["constant"], shard["features"]), shard["owner"]))
    size = min(_BLOCKS_AT_ONCE, len(whole[1]))
    pieces = (slice(at, at + size) for at in range(0, len(whole[1]), size))
    return [jax.device_put(repeat_last(jax.tree.map(itemgetter(s), whole), size)) for s in pieces]


def _by_chunk(values: np.ndarray, prepared: list[Any]) -> np.ndarray:
    chunks, size = len(prepared), prepared[0][0].shape[-1]
    return np.reshape(repeat_last(values, chunks * size), (chunks, size, -1))


@partial(jax.jit, static_argnums=0)
def _shares(weigh: Weigh, prepared: Any, blocks: Any, log_units: jax.Array) -> jax.Array:
    """(block, place, point): each sample's weight over its set's total."""
    weights, scale = tiles.weights(weigh, prepared, blocks[0])
    unit = jnp.exp(jnp.minimum(scale + log_units.T[blocks[1]], 80))
    return weights * unit.astype(weights.dtype)[:, None]


def gather(
    analysis: Analysis, population: Population, final: Draws, shards: list[tuple[Arrays, Json]]
) -> Inspection:
    names = [name for _, meta in shards for name in meta["events"]]
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    counts = np.array([len(meta["events"]) for _, meta in shards])
    starts = np.cumsum([0, *(one["samples/mass_1"].shape[1] for one, _ in shards)])

    def joined(name: str) -> np.ndarray:
        return np.concatenate([one[name] for one, _ in shards], axis=1)

    def summed(name: str) -> np.ndarray:
        return np.sum([one[name] for one, _ in shards], axis=0)

    def gathered(group: str, by_event: tuple[str, ...]) -> Arrays:
        return {
            name: (
                joined(f"{group}/{name}")[:, order]
                if name in by_event
                else summed(f"{group}/{name}")
            )
            for name in unpack(group, shards[0][0])
        }

    detections = np.array([one["detections"] for one, _ in shards]).T
    shares = analysis.rng("predict").multinomial(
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
    draws, weighed, catalogues = inspected_draws(analysis, final)
    if population.universe.is_fitted:
        samples |= _in_source_frame(population, final.posterior[catalogues], samples)
    errors = summed("kernel_error") if population.source else np.zeros(1)
    return Inspection(
        draws,
        joined("log_events")[:, order],
        joined("levels")[0, order],
        joined("event_ess")[:, order],
        catalogues,
        {name: values[:, observed] for name, values in samples.items()},
        {name: np.take_along_axis(values, predicted, 1) for name, values in samples.items()},
        weighed,
        influence.Errors.of(
            gathered("errors", influence.BY_EVENT),
            shards[0][0]["basis"],
            analysis.description.facts,
        ),
        gathered("probed", edges.BY_EVENT),
        joined("is_faint")[0, order],
        float(np.abs(errors).max()),
        summed("remainder") if analysis.description.facts["is_corrected"] else None,
        joined("membership")[:, order] if "membership" in shards[0][0] else None,
    )


def _in_source_frame(population: Population, points: np.ndarray, samples: Arrays) -> Arrays:
    """Masses and redshifts by (draw, sample), each under that draw's own cosmology."""
    prior, universe = population.prior, population.universe
    detected = universe.detected(
        {name: samples[name].astype(float) for name in ("mass_1", "redshift")}
    )[0]

    def at(given: Any) -> Any:
        return universe.sources(prior.from_normal(given[0]) | prior.scalars.fixed, given[1])[0]

    found = in_chunks(compiled.jit(jax.vmap(at)), (points, detected), 64)
    return {name: one.astype(np.float32) for name, one in found.items()}


def _pick_blocks(
    in_blocks: np.ndarray, owner: np.ndarray, sets: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """A block from each of `sets`, by its weight."""
    totals = np.bincount(owner, in_blocks, sets[-1] + 1)
    cumulative = np.cumsum(in_blocks / np.where(totals > 0, totals, 1)[owner])
    before = np.cumsum(totals > 0) - (totals > 0)
    return np.minimum(np.searchsorted(cumulative, before[sets] + chances), len(owner) - 1)
