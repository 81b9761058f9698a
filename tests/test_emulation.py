"""The emulator and the screening of proposals, against closed forms and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from shardwise.core import guided, weights
from shardwise.core.emulator import Known, fit_emulator
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture
from shardwise.core.proposal import Proposal, Seed
from shardwise.core.regions import Scout, advance, widely_visited
from shardwise.core.ripples import fit_ripples
from shardwise.core.rounds import Round, evidence
from shardwise.core.screening import screen
from shardwise.core.surface import fit_surface
from shardwise.core.training import training_set


def student(dimension, scale=1.0, centre=0.0):
    return Mixture.of([Gaussian(np.full(dimension, centre), scale * np.eye(dimension))], 6)


def normal(points):
    return stats.norm.logpdf(points).sum(axis=1)


@pytest.mark.parametrize(
    "guess",
    [normal, lambda x: normal((x - 0.5) / 1.2), lambda x: normal(x) + np.sin(5 * x[:, 0])],
    ids=["right", "shifted", "rippled"],
)
def test_screening_is_unbiased_and_states_its_error_whatever_the_guess(guess):
    rng, scores, means = np.random.default_rng(0), [], []
    for _ in range(300):
        screened = screen(rng, student(3, 2.0), lambda x, source: guess(x) - source, 200, 30)
        points = screened.sample(rng, 200)
        one = Round(
            points, screened.log_density(points), normal(points), None, screened.scale_error
        )
        value, error = evidence([one])
        scores.append(np.expm1(value) / error)
        means.append(np.exp(one.log_weights) @ points[:, 0] ** 2 / 200)
    assert abs(np.mean(scores)) < 4 * stats.sem(scores)
    assert np.std(scores) == pytest.approx(1, abs=0.2)
    assert abs(np.mean(means) - 1) < 4 * stats.sem(means)


@given(st.integers(1, 300), st.floats(0, 200), st.floats(-3, 3))
def test_screening_keeps_as_many_distinct_draws_as_asked_and_none_ruled_out(size, slope, edge):
    def guess(points, _):
        return np.where(points[:, 0] > edge, slope * points[:, 1], -np.inf)

    screened = screen(np.random.default_rng(size), student(2), guess, size, 30)
    if screened is None:
        assert stats.t(6).sf(edge) < 0.2
    else:
        assert len(np.unique(screened.kept, axis=0)) == size
        assert np.all(screened.kept[:, 0] > edge)
        assert np.isfinite(screened.log_density(screened.kept)).all()


def test_a_surface_finds_the_few_interactions_among_many_and_knows_its_ignorance():
    def function(x):
        return np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] * x[:, 3] * x[:, 4] / 3 - (x * x).sum(1) / 2

    rng = np.random.default_rng(0)
    points, fresh = rng.uniform(-1.5, 1.5, (2, 2500, 10))
    surface = fit_surface(points, function(points) + rng.normal(0, 0.05, 2500), np.ones(2500))
    values, errors = surface(fresh)
    assert np.std(values - function(fresh)) < 0.05 * np.std(function(fresh))
    assert np.median(surface(3 * fresh)[1]) > 10 * np.median(errors)


def test_ripples_are_found_along_their_own_variable_and_nowhere_else():
    rng = np.random.default_rng(0)
    points, fresh = rng.random((2, 5000, 4))
    noise = rng.normal(0, 0.3, 5000)
    ripples = fit_ripples(points, np.sin(100 * points[:, 2]) + noise)
    assert list(ripples.curves) == [2]
    assert np.std(ripples(fresh) - np.sin(100 * fresh[:, 2])) < 0.15
    assert not fit_ripples(points, noise).curves


def test_a_scout_climbs_to_its_own_mode_and_not_to_the_higher_one():
    def two_peaks(x):
        return np.logaddexp(normal((x - 1) / 0.1), normal((x + 1) / 0.1) - 5)

    rng, scout = np.random.default_rng(0), Scout(Gaussian(np.full(4, -0.6), 0.1 * np.eye(4)), 1)
    for _ in range(3):
        x = scout.component.sample(rng, 1000)
        emulator = fit_emulator(Known(normal, x, two_peaks(x), np.full(1000, -1.0)))
        mode = guided.climb(rng, emulator, emulator.spread, components=1).parts[0]
        scout = advance(scout, x, normal(x) + two_peaks(x), None, lambda found=mode: found)
    assert scout.settled
    np.testing.assert_allclose(scout.shape.mean, -1 / 1.01, atol=0.05)


def test_a_region_needs_visits_in_proportion_to_the_number_of_shards():
    groups = [[0], [2, 3], [4, 6, 8, 10]]
    assert widely_visited(groups, np.repeat(np.arange(16), 2)) == groups
    assert widely_visited(groups, np.repeat(np.arange(64), 2)) == groups[2:]


@pytest.mark.parametrize("dimension", [1, 2, 45])
def test_a_flat_likelihood_gives_a_flat_surface(dimension):
    points = np.random.default_rng(0).random((300, dimension))
    values = fit_surface(points, np.full(300, -1e4), np.ones(300))(points[::-1] / 2)[0]
    np.testing.assert_allclose(values, -1e4, atol=1e-3)


def constrained_prior(x):
    return np.where(x[:, 2] > 0, normal(x), -np.inf)


def banana(x):
    """Narrow and curved in two of six dimensions, and cut off along a third."""
    return stats.norm.logpdf(x[:, 0], 1, 0.3) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2 - 1, 0.1)


def test_guided_rounds_reach_a_curved_and_cut_posterior_from_a_poor_start():
    rng, columns = np.random.default_rng(0), []
    seed = Seed(student(6, 0.7), student(6))
    wrong = Gaussian(np.full(6, -0.3), 0.3 * np.eye(6))
    proposal = guided.covering_proposal(rng, wrong, seed, [], constrained_prior, 3000)
    for round_ in range(3):
        x = proposal.sample(rng, 3000)
        columns.append((x, banana(x), x[:, 3] - 0.5))
        log_target = np.where(x[:, 3] < 0.5, constrained_prior(x) + banana(x), -np.inf)
        last = Round(x, proposal.log_density(x), log_target, None, proposal.scale_error)
        if round_ < 2:
            known = Known(constrained_prior, *map(np.concatenate, zip(*columns, strict=True)))
            landed = training_set(rng, [last]) if round_ else None
            proposal = guided.guided_proposal(rng, fit_emulator(known), seed, [], 3000, landed)

    def marginal(a):
        return stats.norm.pdf([a, a, a * a - 1], [0, 1, 0], [1, 0.3, np.hypot(1, 0.1)]).prod()

    area = integrate.quad(marginal, -2, 4)[0]
    mean = integrate.quad(lambda a: a * marginal(a), -2, 4)[0] / area
    value, error = evidence([last])
    assert np.isfinite(constrained_prior(columns[0][0])).all()
    assert last.efficiency > 0.5
    assert abs(value - np.log(area * stats.norm.cdf(0.5) / 2)) < 4 * error
    assert abs(weights.normalise(last.log_weights) @ x[:, 0] - mean) < 4 * 0.3 / last.ess**0.5


def test_there_is_no_emulator_without_enough_likelihoods():
    x = np.random.default_rng(0).normal(size=(1000, 3))
    values = np.where(np.arange(1000) < 50, 0.0, np.nan)
    assert fit_emulator(Known(normal, x, values, np.zeros(1000))) is None


def test_a_corrected_proposal_draws_from_the_density_that_it_states():
    rng, grid = np.random.default_rng(0), np.linspace(-100, 100, 40_001)
    x = rng.normal(0, 1.5, (2000, 1))
    emulator = fit_emulator(Known(normal, x, np.sin(3 * x[:, 0]), x[:, 0] - 1), rich=True)
    fitted = Proposal({"left": (3, student(1, 1, -1)), "right": (1, student(1, 2, 1))})
    both = guided.corrected_proposal(rng, emulator, fitted, [], 20_000)
    assert both.shares == pytest.approx({"emulator": 0.8, "left": 0.15, "right": 0.05})
    below = integrate.cumulative_trapezoid(np.exp(both.log_density(grid[:, None])), grid, initial=0)
    draws = both.sample(rng, 20_000)[:, 0]
    assert stats.kstest(draws, lambda x: np.interp(x, grid, below)).pvalue > 0.001
