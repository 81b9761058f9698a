"""`shardwise.sample`: MCMC on any log-density, over all the devices that JAX has."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import runtime
from shardwise.errors import InputError, suggest
from shardwise.inference import diagnostics, verdict
from shardwise.inference.hmc import sampler as hmc
from shardwise.inference.hmc.state import Settings
from shardwise.inference.nuts.running import run_nuts
from shardwise.inference.nuts.sampler import MAX_DENSE, Nuts, Start, Tuning
from shardwise.io import storage
from shardwise.pools.mesh import OnMesh, place_pieces, summed
from shardwise.program.devices import SHARED, SPLIT, Devices
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.progress import Progress

_LEAST_ESS, _MOST_LEAPFROGS = 400, 32


@dataclass(frozen=True, repr=False)
class Samples:
    draws: np.ndarray
    """(chain, draw, d), without the warm-up."""
    log_density: np.ndarray
    diverging: np.ndarray
    summary: dict[str, Any]
    """The diagnostics that summary.json has for chains, the evidence, and `acceptance`."""
    reasons: list[str]
    """Why the draws cannot be trusted."""

    @property
    def trusted(self) -> bool:
        return not self.reasons

    def __repr__(self) -> str:
        verdict = "trusted" if self.trusted else f"NOT TRUSTED: {' '.join(self.reasons)}"
        return f"<shardwise.Samples, ESS {self.summary['ess']:,.0f}, {verdict}>"


def sample(
    log_density: Callable[[jax.Array], jax.Array],
    start: Any,
    *,
    sampler: str = "flow",
    local: str = "hmc",
    chains: int | None = None,
    warmup: int = 1000,
    draws: int = 1000,
    log_likelihood: Callable[[jax.Array, Any], jax.Array] | None = None,
    data: Any = None,
    data_devices: int | None = None,
    seed: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Samples:
    """Sample `log_density(x)` over vectors, from one point or from a row of `start` per chain.

    With `data`, a pytree of arrays with one entry per row, the sum of `log_likelihood(x, rows)` is
    added. It returns a value per row. The rows are split between `data_devices` devices, by
    default all, and the chains between whatever factor of the devices is left.
    """
    points = np.atleast_2d(np.asarray(start, dtype=float))
    default = len(points) if len(points) > 1 else 64 if sampler == "flow" else 4
    chains = default if chains is None else chains
    _check(
        points, sampler, local, {"chains": (chains, 2), "warmup": (warmup, 10), "draws": (draws, 4)}
    )
    if (data is None) != (log_likelihood is None):
        raise InputError("Give both `data` and `log_likelihood`, or neither.")
    devices = _mesh(
        1 if data is None else jax.device_count() if data_devices is None else data_devices
    )
    points = points[np.arange(chains) % len(points)]

    with runtime.double_precision(), Progress(sys.stderr if progress else None) as shown:
        target = (
            whole_target(log_density)
            if log_likelihood is None
            else split_target(log_density, log_likelihood, data, devices)
        )
        values = _at_start(target, points, devices)
        owner = storage.digest(
            version("shardwise"),
            [sampler, local, warmup, draws, seed, points, [f"{v:.9g}" for v in values]],
        )
        saved, extra = Checkpoint(Path(checkpoint) if checkpoint else None, owner), {}
        if sampler == "flow":
            most, batched = (
                1 if local == "mala" else _MOST_LEAPFROGS,
                target.target(devices, chains),
            )
            settings = Settings(seed, warmup, most, jumps=True, explores=True, devices=devices)
            first = hmc.start(batched, points)
            state, found = hmc.run(batched, settings, first, draws, saved, shown)
            extra = state.acceptance
        else:
            tuning = Tuning(chains, warmup, draws, 10, dense_mass=points.shape[1] <= MAX_DENSE)
            nuts = Nuts(
                lambda x, _, own: target.log_density(x[None], own)[0],
                tuning,
                devices=devices,
                shared_as=target.data_as,
            )
            seeds = np.random.default_rng(seed).integers(2**31, size=chains)
            found = run_nuts(nuts, Start(seeds, points), target.data, saved, shown)
    criteria = verdict.Criteria(_LEAST_ESS, axes=[])
    judged = verdict.of_chains(diagnostics.diagnose([found]), criteria, "`warmup` and `draws`")
    summary = judged.summary | {"acceptance": extra}
    return Samples(found.draws, found.log_density, found.diverging, summary, judged.objections)


def whole_target(log_density: Callable[..., jax.Array]) -> OnMesh:
    return OnMesh(lambda points, _: jax.vmap(log_density)(points).astype(float))


def split_target(
    log_prior: Callable[..., jax.Array],
    log_likelihood: Callable[..., jax.Array],
    data: Any,
    devices: Devices,
) -> OnMesh:
    data = jax.tree.map(np.asarray, data)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("`data`: every array must have the same number of rows.")
    rows = lengths.pop()[0]
    size = -(-rows // devices.data)

    def piece(index: int) -> Any:
        """Copies of the last row fill it up. They are masked, and unlike zeros cause no NaN."""
        wanted = index * size + np.arange(size)
        return jax.tree.map(lambda leaf: leaf[np.minimum(wanted, rows - 1)], data), wanted < rows

    def total(points: jax.Array, piece: Any) -> jax.Array:
        values = jax.vmap(log_likelihood, (0, None))(points, piece[0])
        if values.shape[1:] != (size,):
            raise InputError("`log_likelihood` must return one value per row. Do not sum them.")
        return jnp.where(piece[1], values, 0).astype(float).sum(axis=1)

    def log_density(points: jax.Array, own: Any) -> jax.Array:
        return jax.vmap(log_prior)(points) + summed(total, points, own)

    return OnMesh(log_density, place_pieces(devices, piece), SPLIT)


def _check(
    points: np.ndarray, sampler: str, local: str, counts: dict[str, tuple[int, int]]
) -> None:
    for key, value, known in (
        ("sampler", sampler, ["flow", "nuts"]),
        ("local", local, ["hmc", "mala"]),
    ):
        if value not in known:
            raise InputError(f"`{key}`: there is no '{value}'. {suggest(value, known)}")
    for key, (count, least) in counts.items():
        if not isinstance(count, int | np.integer) or count < least:
            raise InputError(f"`{key}` must be a whole number, at least {least}.")
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise InputError("`start` must be a vector of finite numbers, or a row of them per chain.")


def _mesh(data: int) -> Devices:
    if (
        jax.process_count() > 1
        and jax.config.jax_enable_compilation_cache
        and jax.config.jax_compilation_cache_dir
    ):
        raise InputError(
            "With several processes, JAX's compilation cache can make them wait for each other "
            "forever. Set JAX_ENABLE_COMPILATION_CACHE=false."
        )
    if data < 1 or jax.device_count() % data:
        raise InputError(f"`data_devices` must divide the number of devices, {jax.device_count()}.")
    return Devices(jax.devices(), data)


def _at_start(target: OnMesh, points: np.ndarray, devices: Devices) -> np.ndarray:
    def one_by_one(points: jax.Array, data: Any) -> jax.Array:
        return jax.lax.map(lambda x: target.log_density(x[None], data)[0], points)

    evaluate = jax.jit(devices.manual(one_by_one, (SHARED, target.data_as), SHARED))
    values = devices.fetch(evaluate(devices.share(points), target.data))
    if values.shape != points.shape[:1]:
        raise InputError("`log_density` must return one number.")
    if bad := np.flatnonzero(~np.isfinite(values)).tolist():
        raise InputError(
            f"The log-density is {values[bad[0]]} at the start of chain {bad[0]}. Move `start`."
        )
    return values
