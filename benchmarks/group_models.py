"""Models with group effects, and their data: simulated, or the real ones of `groups`."""

import os
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import yaml
from numpyro import handlers
from scipy.special import expit


def binary(group, x, y, groups):
    beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([2]))
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    with numpyro.plate("groups", groups):
        effect = numpyro.sample("effect", dist.Normal(0, tau))
    numpyro.sample("y", dist.Bernoulli(logits=beta[0] + beta[1] * x + effect[group]), obs=y)


def counts(x, y):
    beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([2]))
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    with numpyro.plate("rows", len(x)):
        effect = numpyro.sample("effect", dist.Normal(0, tau))
        numpyro.sample("y", dist.Poisson(jnp.exp(beta[0] + beta[1] * x + effect)), obs=y)


def binary_data(rng, groups, each=8, tau=1.0):
    group, x = np.arange(groups * each) % groups, rng.normal(size=groups * each).round(4)
    chance = expit(-0.5 + 0.8 * x + rng.normal(0, tau, groups)[group])
    return {"group": group, "x": x, "y": (rng.random(len(x)) < chance) * 1}, {"groups": groups}


def counts_data(rng, rows):
    x = rng.normal(size=rows).round(4)
    return {"x": x, "y": rng.poisson(np.exp(0.5 + 0.4 * x + rng.normal(0, 0.6, rows)))}, {}


def real_folder():
    return Path(os.environ["SHARDWISE_DATA"], "groups")


def real(name):
    """The model, its columns and its constants."""
    folder = real_folder()
    table, constants = pd.read_csv(folder / f"{name}.csv.gz"), {}
    for key, source in yaml.safe_load((folder / f"{name}.yaml").read_text())["arguments"].items():
        [(kind, column)] = source.items()
        if kind == "codes":
            table[key] = pd.factorize(table[column], sort=True)[0]
        else:
            constants[key] = table[column].nunique()
    model = runpy.run_path(str(folder / "models.py"))[name]
    wanted = model.__code__.co_varnames[: model.__code__.co_argcount]
    return model, {key: table[key].to_numpy() for key in wanted if key in table}, constants


def reference(name):
    """Means and standard deviations, by our names."""
    table = pd.read_csv(real_folder() / f"{name}_reference.csv")
    names = table.parameter.str.replace(r"\d+(?=])", lambda at: str(int(at[0]) - 1), regex=True)
    return dict(zip(names, zip(table["mean"], table["sd"], strict=True), strict=True))


def more_infusions(rng, subjects):
    """Each subject has the schedule of a real one, and values drawn at the reference's means."""
    model, columns, constants = real("infusions")
    rows = [np.flatnonzero(columns["subject"] == one) for one in range(constants["subjects"])]
    rows = [rows[one] for one in rng.integers(len(rows), size=subjects)]
    columns = {name: one[np.concatenate(rows)] for name, one in columns.items()}
    columns["subject"] = np.repeat(np.arange(subjects), list(map(len, rows)))
    means = np.array([mean for mean, _ in reference("infusions").values()])
    truth = {"mu": means[:4], "omega": means[4:8], "sigma": means[8]}
    drawn = handlers.seed(handlers.substitute(model, truth), int(rng.integers(2**31)))
    given = columns | {"subjects": subjects, "concentration": None}
    columns["concentration"] = np.array(
        handlers.trace(drawn).get_trace(**given)["concentration"]["value"], float
    )
    return model, columns, {"subjects": subjects}
