"""Each parameter's prior density at the posterior's draws, given the parameters before it."""

from typing import Any

import jax
import numpy as np
from scipy.special import exprel, ndtr

from shardwise.io.config import Prior
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.program import compiled
from shardwise.types import Arrays

_MOST_LISTED = 6


def log_densities(prior: JointPrior, points: np.ndarray, columns: Arrays) -> Arrays:
    """`columns` are the parameters at the `points`. Constraints would only add a constant."""
    scalars, sites = prior.scalars, prior.sites
    values = columns | scalars.fixed
    found = {
        name: log_density(scalars.each[name], scalars.terms(name, values), columns[name])
        for name in scalars.free
    }
    if not sites:
        return found
    from shardwise.models import log_prior  # NumPyro is slow to import

    def trace(x: Any) -> Any:
        return sites.given(prior.from_normal(x) | scalars.fixed).trace

    return found | log_prior.of_sites(trace, [*sites.shapes, *sites.factors], points)


@np.errstate(all="ignore")
def log_density(prior: Prior, terms: list[Any], x: np.ndarray) -> np.ndarray:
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


def descriptions(prior: JointPrior, points: np.ndarray) -> dict[str, str]:
    """Of NumPyro's sites, as their code has them. It tells what varies by some `points`."""
    if not prior.sites:
        return {}
    sites, kinds = prior.sites, dict[str, tuple[str, list[str]]]()

    def arguments(x: Any) -> Any:
        point, found = prior.from_normal(x), {}
        trace = sites.given(point | prior.scalars.fixed).trace
        for name in sites.shapes:
            kind, own = _arguments(trace[name]["fn"])
            kinds[name], found[name] = (kind, list(own)), list(own.values())
        return point, found

    values, found = jax.device_get(compiled.at_each(arguments, briefly=True)(points[:16]))

    def shown(one: np.ndarray) -> str:
        rows = one.reshape(len(one), -1)
        if np.all(rows == rows[0, 0]):
            return f"{rows[0, 0]:g}"
        if np.all(rows == rows[0]):
            listed = ", ".join(f"{value:g}" for value in rows[0])
            return f"[{listed}]" if rows.shape[1] <= _MOST_LISTED else "an array"
        scalars = (name for name, own in values.items() if own.ndim == 1)
        return next((n for n in scalars if np.all(rows == values[n][:, None])), "conditional")

    def listed(keys: list[str], own: list[np.ndarray]) -> str:
        return ", ".join(f"{key}={shown(one)}" for key, one in zip(keys, own, strict=True))

    return {name: f"{kind}({listed(keys, found[name])})" for name, (kind, keys) in kinds.items()}


def _arguments(own: Any) -> tuple[str, dict[str, Any]]:
    kind = type(own).__name__
    given = {key: vars(own)[key] for key in own.arg_constraints if key in vars(own)}
    if kind in ("Independent", "ExpandedDistribution", "MaskedDistribution"):
        return _arguments(own.base_dist)
    if kind.endswith(("TruncatedDistribution", "TransformedDistribution", "FoldedDistribution")):
        inner, base = _arguments(own.base_dist)
        change = next(word for word in ("Truncated", "Transformed", "Folded") if word in kind)
        return change + inner, base | given
    first = ("loc", "low", "concentration1", "df")  # as their constructors take them
    return kind, dict(sorted(given.items(), key=lambda one: one[0] not in first))
