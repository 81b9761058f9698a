"""The commands of the tutorials, word for word."""

import re
import subprocess

import h5py
import numpy as np
import pandas as pd
import release_files as files

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT

STALE = "PowerLaw(alpha=2, minimum=1, maximum=100000.0)"
COMOVING = "bilby.gw.prior.UniformSourceFrame(minimum=1, maximum=1e5, cosmology='Planck15')"
O3, O4 = ("GW2001", "_PEDataRelease_mixed_cosmo.h5"), ("GW2406", "-combined_PEDataRelease.hdf5")
WAVEFORMS = dict.fromkeys(["C00:IMRPhenomXPHM-SpinTaylor", "C00:SEOBNRv5PHM"], COMOVING)
KINDS = [
    *[(*O3, {"C01:Mixed": None, "C01:IMRPhenomXPHM": STALE}, 0.01, 20)] * 4,
    *[(*O4, {"C00:Mixed": None} | WAVEFORMS, 0.01, 20)] * 3,
    (*O4, WAVEFORMS, 0.01, 20),
    (*O3, {"C01:Mixed": None}, 1.5, 20),  # marginal
    (*O3, {"C01:Mixed:NSBH:HighSpin": None}, 0.01, 1.5),
]


def follow(page, tmp_path):
    events, found, generated = files.simulated(events=10, samples=3000, injections=10_000)
    rng, listed = np.random.default_rng(0), []
    (tmp_path / "events").mkdir()
    for (name, event), (day, ending, labels, far, mass) in zip(events.items(), KINDS, strict=True):
        name, samples = day + name[6:], files.redrawn(rng, event, "comoving", 400)
        files.write_release(tmp_path / f"events/IGWN-v2-{name}{ending}", samples, labels)
        listed.append((name, name, 1, "GWTC", far, mass))
    files.write_event_table(tmp_path / "events.csv", listed, 2)
    files.write_injections(tmp_path / "injections.hdf", found, generated, "o4_polar_mixture")

    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S))
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=harness.ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_tutorial_goes_from_release_files_to_figures(tmp_path):
    done = follow("tutorial.md", tmp_path)
    assert "keeps 8 of 10 events" in done.stdout
    for read in ("C01:Mixed for 4", "C00:Mixed for 3", " + C00:SEOBNRv5PHM for 1"):
        assert read in done.stdout
    assert re.search(r"ms per point .* Projected: [1-9] CPU-minute", done.stdout)
    assert "Log Bayes factor of truncated against peak" in done.stdout
    assert min((tmp_path / name).stat().st_size for name in ("both.pdf", "masses.pdf")) > 5000

    batch = shardwise.load(tmp_path / "results")
    evidence = {name: one["log_evidence"] for name, one in batch.summary["analyses"].items()}
    (row,) = pd.read_csv(tmp_path / "results/comparison.csv").itertuples()
    assert np.isclose(row.log_bayes_factor, evidence["truncated"] - evidence["peak"])
    assert 0 < row.sampling_error < row.error
    assert set(batch.draws["truncated/posterior"].data_vars) == {
        "alpha",
        "beta",
        "mmin",
        "mmax",
        "lamb",
    }
    assert len(list((tmp_path / "results").glob("**/input/*"))) == 9 + 1  # each file was read once
    assert 'href="peak/report.html"' in (tmp_path / "results/report.html").read_text()
    status, output = harness.command("status", "analysis.yaml", cwd=tmp_path)
    assert (status, output.count("Trusted")) == (0, 2)


def test_the_second_goes_from_a_model_to_a_calibration_a_sensitivity_table_and_figures(tmp_path):
    done, output = follow("tutorial-model.md", tmp_path), tmp_path / "results-kinds"
    assert "Calibrated" in done.stdout
    ranks = pd.read_csv(output / "calibration.csv")[["alpha", "share", "widths[0]", "widths[1]"]]
    assert ranks.notna().sum().tolist() == [10] * 4

    result = shardwise.load(output / "main")
    assert result.posterior["widths"].shape[2:] == (2,)
    shares = result.draws["subpopulations"]["share"]
    drawn = result.posterior["share"][0, shares["catalogue"].values]
    np.testing.assert_allclose(shares.sel(subpopulation="heavy"), drawn, atol=0.01)
    alpha = result.posterior["alpha"].values.ravel()
    moved = np.average(alpha, weights=np.exp(-((alpha - 4) ** 2) / 2)) - alpha.mean()
    table = pd.read_csv(output / "sensitivity.csv", index_col="parameter")
    assert abs(table.loc["alpha", "shift"] - moved / alpha.std()) < 0.15

    priors = pd.read_csv(output / "main/parameters.csv", index_col=0).prior
    assert priors["share"] == "Beta(concentration1=1, concentration0=4)"
    assert priors["widths[1]"] == "LogUniform(low=0.1, high=1)"
    files = tmp_path / "widths.pdf", output / "main/joint.pdf", output / "calibration.pdf"
    assert min(one.stat().st_size for one in files) > 5000
    with h5py.File(tmp_path / "informed.h5") as file:
        assert [len(table) for table in file.values()] == [1000] * 8
        assert all("luminosity_distance" in table.dtype.names for table in file.values())
