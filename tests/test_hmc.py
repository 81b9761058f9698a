"""The parts of the gradient sampler, against closed forms, `jax.vmap` and ArviZ."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shardwise import runtime
from shardwise.core.density import Density, Prior, Term
from shardwise.core.pool import Pool
from shardwise.inference.chains import ChainRefiner
from shardwise.inference.combiners import merge_by_axis
from shardwise.inference.combiners.prior import PriorSummary
from shardwise.inference.diagnostics import Chains, diagnose
from shardwise.inference.hmc import sampler
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import Settings
from shardwise.inference.hmc.target import Target, Tuning
from shardwise.inference.state import ChainRound
from shardwise.inference.verdict import Criteria
from shardwise.inference.watching import Checkpoint, Progress
from shardwise.pools.devices import OnDevices
from shardwise.program import compiled
from shardwise.program.batching import points_last
from shardwise.program.compiled import STATIC
from shardwise.program.devices import Devices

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Formula(Term):
    """`function` gives the log-likelihood at a point, in the point's precision."""

    function: Any = field(metadata=STATIC)
    dtype: Any = field(default=np.float64, metadata=STATIC)

    def statistics(self, prepared, shard):
        x = prepared["x"]
        return {"log_likelihood": jax.vmap(self.function)(x.astype(self.dtype)).astype(float)}

    def in_single_precision(self):
        return replace(self, dtype=np.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BelowOne(Formula):
    is_sum, has_boundary = False, True

    def statistics(self, prepared, shard):
        return super().statistics(prepared, shard) | {"excess": prepared["x"][:, 0] - 1}


@pytest.fixture(autouse=True)
def in_double_precision():
    with runtime.double_precision():
        yield


def pool_of(term, dimension):
    flat = compiled.trace(lambda x: ({"x": x}, {}, {"x": 0.0}), np.zeros(dimension))
    return OnDevices(
        Density(Prior(flat), {"f": term}), lambda _: {"f": ()}, 1, Devices.local(1), 64
    )


def sampled(term, start, acceptance=None, **options):
    target = Target(pool_of(term, start.shape[1]), len(start), **options)
    given = target, Settings(1, 150, 32, acceptance), sampler.start(target, start)
    return sampler.run(*given, 200, Checkpoint(), Progress())


@pytest.mark.parametrize(
    "soaring",
    [lambda x: 1e4 * jnp.exp(-((x - 6) ** 2) / 0.1), lambda x: 53 * jnp.clip(x - 1, 0, 3) ** 2],
    ids=["where some start", "within reach of all"],
)
def test_no_chain_is_lost_where_a_likelihood_soars_beyond_its_cut(soaring):
    start = np.random.default_rng(0).normal(size=(16, 2))
    start[:3, 0] = 6
    _, chains = sampled(BelowOne(lambda x: soaring(x[0]) - x @ x / 2), start, stiffness=50.0)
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


@pytest.mark.parametrize(("mean", "is_single"), [(1.0, True), (1e7, False)])
def test_single_precision_is_used_only_where_its_gradients_are_right(mean, is_single):
    start = mean + np.random.default_rng(0).normal(size=(16, 5))
    term = Formula(lambda x: -jnp.sum((x - mean) ** 2) / 2 / 0.1**2)
    state, chains = sampled(term, start, is_single=False)
    assert state.is_single == is_single
    assert stats.kstest(chains.draws[:, ::5].ravel(), stats.norm(mean, 0.1).cdf).pvalue > 0.001


def test_wrong_gradients_bias_nothing_and_the_acceptance_is_as_asked():
    def misleading(x):
        other = -jnp.sum((x - 0.2) ** 2) / 2 / 1.1**2
        return other + jax.lax.stop_gradient(-x @ x / 2 - other)

    _, chains = sampled(Formula(misleading), np.zeros((64, 2)), acceptance=0.7)
    assert stats.kstest(chains.draws[:, ::8].ravel(), "norm").pvalue > 0.001
    assert np.mean(np.diff(chains.draws[..., 0]) != 0) == pytest.approx(0.7, abs=0.05)


def test_the_energy_of_a_normal_is_that_of_as_many_springs():
    _, chains = sampled(Formula(lambda x: -x @ x / 2), np.zeros((64, 4)))
    assert stats.kstest(chains.values["energy"][:, ::8].ravel(), stats.gamma(4).cdf).pvalue > 0.001


def test_a_block_in_numpy_takes_the_steps_of_the_compiled_one():
    """The first is for shards that no one program serves."""
    covariance = np.eye(40) + 0.5
    precision, rng = np.linalg.inv(covariance), np.random.default_rng(0)

    class InNumPy(Pool):
        def map(self, request):
            x = request.arrays["points"]
            heights = {"statistics/f/log_likelihood": -np.vecdot(x @ precision, x) / 2}
            yield heights | {"log_prior": 0 * x[:, 0], "gradients": -x @ precision}, {"nan": None}

    directions = np.linalg.qr(rng.normal(size=(40, 20)))[0]
    metric = Metric(rng.uniform(0.5, 1, 40), directions, rng.uniform(0.5, 2, 20))
    tuning = Tuning(metric, np.full(8, 0.3), 1.5, 32.0, acceptance=0.8, gain=0.3)
    on_device, start = (
        pool_of(Formula(lambda x: -x @ precision @ x / 2), 40),
        rng.normal(size=(8, 40)),
    )
    one, other = (
        Target(pool, 8).steps(np.random.default_rng(1), start, tuning)[0]
        for pool in (on_device, InNumPy(on_device.density))
    )
    assert np.abs(one.position[:, -1] - start).mean() > 0.5
    np.testing.assert_allclose(one.position, other.position, atol=1e-9)
    np.testing.assert_allclose(one.gradient, -one.position @ precision, atol=1e-9)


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
