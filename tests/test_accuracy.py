"""The quick part of benchmarks/accuracy.py, and runs that are sabotaged."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from benchmarks import accuracy, truths
from shardwise import storage
from shardwise.core.proposal import Proposal
from shardwise.stages import combine, propose


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def check(row):
    assert all(result.trusted for result in row.results), row.results
    assert row.passed, row.refined


@pytest.mark.parametrize(
    "name", ["four_modes", "rare_bernoulli", *slow("unequal_modes", "rare_categorical")]
)
def test_targets_that_break_consensus(name):
    check(accuracy.ROWS[name](1))


@pytest.mark.parametrize(
    "name",
    [
        "earnings",
        *slow("gauss_mix", "correlated_regression"),
    ],
)
def test_posteriordb(name, real_data):
    row = accuracy.ROWS[name](1)
    check(row)
    summary = row.results[0].summary
    improper = name != "correlated_regression"
    assert (summary["log_evidence"] is None) == improper
    assert any("improper" in note for note in summary["notes"]) == improper


@pytest.mark.slow
def test_a_hierarchical_model_in_54_dimensions():
    row = accuracy.hierarchical("hierarchical_non_centred", 1)
    check(row)
    assert any("flow" in one["proposal"] for one in row.results[0].summary["round_history"])


@pytest.mark.slow
def test_a_centred_funnel_is_not_trusted():
    def model(group, y):
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        effect = numpyro.sample("effect", dist.Normal(0, tau).expand([8]))
        numpyro.sample("y", dist.Normal(effect[group], 1), obs=y)

    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(8), 12)
    data = {"group": group, "y": rng.normal(rng.normal(0, 0.15, 8)[group])}
    result = accuracy.fit(model, data, shards=4, max_rounds=2)
    assert any("draws of 'tau' end" in reason for reason in result.reasons)


def mode_error(result, grid):
    found = truths.quadrant_fractions(accuracy.theta(result, "posterior"))
    return np.abs(found - grid.quadrant_masses()).max()


def sabotaged(**settings):
    return accuracy.four_modes_case(1, **{"target_ess": 5000, "max_rounds": 5} | settings)


def test_a_starved_budget_is_not_trusted():
    result, _ = sabotaged(draws_per_round=200, max_rounds=2, target_ess=2000)
    assert not result.trusted
    assert "`draws_per_round`" in " ".join(result.reasons)


@dataclass(frozen=True)
class WithoutAMode(Proposal):
    """Folds the quadrant θ > 0 onto its mirror image, with the density to match."""

    def sample_by_part(self, rng, size):
        points, component = super().sample_by_part(rng, size)
        return np.where((points > 0).all(axis=1, keepdims=True), -points, points), component

    def log_density(self, points):
        own, mirrored = super().log_density(points), super().log_density(-points)
        own = np.where((points < 0).all(axis=1), np.logaddexp(own, mirrored), own)
        return np.where((points > 0).all(axis=1), -np.inf, own)


@pytest.mark.parametrize(
    "builders", [["next_proposal"], *slow(["first_proposal", "next_proposal"])]
)
def test_a_proposal_with_a_mode_removed_is_not_trusted(builders, monkeypatch):
    for name in builders:
        build = getattr(propose, name)
        monkeypatch.setattr(propose, name, lambda *given, b=build: WithoutAMode(b(*given).parts))
    result, grid = sabotaged()
    assert mode_error(result, grid) > 0.2
    assert result.summary["pareto_k"] < 0.7  # which alone would have passed it
    assert not result.trusted
    assert "proposal dropped" in " ".join(result.reasons)


@pytest.mark.parametrize("stuck", [1, *slow(10)])
def test_shards_stuck_in_one_mode_end_right_or_untrusted(stuck, monkeypatch):
    def run(plan, real=combine.run):
        for shard in range(stuck):
            arrays, meta = storage.load(plan.samples_file(shard))
            storage.save(
                plan.samples_file(shard), arrays | {"draws": np.abs(arrays["draws"])}, meta
            )
        real(plan)

    monkeypatch.setattr(combine, "run", run)
    result, grid = sabotaged(max_rounds=10)
    assert result.trusted or stuck == 10
    assert mode_error(result, grid) < 0.02 or not result.trusted
