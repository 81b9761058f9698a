"""Targets that need a mechanism of refinement: the flow, the regions, or the switch to chains.

Each gives a model, its data, and a function from a result to its error, if the answer is known.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from scipy.special import expit

from benchmarks import large_models, models


def decays(rng, rows=600):
    """Two exponentials and a floor, whose sizes and rates trade off along curves."""

    def model(t, y):
        size = numpyro.sample("size", dist.LogNormal(0, 1).expand([2]))
        slow = numpyro.sample("slow", dist.LogNormal(-1, 1))
        faster = numpyro.sample("faster", dist.LogNormal(0, 1))
        floor = numpyro.sample("floor", dist.Normal(0, 1))
        mean = size[0] * jnp.exp(-slow * t) + size[1] * jnp.exp(-(slow + faster) * t) + floor
        numpyro.sample("y", dist.Normal(mean, 0.1), obs=y)

    t = rng.uniform(0, 3, rows)
    return model, {"t": t, "y": rng.normal(np.exp(-0.5 * t) + np.exp(-2 * t), 0.1)}, None


def saturation(rng, rows=600):
    """A dose-response curve whose plateau the doses hardly reach."""

    def model(dose, y):
        base = numpyro.sample("base", dist.Normal(0, 2))
        top = numpyro.sample("top", dist.HalfNormal(5))
        half = numpyro.sample("half", dist.HalfNormal(5))
        steepness = numpyro.sample("steepness", dist.LogNormal(0, 0.5))
        mean = base + top / (1 + (half / dose) ** steepness)
        numpyro.sample("y", dist.Normal(mean, 0.2), obs=y)

    dose = rng.uniform(0.05, 1.5, rows)
    return model, {"dose": dose, "y": rng.normal(3 / (1 + (2 / dose) ** 1.3), 0.2)}, None


def bananas(rng, rows=600, pairs=4):
    """In each pair, the data fix only b − a²."""

    def model(X, y):
        a = numpyro.sample("a", dist.Normal(0, 1).expand([pairs]))
        b = numpyro.sample("b", dist.Normal(0, 2).expand([pairs]))
        numpyro.sample("y", dist.Normal(X @ (b - a**2), 6), obs=y)

    X = rng.normal(size=(rows, pairs))
    return model, {"X": X, "y": rng.normal(X @ np.full(pairs, -0.5), 6)}, None


def two_signs(rng, rows=600, others=12):
    """The slope is a² times 1 or 16, by the sign of a: a wide mode and a narrow one."""

    def slope(a):
        return a**2 * jnp.where(a > 0, 1, 16)

    def model(x, Z, y):
        a = numpyro.sample("a", dist.Normal(0, 1))
        rest = numpyro.sample("rest", dist.Normal(0, 1).expand([others]))
        numpyro.sample("y", dist.Normal(slope(a) * x + Z @ rest, 1), obs=y)

    x, Z = rng.normal(size=rows), rng.normal(size=(rows, others))
    y = rng.normal(2 * x + Z @ rng.normal(size=others))
    precision, grid = np.linalg.inv(np.eye(rows) + Z @ Z.T), np.linspace(-2, 2, 40_001)
    slopes = grid**2 * np.where(grid > 0, 1, 16)
    heights = slopes * (x @ precision @ y) - slopes**2 * (x @ precision @ x) / 2
    mass = np.exp(heights - heights.max()) * stats.norm.pdf(grid)
    share = mass[grid > 0].sum() / mass.sum()
    return model, {"x": x, "Z": Z, "y": y}, lambda r: np.mean(r.get_samples()["a"] > 0) - share


def frequency(rng, rows=600):
    """Samples at nearly whole times cannot tell a frequency from its aliases."""

    def model(t, y):
        f = numpyro.sample("f", dist.Uniform(0, 2))
        size = numpyro.sample("size", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(size * jnp.cos(2 * np.pi * f * t), 1), obs=y)

    t = rng.integers(0, 3, rows) + rng.normal(0, 0.005, rows)
    y, grid = rng.normal(np.cos(2 * np.pi * 0.3 * t)), np.linspace(0, 2, 20_001)
    waves = np.cos(2 * np.pi * np.outer(grid, t))
    precision = 1 + np.sum(waves**2, axis=1)
    heights = (waves @ y) ** 2 / precision / 2 - np.log(precision) / 2
    edges = np.linspace(0, 2, 5)
    shares = np.histogram(grid, edges, weights=np.exp(heights - heights.max()))[0]

    def error(result):
        found = np.histogram(result.get_samples()["f"], edges)[0]
        return np.abs(found / found.sum() - shares / shares.sum()).max()

    return model, {"t": t, "y": y}, error


def groups(rng, count=50, rows=2000, model=models.hierarchical):
    group, x = rng.integers(count, size=rows), rng.normal(size=rows)
    y = rng.normal(rng.normal(1, 0.5, count)[group] + 2 * x, 1)
    return model, {"group": group, "x": x, "y": y, "groups": count}, None


def sparse_groups(rng, count=120, rows=720):
    """Six binary rows each, so that the effects follow their scale."""

    def model(group, y):
        mean = numpyro.sample("mean", dist.Normal(0, 2))
        scale = numpyro.sample("scale", dist.HalfNormal(1))
        z = numpyro.sample("z", dist.Normal(0, 1).expand([count]))
        numpyro.sample("y", dist.Bernoulli(logits=mean + scale * z[group]), obs=y)

    group = np.arange(rows) % count
    y = rng.random(rows) < expit(rng.normal(0, 1.2, count)[group])
    return model, {"group": group, "y": y.astype(int)}, None


def horseshoe(rng):
    return large_models.horseshoe, large_models.horseshoe_data(rng)[0], None


FOR_THE_FLOW = {one.__name__: one for one in (decays, saturation, bananas)}
FOR_REGIONS = {one.__name__: one for one in (two_signs, frequency)}
FOR_CHAINS = {one.__name__: one for one in (groups, sparse_groups, horseshoe)}
