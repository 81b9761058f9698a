"""The parts of the gradient sampler, against closed forms, `jax.vmap` and ArviZ."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shardwise import runtime
from shardwise.inference.chains import ChainRefiner
from shardwise.inference.combiners import merge_by_axis
from shardwise.inference.combiners.prior import PriorSummary
from shardwise.inference.diagnostics import Chains, diagnose
from shardwise.inference.hmc import sampler
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import Settings
from shardwise.inference.hmc.target import Target
from shardwise.inference.state import ChainRound
from shardwise.inference.verdict import Criteria
from shardwise.program.batching import points_last
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.progress import Progress

INDEX = np.array([3, 0, 5, 5, -1, 2])
OPERATIONS = [
    lambda a, b: a[INDEX] * b,
    lambda a, b: jnp.take(a, INDEX + 1, mode="fill", fill_value=0.5) - b[0],
    lambda a, b: a.reshape(3, 2)[INDEX % 3, 1] + b.reshape(2, 3)[:, INDEX % 3].sum(axis=0),
    lambda a, b: a[jnp.argsort(b)],
    lambda a, b: jnp.where(INDEX > 2, a, 1.0) / (2 + jnp.tanh(b)),
    lambda a, b: jax.nn.softplus(a) + jax.nn.log_softmax(b),
    lambda a, b: np.eye(6)[::-1] @ a + jnp.outer(a, b).mean(axis=0),
    lambda a, b: jnp.clip(a, -0.5, jnp.abs(b)).at[INDEX].add(b),
    lambda a, b: jax.lax.scan(lambda c, x: (c * 0.5 + x, c), b[0], a)[1],
    lambda a, b: jnp.arange(6.0),
]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(OPERATIONS), min_size=1, max_size=4))
def test_points_last_gives_the_values_and_gradients_of_vmap(operations):
    def function(x):
        a, b = x["a"], x["b"]
        for operation in operations:
            a, b = operation(a, b), a
        return jnp.sum(a * jnp.cos(b))

    @jax.jit
    def both_ways(x):
        ways = (lambda x: points_last(function, x)), jax.vmap(function, -1)
        return [(way(x), jax.grad(lambda x, way=way: way(x).sum())(x)) for way in ways]

    points = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 6, 6)), strict=True))
    with runtime.double_precision():
        ours, theirs = map(jax.tree.leaves, both_ways(points))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


def test_the_metric_is_exact_for_a_gaussian_from_runs_too_short_to_cross_it():
    rng = np.random.default_rng(0)
    root = np.eye(4) + 0.5 * rng.normal(size=(4, 4))
    x = 0.01 * rng.normal(size=(100, 4))
    found = Metric.diagonal(np.ones(4)).refitted(x, -x @ np.linalg.inv(root @ root.T))
    own = found.colour(np.eye(4))
    np.testing.assert_allclose(own.T @ own, root @ root.T, atol=1e-9)


def test_the_metric_finds_a_wide_and_a_narrow_direction_among_thousands():
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(3000, 2)))[0]
    true = Metric(np.exp(rng.uniform(-1, 1, 3000)), directions, np.array([20, 0.1]))
    white = rng.normal(size=(400, 3000))
    gradients = -Metric(1 / true.scale, directions, 1 / true.stretch).colour(white)
    found = Metric.diagonal(np.ones(3000)).refitted(true.colour(white), gradients)
    assert len(found.stretch) <= 32
    widths = np.linalg.norm(found.whiten(true.colour(directions.T)), axis=1)
    assert 1 / 3 < widths.min() < widths.max() < 3


def gaussian(mean, sd, dtype=float):
    def gradients(x):
        return -(x.astype(dtype) - np.array(mean, dtype)) / sd**2

    return lambda x: {"log_density": -np.sum((x - mean) ** 2, axis=1) / 2 / sd**2}, gradients


def sampled(target, start, **options):
    given = target, Settings(1, 150, 32, **options), sampler.start(target, start)
    return sampler.run(*given, 200, Checkpoint(None), Progress(None))


@pytest.mark.parametrize(
    "soaring",
    [lambda x: 1e4 * jnp.exp(-((x - 6) ** 2) / 0.1), lambda x: 53 * jnp.clip(x - 1, 0, 3) ** 2],
    ids=["where some start", "within reach of all"],
)
def test_no_chain_is_lost_where_a_likelihood_soars_beyond_its_cut(soaring):
    def with_wall(stiffness):
        def height(x):
            return soaring(x[0]) - x @ x / 2 - stiffness * jnp.maximum(x[0] - 1, 0) ** 2

        heights, slopes = (jax.jit(jax.vmap(one)) for one in (height, jax.grad(height)))
        return Target(
            lambda x: {"log_density": np.array(heights(x)), "excess": x[:, 0] - 1},
            lambda x: np.array(slopes(x)),
            with_wall=walled,
        )

    walled, start = functools.cache(with_wall), np.random.default_rng(0).normal(size=(16, 2))
    start[:3, 0] = 6
    _, chains = sampled(walled(50.0), start)
    inside = chains.values["excess"] <= 0
    assert inside.mean(axis=1).min() > 0.5
    assert chains.draws[inside, 0].mean() == pytest.approx(stats.truncnorm(-9, 1).mean(), abs=0.1)


@pytest.mark.parametrize("inside", [1.0, 0.6, 0.3])
def test_thinning_leaves_enough_draws_within_a_cut(inside):
    excess = np.random.default_rng(0).uniform(size=(32, 400)) - inside
    kept = Chains(np.zeros((32, 400, 1)), excess > 2, {"excess": excess})
    refiner = ChainRefiner(None, None, Criteria(2000, ["x"]), None)
    thin = refiner._thin([ChainRound(None, None, 400, 1, kept, None)], 32, 5000)
    assert 3 <= 32 * 5000 / thin * (excess <= 0).mean(axis=1).min() / 2000 < 6


@pytest.mark.parametrize(("mean", "is_quick"), [(1.0, True), (1e7, False)])
def test_single_precision_is_used_only_where_its_gradients_are_right(mean, is_quick):
    target = Target(*gaussian(mean, 0.1), gaussian(mean, 0.1, np.float32)[1])
    state, chains = sampled(target, mean + np.random.default_rng(0).normal(size=(16, 5)))
    assert state.is_quick == is_quick
    assert stats.kstest(chains.draws[:, ::5].ravel(), stats.norm(mean, 0.1).cdf).pvalue > 0.001


def test_wrong_gradients_bias_nothing_and_the_acceptance_is_as_asked():
    target = Target(gaussian(0.0, 1.0)[0], gaussian(0.2, 1.1)[1])
    _, chains = sampled(target, np.zeros((64, 2)), acceptance=0.7)
    assert stats.kstest(chains.draws[:, ::8].ravel(), "norm").pvalue > 0.001
    assert np.mean(np.diff(chains.draws[..., 0]) != 0) == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("fault", ["slow", "slow tail", "one chain apart"])
def test_the_worst_of_many_parameters_is_the_one_that_arviz_finds(fault):
    draws = np.random.default_rng(0).normal(size=(8, 300, 200))
    if fault == "slow":
        draws[..., 150] = draws[:, ::10, 150].repeat(10, axis=1)
    elif fault == "slow tail":
        draws[:, 100:115, 150] = 3 + draws[:, 100:115, 150] / 100
    else:
        draws[0, :, 150] += 1
    zeros, axes = np.zeros((8, 300)), {"chain_axis": 0, "draw_axis": 1}
    found = diagnose([Chains(draws, zeros, {"log_density": zeros})])
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes).min()
    least = min(array_stats.ess(draws, method="bulk", **axes).min(), tail)
    assert min(found.bulk_ess, found.tail_ess) == pytest.approx(least)
    assert least < 500


def test_merging_by_axis_divides_out_the_prior_and_asks_only_informed_shards():
    rng = np.random.default_rng(0)
    # Under a standard normal prior, each shard saw the value 3 once along axis 0. Only the first
    # saw it along axis 1.
    means, sds = [[1.5, 1.5], [1.5, 0], [1.5, 0]], np.sqrt([[0.5, 0.5], [0.5, 1], [0.5, 1]])
    shards = [rng.normal(*one, (40_000, 2)) for one in zip(means, sds, strict=True)]
    informed = np.array([[True, True], [True, False], [True, False]])
    merged = merge_by_axis(rng, shards, informed, PriorSummary(np.zeros(2), np.ones(2)))
    assert merged.mean(axis=0) == pytest.approx([9 / 4, 3 / 2], abs=0.02)
    assert merged.var(axis=0) == pytest.approx([1 / 4, 1 / 2], rel=0.03)
