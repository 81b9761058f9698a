"""What each shard computes at the posterior's draws, and those results joined over shards."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from shardwise import storage
from shardwise.gw.density import GWDensity
from shardwise.gw.facts import Facts
from shardwise.gw.population import weigher
from shardwise.model.draws import Draws
from shardwise.model.evaluation import Evaluation
from shardwise.model.plan import Plan
from shardwise.numerics.chunks import in_chunks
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


def inspected_draws(facts: Facts, final: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Positions in the posterior: of the draws to sum at, and of those to draw catalogues for."""
    total, events = len(final.chosen), len(facts["events"])

    def spaced(count: int, most: int) -> np.ndarray:
        return np.linspace(0, count - 1, min(count, most)).round().astype(int)

    # A user's own component may cost a thousand times as much as ours.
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
        "catalogues": np.array(len(catalogues)),
    }


class ShardInspector:
    def __init__(self, plan: Plan, evaluation: Evaluation) -> None:
        density = evaluation.density
        assert isinstance(density, GWDensity)
        self.plan, self.density, self.prepare = plan, density, evaluation.prepare

        @jax.jit
        def sums(prepared: Any, shard: Any) -> Any:
            in_blocks = density.block_sums(prepared, shard)
            return in_blocks[0], density.half_sums(in_blocks, shard)

        @jax.jit
        @partial(jax.vmap, in_axes=(-1, 0, None))
        def weights(prepared: Any, blocks: jax.Array, shard: Any) -> jax.Array:
            """Of the samples in some blocks, which are each point's own."""
            one = jax.tree.map(lambda leaf: leaf[..., None], prepared)
            samples = jax.tree.map(lambda a: a[blocks], (shard["constant"], shard["features"]))
            return weigher(density.population.parts, one)(samples)

        self._sums, self._weights = sums, weights

    def __call__(self, index: int, shard: Any, asked: Arrays) -> tuple[Arrays, Json]:
        arrays, meta = storage.load(self.plan.shard_file(index))
        count, chunk = len(meta["events"]), self.density.chunk(shard)
        counts, scale = np.asarray(shard["counts"]), np.exp(np.asarray(shard["log_scale"])[-1])
        owner, places = np.asarray(shard["owner"]) // 2, np.asarray(shard["index"])
        # Room for chance, since it is not yet known what share of the detections this shard has.
        quota = 2 * -(-len(self.plan.description.facts["events"]) // self.plan.shards) + 10
        sets = np.append(np.arange(count), np.full(quota, meta["most_events"]))

        def at(given: Arrays) -> Arrays:
            prepared = self.prepare(given["points"])
            in_blocks, (first, second) = jax.tree.map(np.asarray, self._sums(prepared, shard))
            whole, sizes = first[:count].sum(axis=1), counts[:count, :, None]
            with np.errstate(all="ignore"):
                share = first[:count] / whole[:, None] * sizes.sum(axis=1, keepdims=True) / sizes
                found = {
                    "log_events": np.log(whole).T.astype(np.float32),
                    "event_ess": (whole**2 / second[:count].sum(axis=1)).T.astype(np.float32),
                    "event_halves": np.where(sizes > 0, np.log(share), 0).sum(axis=0).T,
                    "injection_halves": first[-1].T * scale,
                }
            if "chances" not in given:
                return found
            for_block, for_place = given["chances"].swapaxes(0, 1)
            pairs = zip(in_blocks.T, for_block, strict=True)
            blocks = np.array([_pick_blocks(own, owner, sets, chances) for own, chances in pairs])
            within = np.cumsum(np.asarray(self._weights(prepared, blocks, shard), float), axis=2)
            picked = np.sum(within < for_place[..., None] * within[..., -1:], axis=2)
            return found | {"picked": places[blocks, picked]}

        points, rest = np.split(asked["points"], [int(asked["catalogues"])])
        chances = self.plan.rng("inspect", index).uniform(
            1e-9, 1 - 1e-9, (len(points), 2, len(sets))
        )
        parts = [in_chunks(at, {"points": points, "chances": chances}, chunk)]
        picked, detections = parts[0].pop("picked"), parts[0]["injection_halves"].sum(axis=1)
        parts += [in_chunks(at, {"points": rest}, chunk)] if len(rest) else []
        found = {n: np.concatenate([one[n] for one in parts])[asked["draws"]] for n in parts[0]}
        for name in self.density.population.columns[:-1]:
            found[f"samples/{name}"] = arrays[name][picked].astype(np.float32)
        return found | {"detections": detections, "half_counts": counts[-1]}, {
            "events": meta["events"]
        }


def gather(plan: Plan, final: Draws, shards: list[tuple[Arrays, Json]]) -> Inspection:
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
    return Inspection(
        draws,
        joined("log_events")[:, order],
        joined("event_ess")[:, order],
        {"event samples": summed("event_halves"), "injections": changes},
        catalogues,
        {name: values[:, observed] for name, values in samples.items()},
        {name: np.take_along_axis(values, predicted, 1) for name, values in samples.items()},
    )


def _pick_blocks(
    in_blocks: np.ndarray, owner: np.ndarray, sets: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """A block from each of `sets`, by its weight."""
    totals = np.bincount(owner, in_blocks, sets[-1] + 1)
    cumulative = np.cumsum(in_blocks / np.where(totals > 0, totals, 1)[owner])
    before = np.cumsum(totals > 0) - (totals > 0)
    return np.minimum(np.searchsorted(cumulative, before[sets] + chances), len(owner) - 1)
