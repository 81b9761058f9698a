"""A catalogue's likelihood: its detections, and any further data that the population observes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from shardwise.core.density import Density, Shard, Term
from shardwise.core.observed import Observed
from shardwise.io.config import GravitationalWaves
from shardwise.models.base import Likelihood
from shardwise.models.gw.likelihood import layout
from shardwise.models.gw.likelihood.detections import Detections
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.likelihood.totals import Count, Cuts
from shardwise.numerics import blocks
from shardwise.program import compiled
from shardwise.program.chunks import padded_chunks
from shardwise.program.kernels import tiles
from shardwise.program.staging.stages import narrowed
from shardwise.types import Arrays, Json

DETECTIONS = "detections"
POINTS_AT_ONCE = 32


@dataclass(frozen=True)
class CatalogueLikelihood(Likelihood):
    population: Population
    dtype: np.dtype
    """Of each sample's weight."""
    events: int = 0
    """In the whole catalogue. Our own cut grows with them."""
    years: float | None = None
    is_corrected: bool = False
    """For the bias of the events' logarithms."""

    @property
    def settings(self) -> GravitationalWaves:
        return self.population.settings

    @cached_property
    def detections(self) -> Detections:
        staged, cuts = self.population.staged, Cuts.of(self.settings, self.events)
        count = None
        if self.settings.absolute_rate and self.years:
            count = Count.of(self.events, self.years * np.exp(self.population.log_offset))
        return Detections(staged.prepare, cuts, staged.weigh, self.dtype, self.is_corrected, count)

    def expected(self, selection: np.ndarray) -> np.ndarray:
        """The number of detections, over the number seen. A rate that is not sampled makes it 1."""
        count = self.detections.count
        return count.years_each * selection if count else np.ones(len(selection))

    def log_further(self, points: np.ndarray, selection: np.ndarray) -> np.ndarray:
        """The log-likelihood of all data but the events' own samples."""
        count, found = self.detections.count, np.zeros(len(points))
        if self.population.observed:
            chunks = padded_chunks(points, POINTS_AT_ONCE)
            each = [self.density.prepared(one)[0]["unsharded"] for one in chunks]
            found = np.hstack([one["observed/log_likelihood"] for one in each])[: len(points)]
        return found + count.log_chance(self.events, selection) if count else found

    @cached_property
    def density(self) -> Density:
        population, terms = self.population, dict[str, Term]({DETECTIONS: self.detections})
        if population.observed:
            point = {name: np.zeros(shape) for name, shape in population.prior.shapes.items()}
            terms["observed"] = Observed(compiled.trace(population.log_observed, point))
        return Density(population.prior.compiled, terms)

    def prepare(self, points: np.ndarray) -> Any:
        """For the kernel, from a chunk of points."""
        return self.density.prepared(points)[1][DETECTIONS]

    def sums(self, prepared: Any, shard: Any) -> tiles.Sums:
        """Of the detections' part of a shard."""
        return _sums(self.detections, prepared, shard)

    def shard(self, arrays: Arrays, meta: Json) -> Shard:
        return {DETECTIONS: self.load(arrays, meta)}

    def shard_to_sample(self, arrays: Arrays, meta: Json) -> Shard:
        return self.shard(*layout.thinned(arrays, meta))

    def load(self, arrays: Arrays, meta: Json) -> Any:
        """The shard as the kernel reads it. `index` is the sample behind each of its places."""
        sizes = arrays["sizes"]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        samples, rest = self.population.stored(arrays)
        constant, inputs = self.population.staged.features(samples)
        constant = np.where(rest > -np.inf, constant + rest, -np.inf)
        # Sampling priors are known up to any constant, so each set gets a scale of its own.
        reachable = np.flatnonzero(constant != -np.inf)
        kept = np.bincount(owner[reachable], minlength=len(sizes))
        finite = np.where(np.isfinite(constant), constant, 0)
        scale = np.bincount(owner[reachable], finite[reachable], len(sizes))
        scale = scale / np.maximum(kept, 1)
        # In order of mass, neighbouring samples read neighbouring rows of a table.
        order = reachable[np.lexsort([arrays["mass_1"][reachable], owner[reachable]])]

        def with_spares(values: np.ndarray) -> np.ndarray:
            """The injections come last, after spare events that give every shard one shape."""
            return np.insert(values, [-1] * (meta["most_events"] + 1 - len(sizes)), 0, axis=0)

        index, used, block_owner = blocks.lay_out(with_spares(kept), meta["blocks"])
        index = np.append(order, 0)[index]

        def place(values: np.ndarray) -> np.ndarray:
            return narrowed(values[index], self.dtype)

        return {
            "index": index.astype(np.uint32),
            "constant": np.where(used, place(constant - scale[owner]), -np.inf),
            "features": jax.tree.map(place, inputs),
            "owner": block_owner,
            "counts": with_spares(sizes).astype(float),
            "log_scale": with_spares(scale),
            "generated": np.float64(meta["generated"]),
        }


_sums = jax.jit(Detections.sums)
