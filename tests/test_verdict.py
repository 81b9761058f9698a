"""The verdict, on proposals and chains whose faults are known."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats

import shardwise
from benchmarks.retries import Formula, refined, standard_normal, trusted_share
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture
from shardwise.refine import verdict
from shardwise.refine.importance.pooling import first_to_count
from shardwise.refine.proposal import Proposal
from shardwise.refine.state import Round

CHAINS = {"refinement": {"method": "flow", "chains": 8, "warmup": 100}, "target_ess": 400}


def normal(scale, centre=0.0):
    return Mixture.of([Gaussian(np.array([centre]), np.array([[scale]]))], 1e7)


def rounds_of(*settings, seed=0):
    """Each is a proposal, a number of draws, and the logarithm of the target's mass."""
    rng, history = np.random.default_rng(seed), []
    for part, size, log_mass in settings:
        query = Proposal({"one": (1.0, part)}).query(rng, size, history)
        query = replace(query, counts_from=first_to_count(history, query, 2000))
        pool = Formula(lambda x, log_mass=log_mass: standard_normal(x) + log_mass)
        history.append(Round(query, pool.evaluate(query.points, query.log_proposal), []))
    return history


def objections(history, target=100):
    return " ".join(verdict.of_weights(history, verdict.Criteria(target, [])).objections)


@pytest.mark.parametrize("family", ["normal", "exponential"])
def test_retrying_does_not_wear_down_the_verdict_on_a_heavy_tail(family):
    assert trusted_share(family, 0.75, range(30), target=300, draws=1500) < 0.1
    assert trusted_share(family, 0.3, range(20), target=300, draws=1500) > 0.9


def test_a_heavy_weight_stays_in_the_pool_until_the_proposal_has_changed():
    history, _ = refined(Formula(standard_normal), normal(1), 0, fixed=normal(0.5), draws=2000)
    efficiencies = [one.ess / one.size for one in history]
    assert min(efficiencies) < 0.2 * max(efficiencies)
    assert [one.query.counts_from for one in history] == [0] * 20
    better = rounds_of((normal(0.3), 8000, 0), (normal(1.2), 2000, 0), (normal(1.1), 2000, 0))
    assert [one.query.counts_from for one in better] == [0, 1, 1]


def test_the_target_applies_to_the_noisiest_parameter():
    history = rounds_of((normal(0.87), 1200, 0), (normal(0.87), 1200, 0))
    found = verdict.of_weights(history, verdict.Criteria(2000, []))
    assert found.least_ess < 2000 < found.ess
    assert "of the noisiest parameter" in objections(history, 2000)


def test_pareto_k_is_plain_and_bounded_weights_pass_whatever_it_is():
    rng = np.random.default_rng(0)
    ripples = np.append(rng.uniform(0, 1e-3, 7900), rng.uniform(0, 0.3, 100))
    assert weights.pareto_k(ripples) == pytest.approx(array_stats.psislw(-ripples)[1], abs=0.01)
    assert weights.pareto_k(ripples) > 1
    assert verdict.has_light_tail(ripples)
    assert not verdict.has_light_tail(20 * ripples)


def test_the_evidence_needs_two_sets_of_rounds_that_agree():
    good = normal(1.3), 4000, 0
    assert "No two sets of rounds" in objections(rounds_of(good))
    assert objections(rounds_of(good, good)) == ""
    assert "log-evidence moved by +0.1" in objections(rounds_of(good, (*good[:2], 0.1)))
    # Rounds that agree on less do not make up for one that found more.
    assert "log-evidence moved" in objections(rounds_of((normal(9), 40_000, 0.1), good, good, good))


@pytest.mark.parametrize("size", [300, 1000, 3000])
def test_a_loss_of_half_the_mass_never_passes_however_few_the_effective_draws(size):
    for seed in range(100):
        history = rounds_of((normal(14), size, 0), (normal(1.3), 4000, np.log(0.5)), seed=seed)
        assert "evidence" in objections(history)


def test_chains_that_step_around_a_nan_are_not_trusted():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        centre = jnp.where(jnp.abs(mu - 0.1) < 0.02, jnp.nan, mu)
        numpyro.sample("y", dist.Normal(centre, 1, validate_args=False), obs=y)

    result = shardwise.fit(model, {"y": np.zeros(99)}, shards=1, progress=False, **CHAINS)
    [reason] = result.reasons
    assert "site 'y' is NaN at mu = 0." in reason
    assert result.summary["r_hat"] < 1.05


@pytest.mark.parametrize("method", ["hmc", "flow"])
def test_chains_that_all_start_in_one_of_two_modes_are_not_trusted(method):
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 3)) ** 2), obs=y)

    settings = CHAINS | {"shards": 2, "progress": False}
    settings["refinement"] = CHAINS["refinement"] | {"method": method, "initial_values": {"mu": 3}}
    result = shardwise.fit(model, {"y": np.full(200, 9.0)}, **settings)
    assert (result.posterior["mu"] > 0).all()
    assert result.summary["r_hat"] < 1.05  # which alone would have passed it
    [reason] = result.reasons
    assert reason.startswith(("About 49%", "About 50%", "About 51%"))
    assert "a mode that the shards visited" in reason
