"""What the figures show, against draws."""

import numpy as np
import pytest
from gw_parts import population_of
from matplotlib.path import Path

from shardwise import runtime
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.review.distributions import Distributions
from shardwise.products import corner


@pytest.mark.parametrize("kind", ["heavy tails", "against a bound", "two modes"])
def test_contours_hold_their_share_and_have_an_island_only_for_a_mode(kind):
    rng = np.random.default_rng(0)
    draws = rng.standard_t(4, (2, 2000)) if kind == "heavy tails" else rng.normal(size=(2, 2000))
    if kind == "against a bound":
        draws[0] = np.abs(draws[0])
    if kind == "two modes":
        draws[:, :600] += 9
    ends = [corner.span(one) for one in draws]
    x, y = ((one - low) / (high - low) for one, (low, high) in zip(draws, ends, strict=True))
    for share, paths in zip((0.9, 0.5), corner._contours(x, y), strict=True):
        inside = np.any([Path(one).contains_points(np.column_stack([x, y])) for one in paths], 0)
        assert inside.mean() == pytest.approx(share, abs=0.03)
    assert len(corner._contours(x, y)[0]) == (2 if kind == "two modes" else 1)


def test_the_effective_spin_is_that_of_draws_of_the_components(tmp_path):
    priors = {"alpha": {"uniform": [2, 2.001]}, "beta": 2, "mmin": 5, "mmax": 80, "lamb": 0}
    priors |= {"mu_chi": 0.4, "sigma_chi": 0.04, "xi_spin": 0.7, "sigma_spin": 0.5}
    gw = {"simulate": {}, "mass": "truncated_power_law"}
    with runtime.double_precision():
        config = parse_config({"output": "out", "gw": gw, "priors": priors}, tmp_path, "")
        population, points = population_of(config)
        likelihood = CatalogueLikelihood(population, np.dtype("float32"))
        found = Distributions(likelihood, points[:32]).marginals["chi_eff"]
    rng, size = np.random.default_rng(0), 200_000
    least = 5 * rng.uniform(1 / 80, 1 / 5, size)
    ratio, spins = rng.uniform(least**3, 1) ** (1 / 3), rng.beta(2, 3, (2, size))
    aligned = 1 - np.abs(rng.normal(0, 0.5, (2, size)))
    spins *= np.where(rng.random(size) < 0.7, aligned, rng.uniform(-1, 1, (2, size)))
    drawn = np.sort((spins[0] + ratio * spins[1]) / (1 + ratio))
    below = np.searchsorted(drawn, found.edges[1:]) / size
    np.testing.assert_allclose(np.cumsum(found.masses[0]), below, atol=0.015)
