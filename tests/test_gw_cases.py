"""Small analyses as users have written them, against answers by NumPy and Astropy."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import release_files as files
import yaml
from astropy.cosmology import FlatLambdaCDM, Planck15
from scipy import stats
from scipy.special import logsumexp
from test_gw_products import EVENTS, FIXED, FOUND, GENERATED, weights

import shardwise
from shardwise import cli

FEW = list(EVENTS.values())[:4]
POINT = {"alpha": 2.5, "mpp": 34.0, "lamb": 2.0}
SIREN = """
import gwpopulation

gwpopulation.set_backend("jax")
redshift = gwpopulation.models.redshift.PowerLawRedshift(cosmo_model="FlatLambdaCDM")
"""


def config_of(folder, priors, **gw):
    files.write_catalogue(folder / "events.nc", {f"e{at}": one for at, one in enumerate(FEW)})
    files.write_injections(folder / "found.h5", FOUND, GENERATED, "plain")
    given = {"events": "events.nc", "injections": "found.h5", "spin": "none"} | gw
    content = {"output": "out", "shards": 1, "gw": given, "products": False, "target_ess": 1500}
    (folder / "config.yaml").write_text(yaml.safe_dump(content | {"priors": FIXED | priors}))
    return folder / "config.yaml"


def loglike(config, **points):
    pd.DataFrame(points).to_csv(config.parent / "points.csv", index=False)
    paths = [config, config.parent / "points.csv", config.parent / "out.csv"]
    assert cli.main(["loglike", *map(str, paths)]) == 0
    return pd.read_csv(paths[2]).log_likelihood.to_numpy()


def by_hand(point, events=FEW, found=FOUND):
    each = [weights(one, point).mean() for one in events]
    return np.log(each / (weights(found, point).sum() / GENERATED)).sum()


def test_a_mixed_label_has_the_prior_that_its_analyses_record_and_not_the_default(tmp_path):
    prior = "bilby.gw.prior.UniformSourceFrame(minimum=1, maximum=1e5, cosmology='Planck15')"
    for at, event in enumerate(FEW):
        path = tmp_path / f"GW23070{at + 1}_120000-combined_PEDataRelease.hdf5"
        files.write_release(path, event, {"C00:Mixed": None, "C00:SEOBNRv5PHM": prior})
    stated = {"*_cosmo.h5": "comoving", "default": "euclidean"}
    free = POINT | {"lamb": {"uniform": [-5, 5]}}
    config = config_of(tmp_path, free, events="*.hdf5", labels="C00:Mixed", sampling_prior=stated)
    events = [files.with_prior(one, "comoving") for one in FEW]
    right = [by_hand(POINT | {"lamb": lamb}, events) for lamb in (-4, 4)]
    assert np.diff(loglike(config, lamb=[-4, 4])) == pytest.approx(np.diff(right), abs=0.005)


def test_a_class_of_gwpopulation_is_fitted_and_inspected_at_few_draws(tmp_path):
    mass = "gwpopulation.models.mass:SinglePeakSmoothedMassDistribution"
    config = config_of(tmp_path, POINT | {"alpha": {"normal": [2.5, 0.4]}}, mass=mass)
    result = shardwise.run(config, progress=False)
    assert result.trusted, result.reasons
    grid = np.arange(0.05, 5, 0.1)
    heights = np.array([by_hand(POINT | {"alpha": alpha}) for alpha in grid])
    heights += stats.norm.logpdf(grid, 2.5, 0.4)
    assert result.summary["log_evidence"] == pytest.approx(logsumexp(heights, b=0.1), abs=0.05)
    mean, draws = np.average(grid, weights=np.exp(heights)), result.posterior["alpha"]
    assert draws.mean() == pytest.approx(mean, abs=0.1 * draws.std().item())
    assert az.psense(result.draws)["alpha"] > 0.05  # four events cannot outweigh that prior
    each = result.draws["log_likelihood"]["events"]
    assert each.sizes["draw"] == 1000 < draws.size
    total = result.draws["sample_stats"]["log_likelihood"].sel(draw=each["draw"])
    np.testing.assert_allclose(each.sum("event"), total, atol=2e-3)


def test_the_hubble_constant_of_a_class_of_gwpopulation_moves_the_sources(tmp_path):
    (tmp_path / "siren.py").write_text(SIREN)
    free = POINT | {"H0": {"uniform": [30, 150]}, "Om0": Planck15.Om0}
    config, z = config_of(tmp_path, free, redshift="siren.py:redshift"), np.geomspace(1e-4, 9, 3000)

    def moved(samples, other):
        """The same detections in another universe, with their density there."""
        here, there = (one.luminosity_distance(z).value for one in (Planck15, other))
        same = np.interp(here, there, z)
        own = np.interp(samples.redshift, z, same)
        ratio = (1 + samples.redshift) / (1 + own)
        prior = samples.prior / ratio / np.interp(samples.redshift, z, np.gradient(same, z))
        return samples.assign(mass_1=samples.mass_1 * ratio, redshift=own, prior=prior)

    right = []
    for other in (FlatLambdaCDM(hubble, Planck15.Om0) for hubble in (50, 90)):
        right.append(by_hand(POINT, [moved(one, other) for one in FEW], moved(FOUND, other)))
    assert abs(np.diff(right)) > 0.1
    assert np.diff(loglike(config, H0=[50, 90])) == pytest.approx(np.diff(right), abs=0.015)
