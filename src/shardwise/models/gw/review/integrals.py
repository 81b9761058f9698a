"""Integrals of the merger rate over some of its columns, for many draws at once.

Columns that the model keeps apart are integrated apart. Within a factor, every cell of a grid has
the same quasi-random points in the other columns, which are dense where the population is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from shardwise.models.gw.likelihood.catalogue import POINTS_AT_ONCE
from shardwise.numerics.blocks import BLOCK, TILE
from shardwise.program.chunks import padded_chunks, repeat_last
from shardwise.program.kernels import tiles
from shardwise.program.staging.stages import Kernel, Weigh, narrowed
from shardwise.types import Arrays

SAMPLES_AT_ONCE = 17 * TILE * BLOCK  # few are then left over, for any of the integrals' sizes
_EVEN_SHARE = 0.15


@dataclass(frozen=True)
class Prepared:
    """Some draws, as the kernels take them."""

    chunks: list[Any]
    count: int

    @classmethod
    def of(cls, prepare: Callable[[np.ndarray], Any], points: np.ndarray) -> "Prepared":
        return cls(list(map(prepare, padded_chunks(points, POINTS_AT_ONCE))), len(points))

    @property
    def few(self) -> "Prepared":
        return Prepared(self.chunks[len(self.chunks) // 2 :][:1], POINTS_AT_ONCE)


@dataclass
class Factor:
    """A factor of the rate, with the cells of each column that it reads."""

    kernel: Kernel
    dtype: np.dtype
    edges: Arrays
    held: dict[str, float]
    """Columns with one value, unless they are an axis."""
    shares: Arrays = field(default_factory=dict)
    """Of the quasi-random points, by cell. They are even until `adapt` is called."""

    @property
    def free(self) -> list[str]:
        return [name for name in self.edges if name not in self.held]

    @property
    def size(self) -> int:
        """Quasi-random points for each cell of one column."""
        of_two = 4 if "mass_1" in self.free else 2  # masses have peaks and edges
        return BLOCK * {0: 1, 1: 1, 2: of_two}.get(len(self.free), 8)

    def adapt(self, draws: Prepared) -> None:
        for _ in range(1 + (len(self.free) > 2) if len(self.free) > 1 else 0):
            for name in self.free:
                found = self.integral(draws.few, {name: self.edges[name]}, BLOCK)
                self.follow(name, found)

    def follow(self, name: str, masses: np.ndarray) -> None:
        """Put the points of one column where these are, by (draw, cell)."""
        usual = np.nan_to_num(masses / masses.sum(axis=1, keepdims=True)).mean(axis=0)
        self.shares[name] = usual * (1 - _EVEN_SHARE) + _EVEN_SHARE / len(usual)

    def integral(self, draws: Prepared, axes: Arrays, size: int, **held: Any) -> np.ndarray:
        """By (draw, cell, ...): over each cell of the `axes`, and all of the other columns.

        A column may be `held` at each of several values, which then make the last axis.
        """
        held = {name: one for name, one in (self.held | held).items() if name not in axes}
        others = [name for name in self.edges if name not in axes and name not in held]
        varied = [name for name, one in held.items() if np.ndim(one)]
        shape = [*(len(one) - 1 for one in axes.values()), *(len(held[n]) for n in varied)]
        cells = dict(
            zip(
                [*axes, *varied],
                np.indices(shape).reshape(len(shape), -1, 1) if shape else [],
                strict=True,
            )
        )
        unit = dict(zip([*others, *axes], _sobol(size, len(others) + len(axes)), strict=False))
        samples: dict[str, Any] = held | {n: np.asarray(held[n])[cells[n]] for n in varied}
        volume: Any = 1 / size
        for name, edges in axes.items():
            samples[name] = edges[cells[name]] + np.diff(edges)[cells[name]] * unit[name]
            volume = volume * np.diff(edges)[cells[name]]
        for name in others:
            samples[name], width = self.placed(name, unit[name])
            volume = volume * width
        return self._sums_by_cell(draws, samples, volume, shape, size)

    def of_secondary(self, draws: Prepared, edges: np.ndarray) -> np.ndarray:
        """By (draw, cell of m₂ = q m₁). Each cell has points of its own in m₁, all above it."""
        others = [name for name in self.free if name not in ("mass_1", "mass_ratio")]
        above, within, *unit = _sobol(self.size, 2 + len(others))
        second = edges[:-1, None] + np.diff(edges)[:, None] * within
        reach = np.log(self.edges["mass_1"][-1] / second)
        first = second * np.exp(reach * above)
        samples: dict[str, Any] = self.held | {"mass_1": first, "mass_ratio": second / first}
        volume = np.diff(edges)[:, None] * reach / self.size  # as dm₁ dq = d(log m₁) dm₂
        for name, own in zip(others, unit, strict=True):
            samples[name], width = self.placed(name, own)
            volume = volume * width
        return self._sums_by_cell(draws, samples, volume, [len(edges) - 1], self.size)

    def placed(self, name: str, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points of one column, and the inverse of their density."""
        edges = self.edges[name]
        below = np.append(0, np.cumsum(self.shares.get(name, np.ones(len(edges) - 1))))
        below = below / below[-1]
        widths = np.diff(edges) / np.diff(below)
        return np.interp(unit, below, edges), widths[np.searchsorted(below, unit) - 1]

    def _sums_by_cell(
        self, draws: Prepared, samples: dict[str, Any], volume: Any, shape: list[int], size: int
    ) -> np.ndarray:
        whole = (int(np.prod(shape)), size)
        flat = {name: np.broadcast_to(one, whole).ravel() for name, one in samples.items()}
        found = self.by_block(draws, flat, np.broadcast_to(np.log(volume), whole).ravel())
        return found.reshape(draws.count, *shape, -1).sum(axis=-1)

    def by_block(self, draws: Prepared, samples: Arrays, log_volume: np.ndarray) -> np.ndarray:
        pieces = []
        for start in range(0, len(log_volume), SAMPLES_AT_ONCE):
            own = repeat_last(
                jax.tree.map(lambda a, at=start: a[at:], (samples, log_volume)), SAMPLES_AT_ONCE
            )
            constant, features = self.kernel.features(own[0])
            laid_out = jax.tree.map(self._in_blocks, (constant + own[1], features))
            pieces.append(
                np.hstack([_sums(self.kernel.weigh, one, laid_out) for one in draws.chunks])
            )
        return np.vstack(pieces)[: len(log_volume) // BLOCK, : draws.count].T

    def _in_blocks(self, values: np.ndarray) -> jax.Array:
        return jax.device_put(narrowed(values, self.dtype).reshape(-1, BLOCK, *values.shape[1:]))


@partial(jax.jit, static_argnums=0)
def _sums(weigh: Weigh, prepared: Any, samples: Any) -> jax.Array:
    first, _, scale = tiles.block_sums(weigh, prepared, samples)
    return first * jax.numpy.exp(scale.astype(float))


@cache
def _sobol(size: int, dimension: int) -> Sequence[np.ndarray]:
    from scipy.stats import qmc  # slow to import

    return list(qmc.Sobol(max(dimension, 1), scramble=False).random(size).T + 0.5 / size)
