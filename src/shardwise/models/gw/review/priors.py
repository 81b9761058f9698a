"""Each parameter's prior density at the posterior's draws, given the parameters before it."""

from typing import Any

import numpy as np
from scipy.special import exprel, ndtr

from shardwise.io.config import Prior
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.types import Arrays


def log_densities(prior: JointPrior, points: np.ndarray, columns: Arrays) -> Arrays:
    """`columns` are the parameters at the `points`. Constraints would only add a constant."""
    scalars, sites = prior.scalars, prior.sites
    values = columns | scalars.fixed
    found = {
        name: _log_density(scalars.each[name], scalars.terms(name, values), columns[name])
        for name in scalars.free
    }
    if not sites:
        return found
    from shardwise.models import log_prior  # NumPyro is slow to import

    def trace(x: Any) -> Any:
        return sites.given(prior.from_normal(x) | scalars.fixed).trace

    return found | log_prior.of_sites(trace, [*sites.shapes, *sites.factors], points)


@np.errstate(all="ignore")
def _log_density(prior: Prior, terms: list[Any], x: np.ndarray) -> np.ndarray:
    low, high = prior.ends(terms)
    if prior.uniform:
        return np.zeros_like(x) - np.log(high - low)
    if prior.normal or prior.truncated_normal:
        mean, width = terms[:2]
        sign = np.where(low + high > 2 * mean, -1, 1)  # the lower tail keeps its precision
        mass = np.abs(ndtr(sign * (high - mean) / width) - ndtr(sign * (low - mean) / width))
        return -(((x - mean) / width) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * width * mass)
    power, span = 0 if prior.log_uniform else terms[0] + 1, np.log(np.divide(high, low))
    mass = np.where(low > 0, span * exprel(-power * span), np.divide(1, power))
    return power * np.log(x / high) - np.log(x * mass)
