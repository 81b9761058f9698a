"""Flexible shapes whose smoothness is learned. They sample their own parameters with NumPyro."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from shardwise.populations.splines import cell_of


def smooth_coefficients(name: str, count: int, change: float = 2.0) -> Array:
    """For `b_spline`: a random walk, which penalises their differences (Edelman et al. 2023).

    `NAME_scale` is how far it typically moves from end to end. Its prior is log-normal about
    `change`, with a width of 0.5. `NAME_steps` are standard normal.
    """
    import numpyro  # slow to import
    import numpyro.distributions as dist

    scale = numpyro.sample(f"{name}_scale", dist.LogNormal(math.log(change), 0.5))
    steps = numpyro.sample(f"{name}_steps", dist.Normal(0, 1).expand([count - 1]))
    return jnp.append(0, jnp.cumsum(steps * (scale / math.sqrt(count - 1))))


def icar(name: str, bins: Sequence[int], scale: Any) -> Array:
    """A field on a grid, with an intrinsic conditional autoregressive prior (Heinzel et al. 2025).

    p(f) ∝ exp[−Σ (fᵢ − fⱼ)² / 2σ²],   over all pairs of neighbours, with Σ f = 0

    Cosines make that precision diagonal, so the parameters `NAME_modes` are standard normal. The
    results hold the field as `NAME`.
    """
    import numpyro  # slow to import
    import numpyro.distributions as dist

    modes = numpyro.sample(f"{name}_modes", dist.Normal(0, 1).expand([math.prod(bins) - 1]))
    angles = [np.pi * np.arange(count) / count for count in bins]
    precisions = sum(np.ix_(*(2 - 2 * np.cos(one) for one in angles)), np.zeros(bins)).ravel()[1:]
    field = jnp.append(0, modes * precisions**-0.5).reshape(*bins)
    for one in angles:
        cosines = np.cos(np.outer(one, np.arange(len(one)) + 0.5))
        field = jnp.tensordot(field, cosines / np.linalg.norm(cosines, axis=1)[:, None], (0, 0))
    return jnp.asarray(numpyro.deterministic(name, scale * field))


def binned(field: Any, *axes: tuple[Any, float, float]) -> Array:
    """The value of `field` in each sample's bin, or −inf outside it.

    Each of its axes is given as the samples' values, and the two ends of its even bins.
    """
    index: Any = 0
    inside: Any = True
    for count, (x, low, high) in zip(jnp.shape(field), axes, strict=True):
        index = index * count + cell_of(x, count, low, high)[0]
        inside &= (x >= low) & (x <= high)
    return jnp.where(inside, jnp.ravel(field)[index], -jnp.inf)
