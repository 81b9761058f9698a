"""Models that are no sum over rows run as they are written, on the whole table."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.experimental.ode import odeint
from numpyro import factor, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import shardwise
from shardwise.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(3, 2, 90)
DATA = {"x": X, "y": RNG.normal(0.2 * X)}
GRID = np.linspace(-3, 3, 1201)


def fit(model, data, **settings):
    return shardwise.fit(model, data, progress=False, products=False, **settings)


def assert_on_grid(result, heights):
    """Of the one parameter `b`."""
    assert result.trusted, result.reasons
    weights, found = special.softmax(heights), result.summary["parameters"]["b"]
    sd = np.sqrt(weights @ GRID**2 - (weights @ GRID) ** 2)
    assert abs(found["mean"] - weights @ GRID) < 0.1 * sd
    assert abs(found["sd"] / sd - 1) < 0.08
    evidence = special.logsumexp(heights) + np.log(GRID[1] - GRID[0])
    assert abs(result.summary["log_evidence"] - evidence) < 0.04


def test_a_mean_a_deviation_and_a_count_are_those_of_the_whole_table():
    def model(x, y):
        b = sample("b", dist.Normal(0, y.std() / jnp.sqrt(len(x))))
        sample("y", dist.Normal(y.mean() + b * (x - x.mean()) / x.std(), 1), obs=y)

    result, y = fit(model, DATA), DATA["y"]
    heights = stats.norm.logpdf(y, y.mean() + GRID[:, None] * stats.zscore(X)).sum(axis=1)
    assert_on_grid(result, heights + stats.norm.logpdf(GRID, 0, y.std() / 90**0.5))
    assert result.summary["shards"] == 4
    assert result.summary["loo"]["observations"] == 90
    with pytest.raises(InputError, match="ties the rows"):
        result.predict({"x": [1.0, 2.0, 4.0], "y": [0.0, 0.0, 1.0]})


def test_a_cox_model_runs_in_one_shard_and_says_why():
    def model(x, y):
        eta = sample("b", dist.Normal(0, 1)) * x[jnp.argsort(-y)]
        factor("partial", jnp.sum(eta - jax.lax.cumlogsumexp(eta)))

    result = fit(model, DATA)
    at_risk = DATA["y"] >= DATA["y"][:, None]
    heights = np.sum(GRID[:, None] * X - np.log(np.exp(GRID[:, None] * X) @ at_risk.T), axis=1)
    assert_on_grid(result, heights + stats.norm.logpdf(GRID))
    assert result.summary["shards"] == 1
    assert any("one shard" in note and "'partial'" in note for note in result.summary["notes"])
    with pytest.raises(InputError, match="`shards: auto` or 1"):
        shardwise.check(model, DATA, shards=3)
    with pytest.raises(InputError, match="ties the rows"):
        result.predict({"x": [1.0], "y": [0.0]})


def test_a_gaussian_process():
    def model(x, y):
        kernel = jnp.exp(sample("b", dist.Normal(0, 0.5)) - (x - x[:, None]) ** 2 / 8)
        sample("y", dist.MultivariateNormal(0, kernel + jnp.eye(len(x))), obs=y)

    x, y = X[:30], DATA["y"][:30]
    values, vectors = np.linalg.eigh(np.exp(-((x - x[:, None]) ** 2) / 8))
    heights = stats.norm.logpdf(y @ vectors, 0, np.sqrt(np.exp(GRID[:, None]) * values + 1))
    assert_on_grid(fit(model, {"x": x, "y": y}), heights.sum(1) + stats.norm.logpdf(GRID, 0, 0.5))


def decay(step, y):
    rate = sample("rate", dist.Uniform(0, 2))
    level = odeint(lambda x, _, k: -k * x, jnp.ones(()), jnp.arange(5.0), rate)
    sample("y", dist.Normal(level[step], 0.2), obs=y)


def test_a_solver_is_not_repeated_in_several_shards():
    step, rate = np.arange(40) % 5, np.linspace(0, 2, 2001)
    y = np.random.default_rng(0).normal(np.exp(-0.5 * step), 0.2)
    result = shardwise.fit(decay, {"step": step, "y": y}, progress=False, products=False, loo=False)
    heights = stats.norm.logpdf(y, np.exp(-rate[:, None] * step), 0.2).sum(axis=1)
    shares, found = special.softmax(heights), result.summary["parameters"]["rate"]
    sd = np.sqrt(shares @ rate**2 - (shares @ rate) ** 2)
    assert result.trusted, result.reasons
    np.testing.assert_allclose([found["mean"], found["sd"]], [shares @ rate, sd], atol=0.1 * sd)
    assert result.summary["shards"] == 1


def test_states_are_enumerated_inside_scan():
    def model(Y):
        b = sample("b", dist.Normal(1, 0.5))

        def step(before, y):
            with plate("subjects", len(Y)):
                state = sample("state", dist.Bernoulli(0.2 + 0.6 * before))
                sample("y", dist.Normal(b * state, 1), obs=y)
            return state, None

        scan(step, jnp.zeros(len(Y), int), Y.T)

    Y, moves = DATA["y"].reshape(30, 3), np.array([[0.8, 0.2], [0.2, 0.8]])
    forward = np.array([1.0, 0])
    for y in Y.T:
        forward = forward @ moves * stats.norm.pdf(y[:, None], GRID[:, None, None] * [0, 1])
    heights = np.log(forward.sum(axis=2)).sum(axis=1) + stats.norm.logpdf(GRID, 1, 0.5)
    assert_on_grid(fit(model, {"Y": Y}, shards=2, loo=False), heights)
