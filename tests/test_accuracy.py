"""The quick part of benchmarks/accuracy.py, and runs that are sabotaged."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import linalg, special

from benchmarks import accuracy, models, truths
from shardwise.inference import merging, tuning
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


def exact_hierarchical_draws(rng, group, x, y, size=40_000):
    """Given the two scales, which are on a fine grid, `mu`, `slope` and `z` are jointly normal."""
    design = np.column_stack([np.ones(len(y)), x, np.eye(50)[group]])
    gram, moments = design.T @ design, design.T @ y

    def given(tau, sigma):
        scale = np.array([5, 5, *[tau] * 50])
        root = np.linalg.cholesky(np.eye(52) + np.outer(scale, scale) * gram / sigma**2)
        white = linalg.solve_triangular(root, scale * moments / sigma**2, lower=True)
        fit = (white @ white - y @ y / sigma**2) / 2 - len(y) * np.log(sigma)
        return root, white, fit - np.log(np.diag(root)).sum() - (tau**2 + sigma**2) / 8

    grid = np.array(list(product(np.linspace(0.2, 1, 60), np.linspace(0.9, 1.1, 40))))
    counts = rng.multinomial(size, special.softmax([given(*one)[2] for one in grid]))
    draws = []
    for one, count in zip(grid[counts > 0], counts[counts > 0], strict=True):
        root, white, _ = given(*one)
        draws.append(np.linalg.solve(root.T, white[:, None] + rng.normal(size=(52, count))))
    (mu, slope, *z), (tau, sigma) = np.hstack(draws), grid.repeat(counts, axis=0).T
    found = {"mu": 5 * mu, "slope": 5 * slope, "tau": tau, "sigma": sigma}
    for at, one in enumerate(z):
        found |= {f"z[{at}]": one, f"effect[{at}]": 5 * mu + tau * one}
    return found


def test_a_hierarchical_model_in_54_dimensions_by_importance_sampling_alone(monkeypatch):
    monkeypatch.setattr(tuning, "CLOSE_ENOUGH", -np.inf)  # or the simple fits may be judged enough
    rng = np.random.default_rng(3)
    group, x = rng.integers(50, size=2000), rng.normal(size=2000)
    data = {"group": group, "x": x, "y": rng.normal(rng.normal(1, 0.5, 50)[group] + 2 * x, 1)}
    model = models.hierarchical_non_centred
    result = accuracy.fit(
        model, data, refinement={"method": "importance"}, effects={"method": "global"}
    )
    check(accuracy.against(result, exact_hierarchical_draws(rng, **data)))
    assert any("flow" in one["proposal"] for one in result.summary["round_history"])


def test_a_centred_funnel_that_is_kept_as_written_is_not_trusted():
    def model(group, y):
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        effect = numpyro.sample("effect", dist.Normal(0, tau).expand([8]))
        numpyro.sample("y", dist.Normal(effect[group], 1), obs=y)

    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(8), 12)
    data = {"group": group, "y": rng.normal(rng.normal(0, 0.15, 8)[group])}
    result = accuracy.fit(model, data, shards=4, max_rounds=2, effects={"method": "global"})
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
    last = result.summary["round_history"][-1]
    assert last["ess"] > 0.8 * last["draws"]  # so its own weights show nothing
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
