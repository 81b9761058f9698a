"""The surrogate, rejection sampling and SMC, against closed forms and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from benchmarks.retries import Formula, refined
from benchmarks.retries import standard_normal as normal
from shardwise.inference import smc
from shardwise.inference.importance.regression import fit_network
from shardwise.inference.importance.rejection import reject
from shardwise.inference.state import counted, log_weights_of
from shardwise.numerics import weights
from shardwise.numerics.copula import Copula
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.lattice import even_quantiles
from shardwise.numerics.mixture import Mixture


def student(dimension, scale=1.0, centre=0.0):
    return Mixture.of([Gaussian(np.full(dimension, centre), scale * np.eye(dimension))], 6)


@pytest.mark.parametrize(
    "guess",
    [normal, lambda x: normal((x - 0.5) / 1.2), lambda x: normal(x) + np.sin(5 * x[:, 0])],
    ids=["right", "shifted", "rippled"],
)
def test_rejection_is_unbiased_and_states_its_error_whatever_the_guess(guess):
    rng, scores, means = np.random.default_rng(0), [], []
    for _ in range(300):
        accepted = reject(rng, student(3, 2.0), lambda x, source: guess(x) - source, 200, 6000)
        points = accepted.sample(rng, 200)
        log_weights = normal(points) - accepted.log_density(points)
        value, error = weights.log_mean(log_weights)
        scores.append(np.expm1(value) / np.hypot(error, accepted.scale_error))
        means.append(np.exp(log_weights) @ points[:, 0] ** 2 / 200)
    assert abs(np.mean(scores)) < 4 * stats.sem(scores)
    assert np.std(scores) == pytest.approx(1, abs=0.2)
    assert abs(np.mean(means) - 1) < 4 * stats.sem(means)


@given(st.integers(1, 300), st.floats(0, 200), st.floats(-3, 3))
def test_rejection_keeps_as_many_distinct_draws_as_asked_and_none_ruled_out(size, slope, edge):
    def guess(points, _):
        return np.where(points[:, 0] > edge, slope * points[:, 1], -np.inf)

    accepted = reject(np.random.default_rng(size), student(2), guess, size, 30 * size)
    if accepted is None:
        assert stats.t(6).sf(edge) < 0.2
    else:
        assert len(np.unique(accepted.kept, axis=0)) == size
        assert np.all(accepted.kept[:, 0] > edge)
        assert np.isfinite(accepted.log_density(accepted.kept)).all()


def test_a_copula_follows_skew_and_its_density_is_that_of_its_draws():
    rng, skewed = np.random.default_rng(0), stats.gumbel_r(3, 0.01)
    copula = Copula.fit(rng, skewed.rvs((5000, 4), random_state=rng), 1).with_tails(30)
    draws = copula.sample(rng, 50_000)
    log_weights = skewed.logpdf(draws).sum(axis=1) - copula.log_density(draws)
    value, error = weights.log_mean(log_weights)
    assert weights.effective_size(log_weights) > 45_000
    assert abs(value) < 4 * error


def test_the_network_learns_a_few_interactions_among_many_despite_outliers():
    def function(x):
        return np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] * x[:, 3] * x[:, 4] / 3 - (x * x).sum(1) / 2

    rng = np.random.default_rng(0)
    points, fresh = rng.uniform(-1.5, 1.5, (2, 4000, 10))
    values = function(points) - 100 * (rng.random(4000) < 0.01)
    network = fit_network(rng, points, values[:, None], np.ones(4000), 3000)
    assert np.std(network(fresh)[:, 0] - function(fresh)) < 0.1 * np.std(function(fresh))


def test_the_lattice_measures_a_volume_far_better_than_random_points():
    inside = np.sum(even_quantiles(2**17, 20)[:, 17:] ** 2, axis=1) < 1
    assert inside.mean() == pytest.approx(np.pi / 6, abs=0.5 / 2**8.5 / 3)


def constrained_prior(x):
    return np.where(x[:, 2] > 0, normal(x), -np.inf)


def banana(x):
    """Narrow and curved in two of six dimensions."""
    return stats.norm.logpdf(x[:, 0], 1, 0.3) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2 - 1, 0.1)


def banana_moments():
    def marginal(a):
        return stats.norm.pdf([a, a, a * a - 1], [0, 1, 0], [1, 0.3, np.hypot(1, 0.1)]).prod()

    area, first, second = (
        integrate.quad(lambda a, n=n: a**n * marginal(a), -2, 4)[0] for n in range(3)
    )
    return area, first / area, np.sqrt(second / area - (first / area) ** 2)


def test_guided_rounds_reach_a_curved_and_cut_posterior_from_a_poor_start():
    pool = Formula(banana, constrained_prior, lambda x: x[:, 3] - 0.5)
    history, found = refined(pool, student(6, 0.5, -0.3), seed=0)
    (area, mean, sd), rounds = banana_moments(), counted(history)
    assert not found.objections
    assert np.isfinite(constrained_prior(history[-1].query.points)).mean() > 0.9
    assert history[-1].ess > 0.5 * history[-1].size
    exact = np.log(area * stats.norm.cdf(0.5) / 2)
    assert abs(found.log_evidence - exact) < 4 * found.log_evidence_error
    first = np.concatenate([one.query.points[:, 0] for one in rounds])
    assert abs(weights.normalise(log_weights_of(rounds)) @ first - mean) < 4 * sd / 2000**0.5


def test_a_likelihood_that_is_nearly_always_zero_is_found_without_a_surrogate_at_first():
    pool = Formula(lambda x: np.where(x[:, 0] > 2.2, 0, -np.inf), normal)
    history, found = refined(pool, student(2), seed=0)
    assert ["surrogate" in one.query.shares for one in (history[1], history[-1])] == [False, True]
    assert abs(found.log_evidence - stats.norm.logsf(2.2)) < 4 * found.log_evidence_error < 0.1


def test_smc_gives_the_posterior_of_a_curved_likelihood_under_a_constraint():
    rng, means, variances = np.random.default_rng(0), [], []
    for _ in range(60):
        state = smc.start(rng, constrained_prior, banana, 6)
        while state.power < 1:
            state = smc.step(rng, constrained_prior, banana, state)
        means.append(state.points.mean(axis=0)[[0, 2, 5]])
        variances.append(state.points[:, [0, 5]].var(axis=0))
    _, mean, sd = banana_moments()
    errors = np.mean(means, axis=0) - [mean, stats.halfnorm.mean(), 0]
    # Steps that are tuned on the particles leave a bias, of the order of 1 / their number.
    assert np.all(np.abs(errors) < 0.05 * np.array([sd, stats.halfnorm.std(), 1]))
    assert np.mean(variances, axis=0) == pytest.approx([sd**2, 1], rel=0.1)
