"""The commands of the tutorials, word for word."""

import re
import subprocess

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


def test_the_second_goes_from_a_new_model_to_its_figures(tmp_path):
    done = follow("tutorial-model.md", tmp_path)
    assert "Trusted" in done.stdout
    result = shardwise.load(tmp_path / "results-kinds")
    assert result.posterior["widths"].shape[2:] == (2,)
    shares = result.draws["subpopulations"]["share"]
    drawn = result.posterior["share"][0, shares["catalogue"].values]
    np.testing.assert_allclose(shares.sel(subpopulation="heavy"), drawn, atol=0.01)
    assert (
        min((tmp_path / name).stat().st_size for name in ("widths.pdf", "results-kinds/joint.pdf"))
        > 5000
    )
