"""A normalizing flow behind a linear whitening."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Self

import numpy as np

from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture
from shardwise.program.devices import Devices

_STRONG = 0.3  # a correlation, or a partial one


@dataclass(frozen=True)
class Flow:
    frame: Gaussian
    weights: np.ndarray
    freedom: float
    """Of the Student t noise that it is fed, so that it reaches past the tails it trained on."""

    @classmethod
    def untrained(cls, frame: Gaussian, freedom: float) -> Self:
        return cls(frame, _network().first_weights(len(frame.mean)), float(freedom))

    def trained(
        self,
        rng: np.random.Generator,
        points: np.ndarray,
        chances: np.ndarray | None,
        rate: float,
        devices: Devices,
    ) -> Self:
        """Further, by maximum likelihood. `rate` is a share of the full learning rate."""
        white = self.frame.whiten(points)
        return replace(
            self, weights=_network().train(rng, self.weights, white, chances, rate, devices)
        )

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.frame.colour(_network().forward(self.weights, self._base.sample(rng, size)))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        white = np.clip(self.frame.whiten(points), -1e15, 1e15)
        latent, log_stretch = _network().inverse(self.weights, white)
        with np.errstate(all="ignore"):
            values = self._base.log_density(latent) + log_stretch
        # Far outside its training points the network can overflow, where its density is nil.
        return np.where(np.isfinite(values), values, -np.inf) - self.frame.log_determinant

    @property
    def _base(self) -> Mixture:
        zero = np.zeros_like(self.frame.mean)
        return Mixture.of([Gaussian(zero, np.eye(len(zero)))], self.freedom)


def frame_for(points: np.ndarray) -> Gaussian:
    """It is that of a Student t, so heavy tails do not set it.

    Only strongly correlated parameters are mixed. Mixing the others by their chance correlations
    would blur relations such as a funnel's, which the flow could otherwise learn exactly.
    """
    from scipy.sparse.csgraph import connected_components  # slow to import

    fit, dimension = Gaussian.fit(points), points.shape[1]
    for _ in range(15):
        distances = np.sum(fit.whiten(points) ** 2, axis=1)
        fit = Gaussian.fit(points, 1 / (1 + distances / max(np.median(distances), 1e-300)))
    scale = np.median(np.sum(fit.whiten(points) ** 2, axis=1)) / dimension or 1.0
    strong = [
        np.abs(m) > _STRONG * np.sqrt(np.outer(np.diag(m), np.diag(m)))
        for m in (fit.covariance, fit.precision)
    ]
    group = connected_components(strong[0] | strong[1])[1]
    return Gaussian.from_covariance(fit.mean, scale * fit.covariance * np.equal.outer(group, group))


def _network() -> ModuleType:
    """It is slow to import, and most runs train no flow."""
    return import_module("shardwise.inference.flows.network")
