"""On a real local Dask cluster, with one process per worker."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import shardwise
from benchmarks import harness
from benchmarks.common import moment_errors
from shardwise.models.outcome import scalar_columns
from shardwise.pools.dask import deal

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as c,
    ):
        yield c


@pytest.mark.parametrize("leads", [False, True])
def test_a_lost_worker_costs_nothing_and_the_draws_are_snakemakes(
    leads, client, reference, tmp_path, capsys
):
    client.wait_for_workers(2)
    harness.copy_samples(reference, tmp_path)
    pids = client.run(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(shardwise.run, tmp_path / "config.yaml", client=client)
        harness.wait_for(lambda: running.done() or list(tmp_path.glob("out/work/rounds-*/*.npz")))
        leader = (tmp_path / "out/logs/refine.log").read_text().split()[1]
        [victim] = (address for address in pids if (address == leader) == leads)
        os.kill(pids[victim], signal.SIGKILL)
        assert victim not in [place["node"] for place in running.result().summary["tasks"]]
    assert harness.same_result(tmp_path / "out", reference / "out")
    assert f"Dask dashboard: {client.dashboard_link}" in capsys.readouterr().err


def test_each_worker_reads_only_its_own_shards_while_chains_run(client, reference, tmp_path):
    def listen(dask_worker):
        def note(event, given):
            if event == "open" and str(given[0]).startswith(f"{tmp_path}/out/work/shards-"):
                dask_worker.reads.append((time.time(), Path(given[0]).name))

        dask_worker.reads = []
        sys.addaudithook(note)

    client.wait_for_workers(2)
    harness.copy_samples(reference, tmp_path)
    config = harness.write_regression(
        tmp_path, refinement={"method": "hmc", "warmup": 100}, target_ess=800
    )
    client.run(listen)
    found = shardwise.run(config, client=client)
    ended = max(path.stat().st_mtime for path in tmp_path.glob("out/work/*/round-*/query.npz"))
    reads = client.run(lambda dask_worker: dask_worker.reads)
    early = {node: [name for at, name in own if at < ended] for node, own in reads.items()}
    assert sorted(early.values()) == [["shard-0.npz"], ["shard-1.npz"]]  # and each once
    assert found.summary["method"] == "hmc"
    assert found.trusted
    both = found, shardwise.load(reference / "out")
    assert max(moment_errors(*(scalar_columns(one.posterior) for one in both))) < 0.2


@given(st.integers(1, 30), st.lists(st.sets(st.sampled_from("abcdef"), min_size=1), max_size=5))
def test_shards_are_dealt_evenly_and_leave_only_a_worker_with_too_many(shards, clusters):
    homes = {}
    for workers in map(sorted, clusters):
        before, homes = homes, deal(homes, workers, shards)
        assert sorted(shard for own in homes.values() for shard in own) == list(range(shards))
        assert np.ptp(list(map(len, homes.values()))) <= 1
        for worker in workers:
            old, new = set(before.get(worker, [])), set(homes[worker])
            assert old <= new or new <= old


def test_a_closure_is_a_model(client, tmp_path):
    client.wait_for_workers(2)
    noise = 2.0

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), noise), obs=y)

    y = np.random.default_rng(0).normal(1, noise, 396)
    result = shardwise.fit(model, {"y": y}, shards=2, client=client.cluster, output=tmp_path)
    assert result.posterior["mu"].mean() == pytest.approx(y.sum() / 400, abs=0.005)
    assert result.posterior["mu"].std() == pytest.approx(0.1, rel=0.05)
    assert [place["shards"] for place in result.summary["tasks"]] == [[0], [1]]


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
