"""Diagnostics of MCMC chains."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin


def worst_r_hat(chains: np.ndarray) -> float:
    """Over the parameters of draws of shape (chain, draw, d). Infinite for a stuck chain."""
    with np.errstate(all="ignore"):
        values = split_gelman_rubin(chains)
    return float(np.max(np.where(np.isfinite(values), values, np.inf)))


def least_ess(chains: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        values = effective_sample_size(chains)
    # Anticorrelated chains can give an estimate that is negative, or above the number of draws.
    most = chains.shape[0] * chains.shape[1]
    return float(np.min(np.where(values < 0, most, np.minimum(np.nan_to_num(values), most))))
