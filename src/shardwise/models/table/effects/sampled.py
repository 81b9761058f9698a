"""The likelihood at given effects, which each chain keeps on the shard and updates there.

The effects are u = m(θ) + s(θ) R z, where m and log s are fitted to each group's peak. Whatever
the fit, that is exact, and the better it is, the less z depends on θ (Osmundsen, Kleppe &
Liesenfeld 2021). A tile's `state` holds the fit, and each chain's z.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.models.table.effects import peaks
from shardwise.models.table.effects.tiles import OfTiles, Tile, Tiles, across
from shardwise.program.compiled import STATIC
from shardwise.types import Parameters

_RIDGE, _LEAPFROGS, _NEWTON_STEPS = 1e-3, 2, 12
_WIDEST = 3.0
"""The most that log s differs from its mean, however far the parameters go."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampled(OfTiles):
    """Point k is evaluated with the effects of chain k."""

    is_gaussian: bool = field(metadata=STATIC)

    def points_at_once(self, shard: Tiles) -> int:
        return int(shard.arrays["state"]["z"].shape[-1])

    def of_tile(self, tile: Tile, shared: Any) -> jax.Array:
        return _Given(tile, shared).surplus(tile.arrays["state"]["z"]).sum(axis=0)

    def with_state(self, shard: Tiles, prepared: Any) -> Tiles:
        """One that standardises nothing. `prepared` gives only shapes."""
        tiles, effects, groups = shard.arrays["present"].shape
        count = len(jax.eval_shape(lambda own: shard.at(0).features(across(own)), prepared))
        shapes = {"features": (count,), "middle": (2, effects), "slopes": (count, 2, effects)}
        state = {name: np.zeros((tiles, *shape, groups)) for name, shape in shapes.items()}
        state["root"] = np.zeros((tiles, 1, 1, groups)) + np.eye(effects)[..., None]
        state["z"] = np.zeros((tiles, effects, groups, len(prepared[1])))
        return replace(shard, arrays=shard.arrays | {"state": state})

    @jax.jit
    def standardised(self, prepared: Any, shard: Tiles) -> Any:
        """The fit, from the peaks at some points. They are by (call, chain, ...)."""

        def of_tile(tile: Tile, _: Any) -> Any:
            def at(prepared: Any) -> Any:
                given = _Given(tile, shared := across(prepared))
                start = given.centre + peaks.START * jnp.exp(given.log_scale)
                heights = partial(tile.heights, given.cuts)
                peak = peaks.find(heights, start, is_gaussian=self.is_gaussian, most=_NEWTON_STEPS)
                columns = jax.vmap(peak.coloured)(jnp.eye(len(start))[..., None, None])
                covariance = jnp.einsum("aigp,ajgp->ijgp", columns, columns)
                return tile.features(shared), peak.centre, covariance, peak.is_found

            return _fitted(*(jnp.concatenate(one, axis=-1) for one in lax.map(at, prepared)))

        return shard.each(of_tile)

    @jax.jit
    def refreshed(self, prepared: Any, shard: Tiles, key: Any) -> tuple[Any, Any, Parameters]:
        """By tile: each chain's next z, the `free` effects that it means, and the sites' values."""
        shared = across(prepared)

        def of_tile(tile: Tile, index: Any) -> Any:
            given = _Given(tile, shared)
            z = _moved(jax.random.fold_in(key, index), given.surplus, tile.arrays["state"]["z"])
            return z, tile.free(given.effects(z)), tile.values(given.cuts, given.effects(z))

        return shard.each(of_tile)

    @jax.jit
    def witness(self, prepared: Any, shard: Tiles) -> tuple[Any, Any]:
        """By tile: the `free` effects, and the sum of the heights at those."""
        shared = across(prepared)

        def of_tile(tile: Tile, _: Any) -> Any:
            given = _Given(tile, shared)
            effects = given.effects(tile.arrays["state"]["z"])
            return tile.free(effects), tile.joint(given.cuts, effects)

        return shard.each(of_tile)


class _Given:
    """A tile at some points."""

    def __init__(self, tile: Tile, shared: Any) -> None:
        self.tile, self.cuts, fit = tile, tile.cuts(shared), tile.arrays["state"]
        offsets = tile.features(shared) - fit["features"][..., None]
        change = sum(own[..., None] * one for own, one in zip(fit["slopes"], offsets, strict=True))
        change += jnp.zeros((*fit["middle"].shape, shared[0].shape[-1]))
        self.centre = fit["middle"][0, ..., None] + change[0]
        bounded = change[1] * lax.rsqrt(1 + (change[1] / _WIDEST) ** 2)
        self.log_scale = fit["middle"][1, ..., None] + bounded
        self.root = fit["root"][..., None]

    def effects(self, z: jax.Array) -> jax.Array:
        return self.centre + jnp.exp(self.log_scale) * jnp.sum(self.root * z, axis=1)

    def surplus(self, z: jax.Array) -> jax.Array:
        """Each group's log-density of z, over that of a standard normal."""
        diagonal = jnp.stack([self.root[at, at] for at in range(len(z))])
        rest = self.log_scale + jnp.log(diagonal) + (z**2 + np.log(2 * np.pi)) / 2
        return self.tile.heights(self.cuts, self.effects(z)) + rest.sum(axis=0)


def _fitted(features: Any, centres: Any, covariances: Any, is_found: Any) -> dict[str, jax.Array]:
    """A ridge regression for each group. The last axis is that of the points."""
    scales = jnp.sqrt(jnp.stack([covariances[at, at] for at in range(len(centres))]))
    targets = jnp.stack([centres, jnp.log(scales)])
    is_sound = jnp.isfinite(targets).all(axis=(0, 1)) & jnp.isfinite(features).all(axis=0)
    weights = is_sound * jnp.where(is_found, 1.0, 1e-3)
    weights /= jnp.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)

    def mean(values: jax.Array) -> jax.Array:
        return jnp.sum(jnp.where(is_sound, values, 0) * weights, axis=-1)

    x, y = (jnp.where(is_sound, one - mean(one)[..., None], 0) for one in (features, targets))
    spread = jnp.sqrt(mean(x**2))
    spread = jnp.where(spread > 1e-9 * jnp.abs(mean(features)) + 1e-300, spread, jnp.inf)
    x = x / spread[..., None]
    gram = jnp.einsum("agp,bgp->gab", x * weights, x) + _RIDGE * jnp.eye(len(x))
    moments = jnp.einsum("agp,cigp->gaci", x * weights, y)
    slopes = jnp.linalg.solve(gram, moments.reshape(*moments.shape[:2], -1)).reshape(moments.shape)
    return {
        "features": mean(features),
        "middle": mean(targets),
        "slopes": jnp.moveaxis(slopes, 0, -1) / spread[:, None, None],
        "root": peaks.cholesky(mean(covariances / (scales[:, None] * scales)))[0],
    }


def _moved(key: Any, surplus: peaks.Heights, z: jax.Array) -> jax.Array:
    """A Hamiltonian step that is exact for a standard normal, and a jump with heavy tails.

    Each group accepts its own.
    """
    normal, uniform = jax.random.split(key)
    momentum, jump = jax.random.normal(normal, (2, *z.shape), np.float32).astype(float)
    lots = jax.random.uniform(uniform, (4, *z.shape[1:]), np.float32, 1e-30).astype(float)
    # Now and then a step is much shorter, in case the group is narrower than its fit.
    angle = np.pi / 2 / _LEAPFROGS * jnp.exp(-4 * lots[0] ** 8)
    cos, sin = jnp.cos(angle), jnp.sin(angle)

    def leapfrog(done: Any, state: Any) -> Any:
        at, momentum, _, before = state
        at, momentum = (
            jnp.where(done > 0, *two)
            for two in ((cos * at + sin * momentum, at), (cos * momentum - sin * at, momentum))
        )
        height, force = peaks.with_gradient(surplus, at)
        kick = jnp.where((done > 0) & (done < _LEAPFROGS), angle, angle / 2)
        momentum += kick * jnp.where(jnp.isfinite(force), force, 0)
        return at, momentum, height, jnp.where(done > 0, before, height)

    end, last, after, before = lax.fori_loop(0, _LEAPFROGS + 1, leapfrog, (z, momentum, *lots[:2]))
    before = jnp.where(jnp.isnan(before), -jnp.inf, before)
    energy = jnp.sum(end**2 + last**2 - z**2 - momentum**2, axis=0) / 2
    is_taken = jnp.log(lots[1]) < after - before - energy
    z, height = jnp.where(is_taken, end, z), jnp.where(is_taken, after, before)

    # With two degrees of freedom, the χ² of a Student's t is an exponential.
    jump *= lax.rsqrt(-jnp.log(lots[2]))

    def excess(at: jax.Array) -> jax.Array:
        square = jnp.sum(at**2, axis=0)
        return (len(at) / 2 + 1) * jnp.log1p(square / 2) - square / 2

    return jnp.where(jnp.log(lots[3]) < surplus(jump) + excess(jump) - height - excess(z), jump, z)
