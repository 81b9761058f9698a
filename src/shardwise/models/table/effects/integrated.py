"""The likelihood with each group's effects integrated out, by a rule placed at their peak."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.models.table.effects import peaks
from shardwise.models.table.effects.peaks import Peak
from shardwise.models.table.effects.tiles import OfTiles, Tile, Tiles, across, real, with_real
from shardwise.numerics import quadrature
from shardwise.program.compiled import STATIC, Function
from shardwise.types import Arrays, Values

_FAR = 6.0
"""In standard deviations. A NaN beyond is an overflow, and counts as zero. A nearer one is kept."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plain(OfTiles):
    """For groups that have no effects."""

    def of_tile(self, tile: Tile, shared: Any) -> jax.Array:
        return tile.heights(tile.cuts(shared), _start(tile, shared)).sum(axis=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Integrated(OfTiles):
    ladder: Arrays
    """The `steps` of all rules, one after another, and for each where it `starts` and its form."""
    level: Any
    is_gaussian: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, shared: Function, effects: int, level: int, *, is_gaussian: bool) -> Self:
        rules = quadrature.ladder(effects)
        ladder = {
            "steps": np.concatenate([rule.steps for rule in rules]),
            "starts": np.cumsum([0, *(len(rule.steps) for rule in rules)]),
            "spacing": np.nan_to_num([rule.spacing for rule in rules], posinf=0),
            "bend": np.array([rule.bend for rule in rules], float),
            "offset": np.array([rule.log_cell for rule in rules]),
        }
        return cls(shared, ladder, np.array(level), is_gaussian)

    def with_settings(self, settings: Values) -> Self:
        return replace(self, level=settings.get("level", self.level))

    def of_tile(self, tile: Tile, shared: Any) -> jax.Array:
        cuts = tile.cuts(shared)
        return self._integrals(tile, cuts, self.peak(tile, cuts, shared)).sum(axis=0)

    def with_slopes(self, tile: Tile, shared: Any) -> tuple[jax.Array, Any]:
        """By Fisher's identity: the mean, over the effects, of the gradient at fixed effects."""
        inexact, pull, cuts = jax.vjp(lambda x: (real(c := tile.cuts(x)), c), shared, has_aux=True)
        peak = self.peak(tile, cuts, shared)
        integrals = self._integrals(tile, cuts, peak)

        def add(total: Any, effects: jax.Array, log_weight: jax.Array, _: Any) -> Any:
            heights, back = jax.vjp(
                lambda own: tile.heights(with_real(cuts, own), effects), inexact
            )
            shares = jnp.exp(heights + log_weight + peak.log_volume - integrals)
            [slopes] = back(jnp.where(shares > 0, shares, 0))
            # Where a node has no weight, its slope may have overflowed.
            return [
                x + jnp.where(jnp.isfinite(y), y, 0) for x, y in zip(total, slopes, strict=True)
            ]

        slopes = self.over_nodes(peak, add, list(map(jnp.zeros_like, inexact)))
        return integrals.sum(axis=0), pull(slopes)[0]

    def peak(self, tile: Tile, cuts: Any, shared: Any) -> Peak:
        heights = partial(tile.heights, cuts)
        return peaks.find(heights, _start(tile, shared), is_gaussian=self.is_gaussian)

    def over_nodes(self, peak: Peak, add: Callable[..., Any], total: Any, shift: Any = 0.0) -> Any:
        """`add(total, effects, log_weight, node)`. `shift` is in units of the rule's spacing."""
        ladder = jax.tree.map(jnp.asarray, self.ladder)
        spacing, bend, offset = (ladder[n][self.level] for n in ("spacing", "bend", "offset"))

        def step(at: Any, total: Any) -> Any:
            node, stretch = quadrature.bent(
                ladder["steps"][at, :, None, None] + spacing * shift, bend
            )
            return add(total, peak.centre + peak.coloured(node), offset + stretch.sum(axis=0), at)

        return lax.fori_loop(
            ladder["starts"][self.level], ladder["starts"][self.level + 1], step, total
        )

    def _integrals(self, tile: Tile, cuts: Any, peak: Peak) -> jax.Array:
        if self.is_gaussian:
            return peak.height + peak.log_volume + tile.shape[0] / 2 * np.log(2 * np.pi)

        def add(total: jax.Array, effects: jax.Array, log_weight: jax.Array, at: Any) -> jax.Array:
            return total + self._mass(tile, cuts, peak, effects, log_weight, at)

        total = self.over_nodes(peak, add, jnp.zeros_like(peak.height))
        return jnp.log(total) + _top(peak) + peak.log_volume

    def _mass(self, tile: Tile, cuts: Any, peak: Peak, effects: Any, weight: Any, at: Any) -> Any:
        mass = jnp.exp(tile.heights(cuts, effects) - _top(peak) + weight)
        steps, bend = jnp.asarray(self.ladder["steps"])[at], jnp.asarray(self.ladder["bend"])
        is_far = jnp.linalg.norm(quadrature.bent(steps, bend[self.level])[0]) > _FAR
        return jnp.where(is_far & jnp.isnan(mass), 0, mass)

    @partial(jax.jit, static_argnames=("with_moments", "by_group"))
    def effects(
        self, prepared: Any, shard: Tiles, uniform: Any, *, with_moments: bool, by_group: bool
    ) -> Any:
        """By tile: a draw of the `free` effects at each point, and the `joint` log-density there.

        `uniform` has one number more for each group than it has effects.
        `with_moments` adds the `mean` and `variance` of the reported sites at each point, and
        `by_group` each group's `log_likelihood`.
        """
        shared = across(prepared)

        def of_tile(tile: Tile, index: Any) -> Any:
            cuts = tile.cuts(shared)
            peak, shift = self.peak(tile, cuts, shared), uniform[index]
            middle = tile.values(cuts, peak.centre) if with_moments else {}

            def add(total: Any, effects: jax.Array, log_weight: jax.Array, at: Any) -> Any:
                mass = self._mass(tile, cuts, peak, effects, log_weight, at)
                # One uniform number picks a node: it is stretched again after each choice.
                share = jnp.nan_to_num(mass / (total[0] + mass))
                is_taken = total[1] < share
                lot = jnp.where(is_taken, total[1] / share, (total[1] - share) / (1 - share))
                sums = total[3]
                if with_moments:
                    values, masses = tile.values(cuts, effects), tile.of_units(mass, middle)
                    sums = jax.tree.map(_with_moments, values, middle, masses, sums)
                return total[0] + mass, lot, jnp.where(is_taken, effects, total[2]), sums

            nothing = {name: jnp.zeros((2, *one.shape)) for name, one in middle.items()}
            first = jnp.zeros_like(peak.height), shift[0], peak.centre, nothing
            if with_moments or not self.is_gaussian:
                mass, _, drawn, sums = self.over_nodes(peak, add, first, shift[1:] - 0.5)
            if self.is_gaussian:
                drawn = peak.centre + peak.coloured(jax.scipy.special.ndtri(shift[1:] + 1e-17))
            found = {"free": tile.free(drawn), "joint": tile.joint(cuts, drawn)}
            found |= {"log_likelihood": self._integrals(tile, cuts, peak)} if by_group else {}
            if not with_moments:
                return found
            means = jax.tree.map(jnp.divide, sums, tile.of_units(mass, middle))
            return found | {
                "mean": {name: middle[name] + one[0] for name, one in means.items()},
                "variance": {name: one[1] - one[0] ** 2 for name, one in means.items()},
            }

        return shard.each(of_tile)


def _with_moments(values: Any, middle: Any, mass: Any, sums: Any) -> Any:
    offset = jnp.where(mass > 0, values - middle, 0)
    return sums + mass * jnp.stack([offset, offset**2])


def _top(peak: Peak) -> jax.Array:
    return jnp.where(jnp.isfinite(peak.height), peak.height, 0)


def _start(tile: Tile, shared: Any) -> jax.Array:
    return jnp.full((*tile.shape, shared[0].shape[-1]), peaks.START)
