"""NumPyro models with many parameters or many rows, as their users would write them, with data."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit


def radon(county, floor, log_radon, counties):
    mean = numpyro.sample("mean", dist.Normal(0, 10))
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    slope = numpyro.sample("slope", dist.Normal(0, 10))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("counties", counties):
        level = numpyro.sample("level", dist.Normal(mean, spread))
    numpyro.sample("y", dist.Normal(level[county] + slope * floor, noise), obs=log_radon)


def radon_slopes(county, floor, log_radon, counties):
    mean = numpyro.sample("mean", dist.Normal(0, 10).expand([2]))
    spread = numpyro.sample("spread", dist.HalfNormal(1).expand([2]))
    root = numpyro.sample("root", dist.LKJCholesky(2, 2.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([counties, 2]))
    effect = mean + spread * (z @ root.T)
    centre = effect[county, 0] + effect[county, 1] * floor
    numpyro.sample("y", dist.Normal(centre, noise), obs=log_radon)


def horseshoe(X, y):
    """The regularised one of Piironen & Vehtari 2017, with a slab of scale 2."""
    count = X.shape[1]
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    overall = numpyro.sample("overall", dist.HalfCauchy(0.1))
    local = numpyro.sample("local", dist.HalfCauchy(1).expand([count]))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([count]))
    scale = overall * local
    beta = numpyro.deterministic("beta", z * scale / jnp.sqrt(1 + (scale / 2) ** 2))
    numpyro.sample("y", dist.Normal(X @ beta, noise), obs=y)


def item_response(person, item, correct, people, items):
    """The two-parameter logistic model."""
    ability = numpyro.sample("ability", dist.Normal(0, 1).expand([people]))
    difficulty = numpyro.sample("difficulty", dist.Normal(0, 2).expand([items]))
    slope = numpyro.sample("slope", dist.LogNormal(0, 0.5).expand([items]))
    logits = slope[item] * (ability[person] - difficulty[item])
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=correct)


def logistic(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([X.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def group_effects(group, y, groups):
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfNormal(2))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    with numpyro.plate("groups", groups):
        effect = numpyro.sample("effect", dist.Normal(mean, spread))
    numpyro.sample("y", dist.Normal(effect[group], noise), obs=y)


def radon_data(folder):
    county, floor, log_radon = np.loadtxt(
        folder / "posteriordb/radon_all.csv", delimiter=",", skiprows=1, unpack=True
    )
    columns = {"county": county.astype(int) - 1, "floor": floor, "log_radon": log_radon}
    return columns, {"counties": int(county.max())}


def horseshoe_data(rng, rows=500):
    X = rng.normal(size=(rows, 10))
    return {"X": X, "y": rng.normal(X[:, :3] @ [1.0, -0.5, 0.2], 1)}, {}


def item_response_data(rng, people=10_000, items=50):
    person, item = np.divmod(np.arange(people * items), items)
    ability, difficulty = rng.normal(size=people), rng.normal(size=items)
    chance = expit(rng.lognormal(0, 0.3, items)[item] * (ability[person] - difficulty[item]))
    correct = (rng.random(len(item)) < chance).astype(int)
    return {"person": person, "item": item, "correct": correct}, {"people": people, "items": items}


def logistic_data(rng, rows):
    X = rng.normal(size=(rows, 10))
    return {"X": X, "y": (rng.random(rows) < expit(X @ np.linspace(-1, 1, 10))).astype(int)}, {}


def group_effects_data(rng, groups, each=4):
    group = np.arange(groups * each) % groups
    return {"group": group, "y": rng.normal(rng.normal(1, 1, groups)[group], 1)}, {"groups": groups}
