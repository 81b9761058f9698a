"""The quick part of benchmarks/accuracy.py, and runs that are sabotaged."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from benchmarks import accuracy, truths
from shardwise.inference import merging
from shardwise.inference.proposal import Proposal


def check(row):
    assert all(result.trusted for result in row.results), row.results
    assert row.passed, row.refined


@pytest.mark.parametrize("name", ["four_modes", "rare_bernoulli", "unequal_modes"])
def test_targets_that_break_consensus(name):
    check(accuracy.ROWS[name](1))


@pytest.mark.parametrize(
    "name",
    ["earnings", "gauss_mix"],
)
def test_posteriordb(name, real_data):
    row = accuracy.ROWS[name](1)
    check(row)
    summary = row.results[0].summary
    assert summary["log_evidence"] is None
    assert any("improper" in note for note in summary["notes"])


def test_a_hierarchical_model_in_54_dimensions_by_importance_sampling_alone():
    row = accuracy.hierarchical("hierarchical_non_centred", 1, refinement={"method": "importance"})
    check(row)
    assert any("flow" in one["proposal"] for one in row.results[0].summary["round_history"])


def test_a_centred_funnel_is_not_trusted():
    def model(group, y):
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        effect = numpyro.sample("effect", dist.Normal(0, tau).expand([8]))
        numpyro.sample("y", dist.Normal(effect[group], 1), obs=y)

    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(8), 12)
    data = {"group": group, "y": rng.normal(rng.normal(0, 0.15, 8)[group])}
    result = accuracy.fit(model, data, shards=4, max_rounds=2)
    assert any("draws of 'tau' end" in reason for reason in result.reasons), result.reasons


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
class WithoutAMode:
    """Folds the quadrant θ > 0 onto its mirror image, with the density to match."""

    part: object

    def sample(self, rng, size):
        points = self.part.sample(rng, size)
        return np.where((points > 0).all(axis=1, keepdims=True), -points, points)

    def log_density(self, points):
        own, mirrored = self.part.log_density(points), self.part.log_density(-points)
        own = np.where((points < 0).all(axis=1), np.logaddexp(own, mirrored), own)
        return np.where((points > 0).all(axis=1), -np.inf, own)


def test_a_proposal_with_a_mode_removed_is_not_trusted(monkeypatch):
    def visiting(self, regions, real=Proposal.visiting):
        parts = real(self, regions).parts
        if "consensus" not in parts:
            parts = {name: (share, WithoutAMode(part)) for name, (share, part) in parts.items()}
        return Proposal(parts)

    monkeypatch.setattr(Proposal, "visiting", visiting)
    result, grid = sabotaged(target_ess=20_000)
    assert mode_error(result, grid) > 0.2
    assert "too much weight" not in " ".join(result.reasons)  # so the weights alone would pass
    assert not result.trusted
    assert "proposal dropped" in " ".join(result.reasons)


@pytest.mark.parametrize("stuck", [1, 10])
def test_shards_stuck_in_one_mode_end_right_or_untrusted(stuck, monkeypatch):
    def from_shards(rng, samples, *given, real=merging.from_shards, **options):
        folded = [one | {"draws": np.abs(one["draws"])} for one in samples[:stuck]]
        return real(rng, folded + samples[stuck:], *given, **options)

    monkeypatch.setattr(merging, "from_shards", from_shards)
    result, grid = sabotaged(max_rounds=10)
    assert result.trusted or stuck == 10
    assert mode_error(result, grid) < 0.02 or not result.trusted
