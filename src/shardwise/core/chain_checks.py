"""Diagnostics of MCMC chains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwise.core import weights
from shardwise.core.verdict import MAX_PARETO_K

MAX_R_HAT = 1.05
MAX_DIVERGENT = 0.01


@dataclass(frozen=True)
class Chains:
    """Each has shape (chain, draw, ...), without the warm-up."""

    draws: np.ndarray
    diverging: np.ndarray
    log_density: np.ndarray
    log_weights: np.ndarray | None = None
    """Of the flow sampler's independent proposals, as importance draws. One dimension."""

    def thinned(self, step: int) -> "Chains":
        kept = (part[:, ::step] for part in (self.draws, self.diverging, self.log_density))
        return Chains(next(kept), next(kept), next(kept), self.log_weights)


def diagnose(chains: Chains) -> dict[str, Any]:
    """R-hat and ESS are the worst over the parameters and the log-density, taken as ranks."""
    values = np.concatenate([chains.draws, chains.log_density[..., None]], axis=2)
    values = values if np.ptp(chains.log_density) > 1e-9 else chains.draws
    flat = values.reshape(-1, values.shape[2])
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in flat.T], float).T
    ranks = ranks.reshape(values.shape)
    log_weights = np.zeros(0) if chains.log_weights is None else chains.log_weights
    shape = weights.pareto_k(log_weights)
    estimate = weights.log_mean(log_weights) if shape < MAX_PARETO_K else (None, None)
    return {
        "r_hat": worst_r_hat(ranks),
        "ess": least_ess(ranks),
        "divergent_fraction": float(chains.diverging.mean()),
        "pareto_k": shape,
        "log_evidence": estimate[0],
        "log_evidence_error": estimate[1],
    }


def doubts(figures: dict[str, Any], least: float, longer: str) -> list[str]:
    """`least` is the ESS wanted, and `longer` names the settings that lengthen the chains."""
    found = []
    if not figures["r_hat"] < MAX_R_HAT:
        found.append(
            f"The chains disagree: R-hat is {figures['r_hat']:.2f}, not below {MAX_R_HAT}. "
            f"Raise {longer}."
        )
    if figures["ess"] < least:
        found.append(
            f"The effective sample size is {figures['ess']:,.0f}, below {least:,}. Raise {longer}."
        )
    # Proposals with well-behaved weights reach whatever the local steps cannot.
    if figures["divergent_fraction"] > MAX_DIVERGENT and figures["log_evidence"] is None:
        found.append(
            f"{figures['divergent_fraction']:.0%} of the steps diverged, so a narrow region may be "
            "missing. Reparameterise the model, for example in the non-centred form."
        )
    return found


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
