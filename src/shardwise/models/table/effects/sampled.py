"""The likelihood at given effects, which each chain keeps on the shard and updates there.

The effects are u = m(θ) + s(θ) R z, where m and log s are fitted to each group's peak. Whatever
the fit, that is exact, and the better it is, the less z depends on θ (Osmundsen, Kleppe &
Liesenfeld 2021). A tile's `state` holds the fit, and each chain's z.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.models.table.effects import peaks, standardising
from shardwise.models.table.effects.tiles import OfTiles, Tile, Tiles, across, stored
from shardwise.program.compiled import STATIC
from shardwise.types import Parameters

_LEAPFROGS = 2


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
        state |= standardising.no_second_peak(shard.arrays["present"])
        return replace(shard, arrays=shard.arrays | {"state": state})

    @jax.jit
    def refreshed(self, prepared: Any, shard: Tiles, noise: Any) -> tuple[Any, Any, Parameters]:
        """By tile: each chain's next z, the `free` effects that it means, and the sites' values."""
        shared = across(prepared)

        def of_tile(tile: Tile, index: Any) -> Any:
            given = _Given(tile, shared)
            z = _moved(noise[0][index], noise[1][index], given.surplus, tile.arrays["state"])
            effects = stored(given.effects(z))
            return z, tile.free(effects), tile.values(given.cuts, effects)

        return shard.each(of_tile)

    @staticmethod
    def noise(rng: np.random.Generator, shard: Tiles) -> tuple[np.ndarray, np.ndarray]:
        """For `refreshed`. JAX would take ten seconds to compile its own."""
        tiles, *shape = shard.arrays["state"]["z"].shape
        normal = rng.standard_normal((tiles, 2, *shape), np.float32)
        return normal, rng.standard_exponential((tiles, 5, *shape[1:]), np.float32)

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
        centre, log_scale = standardising.frame(fit, stored(tile.features(shared)))
        self.root = fit["root"][..., None]
        diagonal = jnp.stack([self.root[at, at] for at in range(len(self.root))])
        log_volume = jnp.sum(log_scale + jnp.log(diagonal) + np.log(2 * np.pi) / 2, axis=0)
        self.centre, self.scale, self.log_volume = stored((centre, jnp.exp(log_scale), log_volume))

    def effects(self, z: jax.Array) -> jax.Array:
        return self.centre + self.scale * jnp.sum(self.root * z, axis=1)

    def surplus(self, z: jax.Array) -> jax.Array:
        """Each group's log-density of z, over that of a standard normal."""
        heights = self.tile.heights(self.cuts, self.effects(z))
        return heights + self.log_volume + jnp.sum(z**2, axis=0) / 2


def _moved(normal: Any, exponential: Any, surplus: peaks.Heights, fit: Any) -> jax.Array:
    """A Hamiltonian step that is exact for a standard normal, and a jump with heavy tails.

    Each group accepts its own.
    """
    (momentum, jump), lots, z = normal.astype(float), exponential.astype(float), fit["z"]
    # The tangent of half the angle of a turn. Now and then it is far smaller, in case the group is
    # narrower than its fit.
    tangent = np.tan(np.pi / 4 / _LEAPFROGS) / (1 + (lots[0] / 2) ** 4)
    cos, sin = stored(((1 - tangent**2) / (1 + tangent**2), 2 * tangent / (1 + tangent**2)))

    def leapfrog(done: Any, state: Any) -> Any:
        at, momentum, _, before = state
        at, momentum = (
            jnp.where(done > 0, *two)
            for two in ((cos * at + sin * momentum, at), (cos * momentum - sin * at, momentum))
        )
        height, force = stored(peaks.with_gradient(surplus, stored(at)))
        kick = jnp.where((done > 0) & (done < _LEAPFROGS), 2 * tangent, tangent)
        momentum += kick * jnp.where(jnp.isfinite(force), force, 0)
        return at, momentum, height, jnp.where(done > 0, before, height)

    end, last, after, before = lax.fori_loop(0, _LEAPFROGS + 1, leapfrog, (z, momentum, cos, cos))
    before = jnp.where(jnp.isnan(before), -jnp.inf, before)
    energy = jnp.sum(end**2 + last**2 - z**2 - momentum**2, axis=0) / 2
    is_taken = stored(-lots[1] < after - before - energy)
    z, height = stored((jnp.where(is_taken, end, z), jnp.where(is_taken, after, before)))

    return _jumped(fit, jump * lax.rsqrt(lots[2]), lots[3:], surplus, z, height)


def _jumped(fit: Any, white: Any, lots: Any, surplus: peaks.Heights, z: Any, height: Any) -> Any:
    """`white` is a Student's t with two degrees of freedom. It is put at one peak or the other."""
    second, colour, whiten, log_volume = (
        fit[name][..., None] for name in ("second", "colour", "whiten", "log_volume")
    )
    goes_there = (log_volume < np.inf) & (lots[0] > np.log(2))
    jump = stored(jnp.where(goes_there, second + jnp.sum(colour * white, axis=1), white))

    def log_t(white: jax.Array) -> jax.Array:
        return -(len(white) / 2 + 1) * jnp.log1p(jnp.sum(white**2, axis=0) / 2)

    def excess(at: jax.Array) -> jax.Array:
        there = log_t(jnp.sum(whiten * (at - second), axis=1)) - log_volume
        return -jnp.sum(at**2, axis=0) / 2 - jnp.logaddexp(log_t(at), there)

    return jnp.where(stored(-lots[1] < surplus(jump) + excess(jump) - height - excess(z)), jump, z)
