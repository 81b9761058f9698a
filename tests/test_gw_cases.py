"""Small analyses whose right answers are known, from the folder `cases` beside the real data."""

import shutil

import pandas as pd
import pytest

import shardwise
from shardwise import cli
from shardwise.io.config.loading import load_config
from shardwise.workflow.check import make_plan


@pytest.fixture
def case(real_data, tmp_path):
    def copy(name):
        if not (source := real_data.parent / "cases" / name).is_dir():
            pytest.skip(f"{source} is absent")
        return shutil.copytree(source, tmp_path / name, copy_function=shutil.copyfile)

    return copy


def loglike(folder, config):
    paths = [folder / config, folder / "points.csv", folder.parent / "out.csv"]
    assert cli.main(["loglike", *map(str, paths)]) == 0
    return pd.read_csv(paths[2]).log_likelihood.tolist()


def test_mixed_label(case):
    folder = case("mixed_label")
    assert loglike(folder, "config.yaml") == pytest.approx(loglike(folder, "sibling.yaml"))


def test_unused_threshold(case):
    folder = case("unused_threshold")
    assert make_plan(load_config(folder / "config.yaml")).description.facts["found"] == 731
    assert loglike(folder, "config.yaml") == pytest.approx(loglike(folder, "already_cut.yaml"))


def test_class_grid(case):
    """gwpopulation's values on NumPy, with Astropy's Planck15. Its own lowers each by 0.004."""
    right = [-24.0288, -22.7346, -22.6121, -22.8333]
    assert loglike(case("class_grid"), "config.yaml") == pytest.approx(right, abs=1e-4)


def test_class_stalls(case):
    """It finishes, and inspects fewer points than its rounds evaluated."""
    folder = case("class_stalls")
    result = shardwise.run(folder / "config.yaml", progress=False)
    # Its injections end at a redshift of 1.2, where heavy sources are still found.
    (reason,) = result.reasons
    assert "has none at `redshift` above 1.19" in reason
    sizes = result.draws["events"].sizes
    assert sizes["draw"] <= result.summary["likelihood_evaluations"] / 2
    # By quadrature of gwpopulation's densities on NumPy.
    assert result.summary["log_evidence"] == pytest.approx(-24.339, abs=0.05)
    for name, (mean, sd) in {"alpha": (2.792, 0.474), "mmax": (152.1, 26.8)}.items():
        assert float(result.posterior[name].mean()) == pytest.approx(mean, abs=0.1 * sd)


def test_inert_parameter(case):
    """By gwpopulation's `CosmoModel`, relative to H0 = 67.74."""
    folder = case("inert_parameter")
    found = dict(
        zip(pd.read_csv(folder / "points.csv").H0, loglike(folder, "config.yaml"), strict=True)
    )
    changes = [found[hubble] - found[67.74] for hubble in (40, 100, 140)]
    assert changes == pytest.approx([-0.43, -1.26, -1.65], abs=0.015)
