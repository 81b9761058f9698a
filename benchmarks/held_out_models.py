"""Hierarchical models that no setting was tuned on, with data. `benchmarks.large` runs them."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit


def nested_counts(clinic, exposure, visits, regions, clinics):
    """Overdispersed counts, in clinics within regions. Centred at both levels."""
    mean = numpyro.sample("mean", dist.Normal(0, 2))
    spread = numpyro.sample("spread", dist.HalfNormal(1).expand([2]))
    shape = numpyro.sample("shape", dist.Gamma(2, 0.1))
    region = numpyro.sample("region", dist.Normal(mean, spread[0]).expand([regions]))
    level = numpyro.sample("level", dist.Normal(jnp.repeat(region, clinics // regions), spread[1]))
    rate = exposure * jnp.exp(level[clinic])
    numpyro.sample("y", dist.NegativeBinomial2(rate, shape), obs=visits)


def crossed_ratings(rater, film, stars, raters, films):
    """Ordered answers, with crossed effects that trade off against the cut points."""
    ordered = dist.TransformedDistribution(
        dist.Normal(0, 2).expand([4]), dist.transforms.OrderedTransform()
    )
    cuts = numpyro.sample("cuts", ordered)
    spread = numpyro.sample("spread", dist.Exponential(1).expand([2]))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([raters]))
    merit = numpyro.sample("merit", dist.Normal(0, spread[1]).expand([films]))
    numpyro.sample("y", dist.OrderedLogistic(spread[0] * z[rater] + merit[film], cuts), obs=stars)


def daily_walk(day, x, y, days):
    """A level that wanders from day to day, under heavy-tailed noise."""
    pace = numpyro.sample("pace", dist.HalfNormal(0.5))
    level = numpyro.sample("level", dist.GaussianRandomWalk(pace, days))
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    numpyro.sample("y", dist.StudentT(4, level[day] + slope * x, noise), obs=y)


def rates(unit, trials, hits, units):
    """One row for each unit, so that a shard knows nothing of most of them."""
    mean = numpyro.sample("mean", dist.Beta(1, 1))
    size = numpyro.sample("size", dist.Pareto(1, 1.5))
    rate = numpyro.sample("rate", dist.Beta(mean * size, (1 - mean) * size).expand([units]))
    numpyro.sample("y", dist.Binomial(trials, rate[unit]), obs=hits)


def nested_counts_data(rng, regions=20, clinics=600, rows=12_000):
    level = rng.normal(np.repeat(rng.normal(1, 0.5, regions), clinics // regions), 0.4)
    clinic, exposure = rng.integers(clinics, size=rows), rng.uniform(0.5, 2, rows)
    visits = rng.poisson(exposure * np.exp(level[clinic]) * rng.gamma(5, 1 / 5, rows))
    columns = {"clinic": clinic, "exposure": exposure, "visits": visits}
    return columns, {"regions": regions, "clinics": clinics}


def crossed_ratings_data(rng, raters=800, films=150, rows=20_000):
    rater, film = rng.integers(raters, size=rows), rng.integers(films, size=rows)
    liking = rng.normal(0, 0.7, raters)[rater] + rng.normal(0, 1, films)[film]
    stars = np.sum(rng.random((rows, 1)) < expit(liking[:, None] - [-2, -0.7, 0.5, 2]), axis=1)
    return {"rater": rater, "film": film, "stars": stars}, {"raters": raters, "films": films}


def daily_walk_data(rng, days=365, rows=7000):
    day, x = rng.integers(days, size=rows), rng.normal(size=rows)
    y = np.cumsum(rng.normal(0, 0.15, days))[day] + 0.5 * x + rng.standard_t(4, rows)
    return {"day": day, "x": x, "y": y}, {"days": days}


def rates_data(rng, units=1500):
    trials = rng.integers(5, 200, units)
    hits = rng.binomial(trials, rng.beta(3, 17, units))
    return {"unit": np.arange(units), "trials": trials, "hits": hits}, {"units": units}
