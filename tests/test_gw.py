"""The GW likelihood on the real data, against gwpopulation and the published draws."""

import json
import subprocess
import sys
from functools import reduce
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import yaml

from benchmarks import gwtc3
from benchmarks.common import ROOT
from shardwise import cli
from shardwise.core import density as core
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.config.loading import load_config
from shardwise.models.gw.simulation.simulate import TRUTH
from shardwise.models.kinds import model_of
from shardwise.numerics.statistics import merge
from shardwise.program.chunks import in_chunks
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

PUBLISHED = "gw/gwpopulation_at_100_draws.csv"


def gwtc3_config(folder, **settings):
    content = yaml.safe_load((ROOT / "config/gwtc3.yaml").read_text()) | {"output": "out"}
    (folder / "config.yaml").write_text(yaml.safe_dump(content | settings))
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def by_shards(real_data, tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("loglike"), {}
    for shards in (1, 4, 7):
        paths = [gwtc3_config(folder, shards=shards), real_data / PUBLISHED, folder / "out.csv"]
        assert cli.main(["loglike", *map(str, paths)]) == 0
        tables[shards] = pd.read_csv(folder / "out.csv")
    return tables


def test_loglike_agrees_with_gwpopulation_for_any_number_of_shards(by_shards, real_data):
    published = json.loads((real_data / "gw/gwtc3_plp_100_hypersamples.json").read_text())
    for table in by_shards.values():
        difference = table.log_likelihood - table.gwpopulation_log_likelihood
        assert np.abs(difference - difference.mean()).max() < 0.05
        assert np.abs(table.log_likelihood - by_shards[1].log_likelihood).max() < 0.001
        np.testing.assert_allclose(table.variance, table.gwpopulation_variance, rtol=0.005)
        assert np.median(table.selection / published["selection"]) == pytest.approx(1, abs=0.03)


def test_the_posterior_and_evidence_are_those_of_the_reference(by_shards, tmp_path):
    result = gwtc3.in_process(tmp_path)
    assert result.trusted, result.reasons
    assert result.summary["likelihood_evaluations"] < 20_000
    assert result.summary["least_ess"] == pytest.approx(gwtc3.least_ess_of(result), rel=0.02)
    assert 2000 <= min(result.summary["least_ess"], result.summary["ess"]) < 3500
    median, width = gwtc3.draw_errors(result.posterior.to_dataframe())
    assert median < 0.1
    assert width < 0.1
    evidence = by_shards[4].log_likelihood[0] + gwtc3.REFERENCE_LOG_EVIDENCE
    assert result.summary["log_evidence"] == pytest.approx(evidence, abs=0.1)
    assert r"$\sigma^2_\chi$ & {uniform(0.005" in (result.folder / "parameters.tex").read_text()


def test_loglike_agrees_with_the_installed_gwpopulation(by_shards, real_data):
    # In a process of its own, because gwpopulation changes JAX's global settings.
    script = f"""
import jax, pandas
from benchmarks import peer_gwpopulation, common
jax.config.update("jax_enable_x64", True)
peer = jax.jit(peer_gwpopulation.likelihood(common.data_folder(), grid=(2000, 1000)))
points = pandas.read_csv(common.data_folder() / {PUBLISHED!r}).iloc[::5, :13]
print([float(peer(point)[0]) for point in points.to_dict("records")])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    difference = by_shards[4].log_likelihood[::5] - json.loads(output.splitlines()[-1])
    assert np.abs(difference - difference.mean()).max() < 0.05


def test_loglike_with_a_free_hubble_constant_agrees_with_gwpopulations_cosmo_model(
    real_data, tmp_path
):
    points = pd.read_csv(real_data / PUBLISHED).iloc[::10, :13]
    points.assign(H0=np.linspace(30, 130, 10), Om0=np.tile([0.2, 0.45], 5)).to_csv(
        tmp_path / "in.csv", index=False
    )
    script = f"""
import jax, pandas
from benchmarks import peer_gwpopulation, common
jax.config.update("jax_enable_x64", True)
peer = jax.jit(peer_gwpopulation.likelihood(common.data_folder(), (2000, 1000), sirens=True))
points = pandas.read_csv({str(tmp_path / "in.csv")!r})
print([float(peer(point)[0]) for point in points.to_dict("records")])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    config = gwtc3_config(
        tmp_path, priors={"H0": {"uniform": [20, 140]}, "Om0": {"uniform": [0, 1]}}
    )
    assert (
        cli.main(["loglike", *map(str, [config, tmp_path / "in.csv", tmp_path / "out.csv"])]) == 0
    )
    difference = pd.read_csv(tmp_path / "out.csv").log_likelihood - json.loads(
        output.splitlines()[-1]
    )
    print(f"largest difference: {np.abs(difference - difference.mean()).max():.3f}")
    assert np.abs(difference - difference.mean()).max() < 0.05


def statistics(likelihood, points, shard):
    density = likelihood.density
    at = jax.jit(
        lambda points, shard: core.statistics(density.terms, density.prepare(points), shard)
    )
    return in_chunks(lambda points: at(points, shard), points, density.points_at_once(shard))


def test_float32_weights_move_the_likelihood_by_under_a_thousandth(real_data, tmp_path):
    plan = make_plan(load_config(gwtc3_config(tmp_path)))
    draws = pd.read_csv(real_data / "gw/gwtc3_reference_draws.csv.gz", nrows=256)
    points = {name: draws[name].to_numpy() for name in draws}
    kind = model_of(plan)
    kind.split()
    with jax.enable_x64(True):
        likelihood = kind.likelihood
        shards = [likelihood.shard(*storage.load(plan.shard_file(k))) for k in range(4)]
        summed = reduce(merge, (statistics(likelihood, points, shard) for shard in shards))
    fast, exact = likelihood.density.log_likelihood(summed), log_likelihood(plan, points)
    assert np.abs(fast["log_likelihood"] - exact["log_likelihood"]).max() < 0.001
    assert np.exp(plan.description.facts["log_kept_fraction"]) == pytest.approx(0.139, abs=0.001)
    # The cut is on the total: no shard alone comes near it.
    assert (fast["excess"] <= 0).mean() > 0.98
    assert (likelihood.detections.cuts.excess(fast | {"variance": fast["variance"] + 2}) > 0).all()


def test_an_accelerator_gives_the_same_sums(tmp_path, monkeypatch):
    """The code that a GPU takes, run on the CPU."""
    sizes = {"events": 5, "samples": 100, "injections": 2000}
    config = Config(output=str(tmp_path), shards=1, gw={"simulate": sizes, "max_variance": 100})
    plan = make_plan(config)
    model_of(plan).split()
    points = {name: np.linspace(0.9, 1.1, 100) * value for name, value in TRUTH.items()}
    with jax.enable_x64(True):
        likelihood = model_of(plan).likelihood
        shard = likelihood.shard(*storage.load(plan.shard_file(0)))
        on_cpu = statistics(likelihood, points, shard)
        device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**24})
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(jax, "local_devices", lambda: [device])
        on_gpu = statistics(likelihood, points, shard)
    for name, values in on_cpu.items():
        np.testing.assert_allclose(on_gpu[name], values, rtol=1e-4)
