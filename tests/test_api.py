"""What a notebook's user calls, and the cache that all of a user's fits share."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import shardwise
from benchmarks import harness
from shardwise import InputError, cli

X = np.linspace(-1, 1, 100)
DATA = {"x": X, "y": np.random.default_rng(3).normal(1000 + 2 * X)}


def level(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(1000, 10))), obs=y)


def line(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(1000, 10))
    numpyro.sample("y", dist.Normal(mean + numpyro.sample("slope", dist.Normal(0, 10)) * x), obs=y)


BATCH = {"shards": 2, "target_ess": 500, "analyses": {"level": None, "line": {"model": line}}}
# As `x` is centred, the posterior of the mean and that of the slope are independent normals.
MEAN = (DATA["y"].sum() + 10) / 100.01, 100.01**-0.5
SLOPE = X @ DATA["y"] / (X @ X + 0.01), (X @ X + 0.01) ** -0.5


@pytest.fixture(scope="module")
def batch():
    return shardwise.fit(level, DATA, progress=False, **BATCH)


def test_a_batch_without_a_folder_gives_each_member_whole(batch):
    assert list(batch.analyses) == ["level", "line"]
    one = batch["line"]
    assert (one.folder, one.trusted, one.analyses) == (None, True, {})
    assert (
        set(batch["level"].get_samples()) == set(batch["level"].summary["parameters"]) == {"mean"}
    )
    assert one.get_samples()["slope"].mean() == pytest.approx(SLOPE[0], abs=0.2 * SLOPE[1])
    predicted = one.predict({"x": np.array([0.0, 50.0])})["y"].mean("draw").values
    assert predicted == pytest.approx([MEAN[0], MEAN[0] + 50 * SLOPE[0]], abs=2)
    with pytest.raises(InputError, match="Did you mean 'line'"):
        batch["lines"]
    with pytest.raises(InputError, match=r"result\['level'\]"):
        batch.get_samples()


def test_the_printed_summary_has_each_parameter_and_the_verdict(batch, capsys):
    batch["line"].print_summary()
    header, *rows, _, verdict = capsys.readouterr().out.splitlines()
    assert header.split() == ["mean", "sd", "median", "5%", "95%"]
    assert [row.split()[0] for row in rows] == ["mean", "slope"]
    for row, (mean, sd) in zip(rows, (MEAN, SLOPE), strict=True):
        expected = [mean, sd, mean, mean - 1.645 * sd, mean + 1.645 * sd]
        assert list(map(float, row.split()[1:])) == pytest.approx(expected, abs=0.4 * sd)
    assert verdict.startswith("Trusted: ESS")
    batch.print_summary()
    assert "Log Bayes factor of line against level: +" in capsys.readouterr().out


def test_the_products_of_a_batch_are_made_again_wherever_it_lies(tmp_path, monkeypatch):
    monkeypatch.setattr("shardwise.runtime.claim", lambda cores: None)
    shardwise.fit(level, DATA, output=tmp_path / "a", products=False, progress=False, **BATCH)
    assert not list(tmp_path.rglob("*.html"))
    moved = shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("work"))
    assert cli.main(["report", str(moved)]) == 0
    assert 'href="line/report.html"' in (moved / "report.html").read_text()
    assert "slope" in (moved / "line/report.html").read_text()
    assert shardwise.load(moved)["line"].folder == moved / "line"
    with pytest.raises(InputError, match="Name a folder"):
        shardwise.fit(level, DATA, products=True)


def test_check_takes_what_fit_or_run_takes_and_writes_nothing(tmp_path, capsys):
    found = shardwise.check(
        line, DATA, shards=3, output=tmp_path / "out", sampling={"local": "hmc"}
    )
    assert (found.parameters, found.shards) == (2, 3)
    assert "`sampling.local` has no effect" in found.notes[0]
    assert "The input is in order: 100 rows; 2 parameters" in capsys.readouterr().out
    assert shardwise.check(harness.write_regression(tmp_path)).parameters == 3
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="'y'"):
        shardwise.check(line, DATA | {"y": np.where(X > 0.9, np.inf, X)})
    with pytest.raises(InputError, match="a model with `data`"):
        shardwise.check(line)


FIT = """
import jax, numpy, numpyro, shardwise
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))

def model(y):
    mean = numpyro.sample("mean", numpyro.distributions.Normal())
    numpyro.sample("y", numpyro.distributions.Normal(mean), obs=y)

before = dict(jax.config.values)
shardwise.check(model, {"y": numpy.arange(8.0)}, progress=False)
assert jax.config.values == before
jax.jit(lambda x: x + 1)(1)
print(events.count("cache_hits"), events.count("cache_misses"))
"""


def test_processes_share_a_private_cache_that_forgets_what_is_long_unused(tmp_path):
    folder = tmp_path / "shardwise/compiled"
    folder.mkdir(parents=True)
    for name, days in {"old-cache": 100, "recent-cache": 2}.items():
        (folder / name).write_text("program")
        os.utime(folder / name, (time.time() - days * 86_400,) * 2)
    variables = {name: one for name, one in harness.ENVIRONMENT.items() if "JAX_" not in name}
    variables["XDG_CACHE_HOME"] = str(tmp_path)
    (no_hits, compiled), (hits, misses) = (
        map(int, subprocess.check_output([sys.executable, "-c", FIT], env=variables).split())
        for _ in range(2)
    )
    assert (no_hits, misses) == (0, 0)
    assert hits == compiled > 0
    assert folder.stat().st_mode & 0o077 == 0
    assert [(folder / name).exists() for name in ("old-cache", "recent-cache")] == [False, True]
    assert len(list(folder.glob("jit*"))) == compiled  # and so not the user's own program


def test_blas_has_one_thread_during_a_fit_and_the_users_number_afterwards():
    def threads():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    def watched(y):
        seen.append(threads())
        level(y)

    seen = []
    with threadpool_limits(2):
        shardwise.fit(watched, DATA, shards=2, target_ess=500, progress=False)
        assert (seen[-1], threads()) == ({1}, {2})
