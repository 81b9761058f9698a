"""The preconditioner of Hamiltonian steps: a scale for each axis, and some directions stretched.

With as many directions as axes it is dense. Otherwise its cost is linear in the dimension.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwise.numerics.gaussian import Gaussian
from shardwise.types import Arrays

_DENSE, _FEWEST_DIRECTIONS = 300, 32
_DRAWS_PER_DIRECTION, _SET = 5, 16
_CHANGE = 0.01, 10.0  # of a scale, in one fit
_NEGLIGIBLE = 0.4  # the logarithm of a stretch


@dataclass(frozen=True)
class Metric:
    """A root of the inverse mass matrix: diag(scale) (I + directions (stretch − 1) directionsᵀ)."""

    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> Self:
        return cls(scale, np.zeros((len(scale), 0)), np.zeros(0))

    def colour(self, white: np.ndarray) -> np.ndarray:
        return self._stretched(white, self.stretch) * self.scale

    def whiten(self, offsets: np.ndarray) -> np.ndarray:
        return self._stretched(offsets / self.scale, 1 / self.stretch)

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients with respect to the white coordinates."""
        return self._stretched(gradients * self.scale, self.stretch)

    def refitted(self, x: np.ndarray, g: np.ndarray) -> Self:
        """To centred positions and gradients.

        The geometric mean of the positions' covariance and the gradients' inverse covariance is
        exact for a Gaussian, however little of it the positions cover.
        """
        spread, steepness = (np.sqrt(np.mean(one**2, axis=0)) for one in (x, g))
        scale = np.sqrt(np.divide(spread, steepness, out=spread**2, where=steepness > 0))
        scale = self.scale * np.clip(scale / self.scale, *_CHANGE)
        x, g, dimension = x / scale, g * scale, len(scale)
        count = min(len(x) // _DRAWS_PER_DIRECTION, _most_directions(dimension))
        # Where the scales alone would do, x + g is zero.
        basis = np.eye(dimension) if count >= dimension else _main_directions(x + g, count)
        if not basis.size or not steepness.any():
            return self.diagonal(scale)
        x, g = x @ basis, g @ basis
        root = Gaussian.from_covariance(0 * x[0], x.T @ x / len(x)).root
        values, vectors = np.linalg.eigh(root.T @ (g.T @ g / len(g)) @ root)
        inner = root @ vectors * np.maximum(values, 1e-12 * values.max()) ** -0.25
        directions, stretch, _ = np.linalg.svd(inner)
        matters = np.abs(np.log(stretch)) > _NEGLIGIBLE * (count < dimension)
        return type(self)(scale, basis @ directions[:, matters], stretch[matters])

    def in_sets(self) -> Arrays:
        """With the directions in sets, whose shapes depend on the dimension alone.

        So one program serves any metric, and spends time only on the sets that are in use.
        """
        dimension, count = self.directions.shape
        most = min(_most_directions(dimension), dimension)
        width = most if dimension <= _FEWEST_DIRECTIONS else _SET
        sets = -(-most // width)
        directions, stretch = np.zeros((sets * width, dimension)), np.ones(sets * width)
        directions[:count], stretch[:count] = self.directions.T, self.stretch
        return {
            "scale": self.scale,
            "directions": directions.reshape(sets, width, dimension),
            "stretch": stretch.reshape(sets, width),
            "direction_sets": np.array(-(-count // width)),
        }

    def _stretched(self, rows: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        return rows + (rows @ self.directions * (stretch - 1)) @ self.directions.T


def _most_directions(dimension: int) -> int:
    return max(_DENSE**2 // dimension, _FEWEST_DIRECTIONS)


def _main_directions(rows: np.ndarray, count: int) -> np.ndarray:
    """An orthonormal basis for the first `count` principal components, by subspace iteration."""
    basis = rows[np.linspace(0, len(rows) - 1, count).astype(int)].T
    for _ in range(3):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return basis
