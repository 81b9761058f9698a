"""Divide out the extra copies of a prior that every shard held whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwise.numerics.gaussian import Gaussian, inverse


@dataclass(frozen=True)
class PriorSummary:
    """A diagonal Gaussian stand-in for the prior. Flat directions have precision zero."""

    mean: np.ndarray
    precision: np.ndarray

    def select(self, which: np.ndarray) -> Self:
        return type(self)(self.mean[which], self.precision[which])


def divide_out(parts: Sequence[Gaussian], prior: PriorSummary) -> Gaussian:
    """The product of K Gaussians over K − 1 copies of the prior."""
    centre = parts[0].mean
    extra = len(parts) - 1
    total = np.sum([part.precision for part in parts], axis=0)
    pull = np.sum([part.precision @ (part.mean - centre) for part in parts], axis=0)
    # In a frame where the product's precision is the identity, the quotient's lies between 1/K
    # (the data say nothing) and 1. Noise can put it lower, even below zero, so bound it.
    root = Gaussian.from_covariance(centre, inverse(total)).root
    removed, axes = np.linalg.eigh(extra * (root.T * prior.precision) @ root)
    allowed = np.minimum(removed, extra / len(parts))
    axes = root @ axes
    prior_pull = axes.T @ (extra * prior.precision * (prior.mean - centre))
    prior_pull *= np.divide(allowed, removed, out=np.ones_like(removed), where=removed > allowed)
    mean = centre + axes @ ((axes.T @ pull - prior_pull) / (1 - allowed))
    return Gaussian.from_covariance(mean, (axes / (1 - allowed)) @ axes.T)
