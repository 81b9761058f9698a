"""Diagnostics of MCMC chains."""

from dataclasses import dataclass, field

import numpy as np

MAX_R_HAT = 1.05
MAX_DIVERGENT = 0.01


@dataclass(frozen=True)
class Chains:
    """Each has shape (chain, draw, ...), without the warm-up."""

    draws: np.ndarray
    diverging: np.ndarray
    log_density: np.ndarray
    log_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Of the flow sampler's independent proposals, as importance draws. One dimension."""


@dataclass(frozen=True)
class Diagnosis:
    """The worst over the parameters and the log-density."""

    r_hat: float
    bulk_ess: float
    tail_ess: float
    divergent_fraction: float
    log_weights: np.ndarray


def diagnose(chains: Chains) -> Diagnosis:
    """By ArviZ: rank-normalised and folded R-hat, and bulk and tail ESS (Vehtari et al. 2021)."""
    from arviz_stats.base import array_stats  # slow to import

    values = np.concatenate([chains.draws, chains.log_density[..., None]], axis=2)
    values = values if np.ptp(chains.log_density) > 1e-9 else chains.draws
    axes, most = {"chain_axis": 0, "draw_axis": 1}, chains.log_density.size
    with np.errstate(all="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(values, method="rank", **axes), nan=np.inf).max()
        bulk = array_stats.ess(values, method="bulk", **axes)
        tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes)
    sizes = (float(min(np.nan_to_num(one).min(), most)) for one in (bulk, tail))
    divergent = float(chains.diverging.mean())
    return Diagnosis(float(r_hat), next(sizes), next(sizes), divergent, chains.log_weights)


def worst_r_hat(chains: np.ndarray) -> float:
    """Over the parameters of draws of shape (chain, draw, d). Infinite for a stuck chain."""
    from numpyro.diagnostics import split_gelman_rubin  # slow to import

    with np.errstate(all="ignore"):
        values = split_gelman_rubin(chains)
    return float(np.max(np.where(np.isfinite(values), values, np.inf)))


def least_ess(chains: np.ndarray) -> float:
    from numpyro.diagnostics import effective_sample_size  # slow to import

    with np.errstate(all="ignore"):
        values = effective_sample_size(chains)
    # Anticorrelated chains can give an estimate that is negative, or above the number of draws.
    most = chains.shape[0] * chains.shape[1]
    return float(np.min(np.where(values < 0, most, np.minimum(np.nan_to_num(values), most))))
