"""`shardwise.sample`: MCMC on any log-density, over all the devices that JAX has."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import runtime
from shardwise.core.density import Density, Prior, Shard, Term
from shardwise.errors import InputError, suggest
from shardwise.inference import diagnostics, verdict
from shardwise.inference.hmc import sampler as hmc
from shardwise.inference.hmc.state import Settings
from shardwise.inference.hmc.target import Target
from shardwise.inference.nuts.running import run_nuts
from shardwise.inference.nuts.sampler import MAX_DENSE, Nuts, Start, Tuning
from shardwise.io import storage
from shardwise.pools.devices import IN_PROGRAM, OnDevices
from shardwise.program import compiled
from shardwise.program.devices import Devices
from shardwise.types import Parameters, Values
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.progress import Progress

_LEAST_ESS, _MOST_LEAPFROGS = 400, 32
_CPU_LANES = 8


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

    with (
        runtime.double_precision(),
        runtime.one_blas_thread(),
        Progress(sys.stderr if progress else None) as shown,
    ):
        pool = pool_of(log_density, log_likelihood, data, devices, points)
        target = Target(pool, chains)
        values = _at_start(target, points)
        owner = storage.digest(
            version("shardwise"),
            [sampler, local, warmup, draws, seed, points, [f"{v:.9g}" for v in values]],
        )
        saved, extra = Checkpoint(Path(checkpoint) if checkpoint else None, owner), {}
        if sampler == "flow":
            most = 1 if local == "mala" else _MOST_LEAPFROGS
            settings = Settings(seed, warmup, most, jumps=True, explores=True, devices=devices)
            first = hmc.start(target, points)
            state, found = hmc.run(target, settings, first, draws, saved, shown)
            extra = state.acceptance
        else:
            tuning = Tuning(chains, warmup, draws, 10, dense_mass=points.shape[1] <= MAX_DENSE)
            nuts = Nuts(pool.log_density, tuning, devices=devices, shared_as=IN_PROGRAM)
            seeds = np.random.default_rng(seed).integers(2**31, size=chains)
            found = run_nuts(nuts, Start(seeds, points), pool.arguments, saved, shown)
    criteria = verdict.Criteria(_LEAST_ESS, axes=[])
    judged = verdict.of_chains(diagnostics.diagnose([found]), criteria, "`warmup` and `draws`")
    summary = judged.summary | {"acceptance": extra}
    return Samples(found.draws, found.log_density, found.diverging, summary, judged.objections)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Rows(Term):
    """A shard is some rows, and which of them count."""

    function: compiled.Function

    def statistics(self, prepared: Parameters, shard: Any) -> Values:
        values = jax.vmap(self.function.__call__, (0, None))(prepared["x"], shard[0])
        return {"log_likelihood": jnp.where(shard[1], values, 0).astype(float).sum(axis=1)}


def pool_of(
    log_prior: Callable[..., jax.Array],
    log_likelihood: Callable[..., jax.Array] | None,
    data: Any,
    devices: Devices,
    points: np.ndarray,
) -> OnDevices:
    """With a shard for each device along the data axis. `points` are one for each chain."""

    def prior(x: jax.Array) -> Any:
        if jnp.shape(value := log_prior(x)):
            raise InputError("`log_density` must return one number.")
        return {"x": x}, {}, {"x": jnp.asarray(value, float)}

    density = Density(Prior(compiled.trace(prior, points[0])), {})
    lanes = _CPU_LANES if jax.default_backend() == "cpu" else -(-len(points) // devices.count)
    if log_likelihood is None:
        return OnDevices(density, lambda _: {}, 1, devices, lanes)
    data = jax.tree.map(np.asarray, data)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("`data`: every array must have the same number of rows.")
    rows = lengths.pop()[0]
    size = -(-rows // devices.data)

    def shard(index: int) -> Shard:
        """Copies of the last row fill it up. They are masked, and unlike zeros cause no NaN."""
        wanted = index * size + np.arange(size)
        own = jax.tree.map(lambda leaf: leaf[np.minimum(wanted, rows - 1)], data)
        return {"rows": (own, wanted < rows)}

    def of_rows(x: jax.Array, own: Any) -> jax.Array:
        if jnp.shape(values := log_likelihood(x, own)) != (size,):
            raise InputError("`log_likelihood` must return one value per row. Do not sum them.")
        return values

    like = jax.tree.map(lambda a: jax.ShapeDtypeStruct((size, *a.shape[1:]), a.dtype), data)
    density = replace(density, terms={"rows": _Rows(compiled.trace(of_rows, points[0], like))})
    return OnDevices(density, shard, devices.data, devices, lanes)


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


def _at_start(target: Target, points: np.ndarray) -> np.ndarray:
    found = target.values(points)
    values = found["log_prior"] + found["log_likelihood"]
    if bad := np.flatnonzero(~np.isfinite(values)).tolist():
        raise InputError(
            f"The log-density is {values[bad[0]]} at the start of chain {bad[0]}. Move `start`."
        )
    return values
