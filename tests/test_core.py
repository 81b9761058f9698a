"""The numerical core against closed forms, SciPy and ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import constraints
from scipy import stats

import shardwise
from shardwise.inference import regions, tuning
from shardwise.inference.checks import neck
from shardwise.inference.combiners import COMBINERS, merge
from shardwise.inference.combiners.prior import PriorSummary
from shardwise.inference.flows.flow import Flow
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture, fit_mixture
from shardwise.program.devices import Devices

log_weight_lists = st.lists(st.floats(-700, 700) | st.just(-np.inf), min_size=1).filter(
    lambda values: max(values) > -np.inf
)


@given(log_weight_lists, st.integers(1, 200))
def test_resampling_copies_each_draw_as_often_as_its_weight_says(values, size):
    shares = weights.normalise(np.array(values))
    copies = np.bincount(
        weights.resample(np.random.default_rng(0), shares, size), minlength=len(shares)
    )
    assert np.all(np.abs(copies - size * shares) < 1 + 1e-9)
    assert not copies[shares == 0].any()


def test_resampling_evenly_is_unbiased_and_keeps_the_medians_closer():
    rng = np.random.default_rng(0)
    x, shares = rng.normal(size=(4000, 8)), weights.normalise(rng.normal(0, 0.8, 4000))
    even = [weights.resample_evenly(rng, shares, 2000, x) for _ in range(100)]
    plain = [weights.resample(rng, shares, 2000) for _ in range(100)]
    medians = np.quantile(x, 0.5, axis=0, weights=shares, method="inverted_cdf")
    errors = [
        np.mean((np.median(x[np.array(one)], axis=1) - medians) ** 2) for one in (even, plain)
    ]
    assert errors[0] < errors[1] / 2
    assert np.bincount(np.ravel(even), minlength=4000) / 100 == pytest.approx(
        2000 * shares, abs=0.2
    )
    assert np.all(np.diff(even) >= 0)


@given(log_weight_lists, st.floats(0.1, 0.9))
def test_tempering_reaches_the_size_asked_for(values, fraction):
    values = np.array(values)
    wanted = fraction * np.isfinite(values).sum()
    assert weights.effective_size(weights.tempering_power(values, wanted) * values) >= wanted


@pytest.mark.parametrize("shape", [0.3, 0.7, 1.2])
def test_pareto_k_finds_the_shape_of_a_pareto_tail(shape):
    draws = stats.pareto.rvs(1 / shape, size=200_000, random_state=0)
    found = weights.pareto_k(np.log(draws))
    assert found == pytest.approx(shape, abs=0.12)
    assert found == pytest.approx(array_stats.psislw(-np.log(draws))[1], abs=0.005)


def test_the_least_ess_is_that_of_the_noisiest_mean_or_tail():
    rng = np.random.default_rng(0)
    points = rng.normal(0, [0.9, 1.5], (2000, 500, 2))
    log_weights = (stats.norm.logpdf(points) - stats.norm.logpdf(points, 0, [0.9, 1.5])).sum(axis=2)
    tails = np.concatenate([points, -points], axis=2) > stats.norm.ppf(0.95)
    scores = np.concatenate([points, tails / np.sqrt(0.05 * 0.95)], axis=2)
    means = [weights.normalise(w) @ x for w, x in zip(log_weights, scores, strict=True)]
    stated = [weights.least_effective_size(w, x) for w, x in zip(log_weights, points, strict=True)]
    assert np.mean(stated) == pytest.approx(1 / np.var(means, axis=0).max(), rel=0.1)
    assert np.mean(stated) < 0.8 * weights.effective_size(log_weights[0])
    assert weights.least_effective_size(np.array([0, -20.0, -20]), points[0, :3]) < 1.01


COVARIANCE = np.array([[1.0, 0.6], [0.6, 2.0]])


@pytest.mark.parametrize("method", COMBINERS)
def test_combiners_take_unequal_counts_a_lone_scalar_and_a_constant(method):
    rng = np.random.default_rng(0)
    parts = [(0.0, 1.0, 20_000), (1.0, 2.0, 7000), (-0.5, 1.0, 11_000)]
    shards = [{"mu": rng.normal(m, s, n), "fixed": np.full((n, 2), 0.1)} for m, s, n in parts]
    merged = shardwise.combine(shards, method=method)
    assert merged["mu"].mean() == pytest.approx(-0.25 / 2.25, abs=0.03)
    assert merged["mu"].std() == pytest.approx(2.25**-0.5, rel=0.03)
    assert merged["fixed"].shape == (20_000, 2)
    assert np.all(merged["fixed"] == 0.1)


@pytest.mark.parametrize("method", ["consensus", "gaussian", "semiparametric"])
def test_the_repeated_prior_is_divided_out(method):
    rng = np.random.default_rng(0)
    prior = PriorSummary(np.array([1.0, -1.0]), np.array([0.5, 2.0]))
    each = np.linalg.inv(COVARIANCE)
    means = rng.normal(0, 0.5, (4, 2))
    covariance = np.linalg.inv(each + np.diag(prior.precision))
    centres = (means @ each + prior.precision * prior.mean) @ covariance
    shards = [rng.multivariate_normal(centre, covariance, 40_000) for centre in centres]
    merged = merge(rng, shards, method, repeated_prior=prior)
    exact = np.linalg.inv(4 * each + np.diag(prior.precision))
    mean = exact @ (each @ means.sum(0) + prior.precision * prior.mean)
    np.testing.assert_allclose(merged.mean(0), mean, atol=0.05)
    np.testing.assert_allclose(np.cov(merged.T), exact, atol=0.02)


def test_the_semiparametric_product_sees_skew_that_the_gaussian_one_cannot():
    rng = np.random.default_rng(0)
    shards = [{"x": rng.gamma(3, size=20_000)} for _ in range(2)]
    exact = stats.gamma(5, scale=0.5)
    distance = {
        method: stats.kstest(shardwise.combine(shards, method=method)["x"], exact.cdf).statistic
        for method in ("semiparametric", "gaussian")
    }
    assert distance["semiparametric"] < 0.05 < 0.1 < distance["gaussian"]


def test_combine_keeps_draws_in_their_support_and_refuses_mismatches():
    rng = np.random.default_rng(0)
    shards = [{"p": rng.dirichlet([1, 2, 30], 500)} for _ in range(3)]
    merged = shardwise.combine(shards, method="gaussian", supports={"p": constraints.simplex})["p"]
    assert merged.min() > 0
    np.testing.assert_allclose(merged.sum(axis=1), 1)
    with pytest.raises(shardwise.InputError, match="Shard 1 must have the sites"):
        shardwise.combine([shards[0], {"q": shards[1]["p"]}])


def test_a_t_component_agrees_with_scipy():
    mixture = Mixture.of([Gaussian.from_covariance(np.array([1.0, 2.0]), COVARIANCE)], 4)
    draws = mixture.sample(np.random.default_rng(0), 20_000)
    expected = stats.multivariate_t([1, 2], COVARIANCE, 4).logpdf(draws)
    np.testing.assert_allclose(mixture.log_density(draws), expected)
    assert stats.kstest(draws[:, 1], stats.t(4, 2, 2**0.5).cdf).pvalue > 0.001


def test_gradients_give_a_gaussian_exactly_from_a_few_distant_points():
    points = np.random.default_rng(0).normal(30, 1, (6, 2))
    fit = Gaussian.fit_to_gradients(points, (5 - points) @ np.linalg.inv(COVARIANCE), np.ones(6))
    np.testing.assert_allclose(fit.mean, 5)
    np.testing.assert_allclose(fit.covariance, COVARIANCE)


def test_a_mixture_keeps_a_light_distant_mode():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(5000, 3)) + 200 * (rng.random((5000, 1)) < 0.02)
    mixture = fit_mixture(rng, points, np.ones(5000))
    assert mixture.shares[mixture.means[:, 0] > 100].sum() == pytest.approx(0.02, abs=0.007)


def test_the_flow_learns_a_banana_and_its_density_is_that_of_its_draws():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(6000, 2))
    points[:, 1] = points[:, 0] ** 2 + 0.3 * points[:, 1]
    flow = Flow.untrained(Gaussian.fit(points), 50)
    for rate in tuning.FLOW_RATES:
        flow = flow.trained(rng, points, None, rate, Devices.local(1))
    x, y = (draws := flow.sample(rng, 20_000)).T
    log_weights = stats.norm.logpdf(x) + stats.norm.logpdf(y, x**2, 0.3) - flow.log_density(draws)
    assert weights.effective_size(log_weights) > 15_000
    assert weights.log_mean(log_weights)[0] == pytest.approx(0, abs=0.01)


def test_a_funnel_is_told_from_a_gaussian_and_from_a_hard_bound():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(5000, 9))
    log_normal = stats.norm.logpdf(normal).sum(axis=1)
    assert neck.find(normal, log_normal, faint=False) is None
    bounded = rng.exponential(size=(5000, 1))
    assert neck.find(bounded, -bounded[:, 0], faint=False) is None
    funnel = np.column_stack([normal[:, :8] * np.exp(normal[:, 8:]), normal[:, 8]])
    assert neck.find(funnel, log_normal - 8 * normal[:, 8], faint=False) == (8, -1)


def test_a_region_climbs_to_its_own_mode_from_far_away():
    rng = np.random.default_rng(0)
    region = regions.Region(Gaussian(np.full(20, 3.0), np.eye(20)), chains=2)
    for _ in range(3):
        points = region.component.sample(rng, 500)
        region = regions.advance(region, points, -50 * np.sum(points**2, axis=1), -100 * points)
    assert region.settled
    np.testing.assert_allclose(region.shape.mean, 0, atol=0.01)


@pytest.mark.parametrize(("chains", "lone"), [(1, 1), (2, 0)])
def test_a_weighty_mode_found_by_one_chain_is_noticed(chains, lone):
    found = [
        regions.Region(Gaussian(np.array([c]), np.eye(1)), n) for c, n in ((0.0, 9), (50.0, chains))
    ]
    points = np.random.default_rng(0).normal(np.repeat([0, 50], 500))[:, None]
    assert regions.lone_modes(found, points, np.full(1000, 1e-3)) == lone


def test_a_mode_that_no_shard_came_near_is_told_from_a_ridge_and_from_modes_within_reach():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(3000, 2))
    two, ridge = normal + [[30, 0], [0, 0]] * 1500, normal * [3, 0.1] + normal[:, :1] ** 2 * [0, 9]
    narrow, wide = (Mixture.of([Gaussian(np.zeros(2), scale * np.eye(2))], 5) for scale in (1, 20))
    assert regions.unvisited_modes(two, narrow) == 1
    assert regions.unvisited_modes(two, wide) == 0
    assert regions.unvisited_modes(ridge, narrow) == 0
    assert regions.unvisited_modes(normal + 50, narrow) == 0
