"""Cumulative integrals, in NumPy or in JAX."""

from typing import Any


def cumulative(rates: Any, width: float) -> Any:
    """Simpson's rule over log z, from z = 0 up to every other point. Those are `width` apart."""
    xp = rates.__array_namespace__()
    gains = (rates[:-2:2] + 4 * rates[1::2] + rates[2::2]) * width / 6
    return xp.cumsum(xp.append(rates[0], gains))
