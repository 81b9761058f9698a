"""The commands of the tutorials, word for word."""

import re
import subprocess

import numpy as np
import pandas as pd
import release_files as files

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT


def follow(page, tmp_path):
    events, found, generated = files.simulated(events=8, samples=3000, injections=10_000)
    rng = np.random.default_rng(0)
    (tmp_path / "events").mkdir()
    for name, event in events.items():
        path = tmp_path / f"events/IGWN-GWTC3p0-v2-{name}_PEDataRelease_mixed_cosmo.h5"
        files.write_pesummary(path, files.redrawn(rng, event, "comoving", 400), "euclidean")
    files.write_injections(tmp_path / "injections.hdf5", found, generated, "o3_mixture")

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
    assert "C01:Mixed for 8 event(s)" in done.stdout
    assert re.search(r"ms per point .* Projected: [1-9] CPU-minute", done.stdout)
    assert "Log Bayes factor of truncated against peak" in done.stdout
    assert (tmp_path / "masses.pdf").stat().st_size > 5000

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
    assert len(list((tmp_path / "results").glob("**/input/*"))) == 8 + 1  # each file was read once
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
