"""The draws of MCMC chains, and their diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from shardwise.program.chunks import in_threads
from shardwise.types import Arrays

MAX_R_HAT = 1.05
MAX_DIVERGENT = 0.01
_EXAMINED = 64


@dataclass(frozen=True)
class Chains:
    """Each has shape (chain, draw, ...), without the warm-up."""

    draws: np.ndarray
    diverging: np.ndarray
    values: Arrays
    """`log_density`, and whatever else the target gave."""
    log_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Of the jumps that were proposed, as importance draws. One dimension."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.hstack([one.draws for one in parts]),
            np.hstack([one.diverging for one in parts]),
            {name: np.hstack([one.values[name] for one in parts]) for name in parts[0].values},
            np.hstack([one.log_weights for one in parts]),
        )

    @property
    def log_density(self) -> np.ndarray:
        return self.values["log_density"]

    def at(self, steps: np.ndarray | slice) -> Self:
        values = {name: one[:, steps] for name, one in self.values.items()}
        return type(self)(self.draws[:, steps], self.diverging[:, steps], values, self.log_weights)


@dataclass(frozen=True)
class Diagnosis:
    """The worst over the parameters, and for R-hat over the log-density too."""

    r_hat: float
    bulk_ess: float
    tail_ess: float
    divergent_fraction: float
    log_weights: np.ndarray
    least_mixed: int = 0
    """The axis with the highest R-hat."""
    noisiest: int = 0
    """The axis with the least ESS."""
    most_divergent: int = 0
    """The axis along which the steps that diverged stand out the most."""


def diagnose(parts: Sequence[Chains]) -> Diagnosis:
    """By ArviZ: rank-normalised and folded R-hat, and bulk and tail ESS (Vehtari et al. 2021).

    `parts` follow each other in time. ArviZ takes milliseconds for each parameter, so of many it
    is given those that a quicker estimate finds the worst.
    """
    from arviz_stats.base import array_stats  # slow to import

    def columns(which: np.ndarray | slice) -> np.ndarray:
        return np.hstack([one.draws[..., which] for one in parts])

    worst = np.arange(parts[0].draws.shape[2])
    if len(worst) > _EXAMINED:
        pieces = [slice(at, at + _EXAMINED) for at in worst[::_EXAMINED]]
        sizes = in_threads(lambda piece: _rough_ess(columns(piece)), pieces)
        worst = np.argsort(np.concatenate(sizes))[:_EXAMINED]
    values, log_density = columns(worst), np.hstack([one.log_density for one in parts])
    both = np.dstack([values, log_density]) if np.ptp(log_density) > 1e-9 else values
    axes, most = {"chain_axis": 0, "draw_axis": 1}, log_density.size
    with np.errstate(all="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(both, method="rank", **axes), nan=np.inf)
        bulk = array_stats.ess(values, method="bulk", **axes)
        tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes)
    noisiest = worst[np.nan_to_num(np.minimum(bulk, tail)).argmin()]
    bulk, tail = (float(min(np.nan_to_num(one).min(), most)) for one in (bulk, tail))
    diverging, apart = np.hstack([one.diverging for one in parts]), np.zeros(1)
    if diverging.any():
        offsets = values[diverging].mean(axis=0) - values.mean(axis=(0, 1))
        apart = np.abs(offsets) / (values.std(axis=(0, 1)) + 1e-300)
    return Diagnosis(
        float(r_hat.max()),
        bulk,
        tail,
        float(diverging.mean()),
        np.hstack([one.log_weights for one in parts]),
        int(worst[r_hat[: len(worst)].argmax()]),
        int(noisiest),
        int(worst[apart.argmax()]),
    )


def worst_r_hat(chains: np.ndarray) -> float:
    """Over the parameters of draws of shape (chain, draw, d). Infinite for a stuck chain."""
    from numpyro.diagnostics import split_gelman_rubin  # slow to import

    with np.errstate(all="ignore"):
        values = split_gelman_rubin(chains)
    return float(np.max(np.where(np.isfinite(values), values, np.inf)))


def effective_sizes(chains: np.ndarray) -> np.ndarray:
    """Of each parameter's mean."""
    from numpyro.diagnostics import effective_sample_size  # slow to import

    with np.errstate(all="ignore"):
        values = effective_sample_size(chains)
    # Anticorrelated chains can give an estimate that is negative, or above the number of draws.
    most = chains.shape[0] * chains.shape[1]
    return np.where(values < 0, most, np.minimum(np.nan_to_num(values), most))


def _rough_ess(draws: np.ndarray) -> np.ndarray:
    """The least of the bulk's and the two tails', from split chains that are not ranked."""
    halves = np.concatenate(np.split(draws[:, : draws.shape[1] // 2 * 2], 2, axis=1))
    low, high = np.quantile(halves, [0.05, 0.95], axis=(0, 1))
    return np.min(
        [effective_sizes(one * 1.0) for one in (halves, halves <= low, halves <= high)], 0
    )
