"""Log-densities with known answers, for the flow sampler's tests and benchmarks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

SHARES = np.array([0.6, 0.3, 0.1])
WIDTHS = np.array([1.0, 0.7, 1.3])
CENTRES = np.array([[4.0] * 10, [-4.0] * 10, [4.0, -4.0] * 5])


def mixture(x):
    """Three Gaussians in 10 dimensions, 18 to 25 apart. It is normalised."""
    return logsumexp(np.log(SHARES) + norm.logpdf(x, CENTRES, WIDTHS[:, None]).sum(axis=1))


def mixture_shares(draws):
    nearest = np.argmin(((draws.reshape(-1, 1, 10) - CENTRES) ** 2).sum(axis=2), axis=1)
    return np.bincount(nearest, minlength=3) / len(nearest)


def funnel(x):
    """Neal's: v ~ N(0, 3²), and the rest N(0, e^v). It is normalised."""
    return norm.logpdf(x[0], 0, 3) + norm.logpdf(x[1:], 0, jnp.exp(x[0] / 2)).sum()


def dual_moon(x):
    """The five-dimensional example of flowMC's manual: a thin shell with four lobes."""
    shell = -0.5 * ((jnp.linalg.norm(x) - 2) / 0.1) ** 2
    sides = jnp.array([-3.0, 3.0])
    first, second = -0.5 * ((x[0] + sides) / 0.8) ** 2, -0.5 * ((x[1] + sides) / 0.6) ** 2
    return shell + logsumexp(first) + logsumexp(second)


def dual_moon_draws(rng, size):
    """By resampling many more draws from the shell alone."""
    radius = rng.normal(2, 0.1, 40 * size)
    points = rng.normal(size=(len(radius), 5))
    points *= (radius / np.linalg.norm(points, axis=1))[:, None]
    log_weights = np.array(jax.vmap(dual_moon)(points), float) + 50 * (radius - 2) ** 2
    weights = np.exp(log_weights) * radius**4
    return points[rng.choice(len(points), size, p=weights / weights.sum())]
