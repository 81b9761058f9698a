"""On a real local Dask cluster, with one process per worker."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from distributed import Client, LocalCluster

import shardwise
from benchmarks import harness

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as c,
    ):
        yield c


def test_a_lost_worker_costs_nothing_and_the_draws_are_snakemakes(
    client, reference, tmp_path, capsys
):
    config = harness.write_regression(tmp_path)
    victim = next(iter(client.run(os.getpid).values()))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(shardwise.run, config, client=client)
        harness.wait_for(lambda: running.done() or list(tmp_path.glob("out/logs/sample-1.log")))
        os.kill(victim, signal.SIGKILL)
        assert running.result().trusted
    assert harness.same_result(tmp_path / "out", reference / "out")
    assert f"Dask dashboard: {client.dashboard_link}" in capsys.readouterr().err


def test_a_closure_is_a_model_and_shards_stay_on_their_workers(client, tmp_path):
    client.wait_for_workers(2)
    noise = 2.0

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), noise), obs=y)

    y = np.random.default_rng(0).normal(1, noise, 396)
    result = shardwise.fit(model, {"y": y}, shards=2, client=client.cluster, output=tmp_path)
    assert result.posterior["mu"].mean() == pytest.approx(y.sum() / 400, abs=0.005)
    assert result.posterior["mu"].std() == pytest.approx(0.1, rel=0.05)
    homes = [{log.read_text() for log in tmp_path.glob(f"logs/evaluate-*-{k}.log")} for k in (0, 1)]
    assert len(homes[0]) == len(homes[1]) == 1
    assert homes[0] != homes[1]


def test_the_config_can_name_a_scheduler(client, reference, tmp_path):
    config = harness.write_regression(
        tmp_path, cluster={"dask_scheduler": client.scheduler.address}
    )
    status, output = harness.command("run", config, cwd=tmp_path)
    assert status == 0, output
    assert "Dask dashboard" in output
    assert harness.same_result(tmp_path / "out", reference / "out")


def test_a_run_whose_workers_have_all_left_ends_with_a_message(tmp_path, capsys):
    config = harness.write_regression(tmp_path, cluster={"wait_minutes": 0.02})
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(shardwise.run, config, client=cluster)
        harness.wait_for(lambda: running.done() or list(tmp_path.glob("out/logs/sample-*.log")))
        cluster.scale(0)
        left = time.monotonic()
        with pytest.raises(shardwise.ShardwiseError, match=r"have left.*`cluster\.wait_minutes`"):
            running.result(timeout=300)
    (tmp_path / "delays.txt").write_text(f"all Dask workers gone|{time.monotonic() - left:.0f}\n")
    assert "All Dask workers have left. Waiting up to" in capsys.readouterr().err
