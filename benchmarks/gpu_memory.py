"""Compile the likelihood for an H100, with no GPU, and show the size and memory of each call.

python -m benchmarks.gpu_memory [CASE ...] [--gigabytes 80]

It needs the `cuda` extra, whose compiler works from a description of the card. Nothing is run on
one, so there are no times. Serial steps are the terms of sums that it could not take in parallel.
"""

import argparse
import functools
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks import large
from benchmarks.common import ROOT, mock_catalogue, print_header, print_row
from shardwise import runtime
from shardwise.io.config.loading import parse_config
from shardwise.io.config.yaml_file import read_yaml
from shardwise.models.kinds import model_of
from shardwise.pools import evaluation
from shardwise.pools.worker import LocalPool, Worker
from shardwise.program import chunks
from shardwise.workflow.check import make_plan

CASES = {
    "gwtc3": lambda folder: read_yaml(ROOT / "config/gwtc3.yaml"),
    "events_1000": lambda folder: mock_catalogue(1000),
    "logistic_1m": lambda folder: large.write("logistic_1m", folder),
    "groups_10k": lambda folder: large.write("groups_10k", folder),
}
H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {major: 9 minor: 20} runtime_version {major: 13}
gpu_device_info {
  cuda_compute_capability {major: 9} core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 85000000000 memory_bandwidth: 3350000000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
JAX_SHARE = 0.75  # of a card's memory


class Sized(Exception):
    """The size of the calls has been chosen, and none is made."""


def measure(case, folder, card, gigabytes):
    config = CASES[case](folder) | {"output": "out", "shards": 1}
    plan = make_plan(parse_config(config, folder, ""))
    model, found = model_of(plan), {}
    model.split()
    x = np.broadcast_to(0.0, (10_000, plan.description.space.dimension))
    slopes = jax.tree.map(np.ones_like, LocalPool(Worker(model, 1)).totals(x[:32])[1])

    def needed(program, *arguments):
        def there(leaf):
            return jax.ShapeDtypeStruct(np.shape(leaf), jax.numpy.result_type(leaf), sharding=card)

        compiled = program.lower(*jax.tree.map(there, arguments)).compile()
        analysis = compiled.memory_analysis()
        trips = re.findall(r' while\(.*scatter.*trip_count":\{"n":"(\d+)', compiled.as_text())
        found["steps"] = sum(map(int, trips))
        return analysis.temp_size_in_bytes + analysis.output_size_in_bytes

    def points_per_call(usual, wanted, needed, choose=chunks.points_per_call):
        size = choose(usual, wanted, needed := functools.cache(needed))
        found["bytes"] = needed(size)
        return size

    def stop(function, points, size):
        raise Sized(size)

    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch.object(chunks, "_room", lambda: JAX_SHARE * gigabytes * 1e9 / 2),
        mock.patch.object(chunks, "bytes_needed", needed),
        mock.patch.object(chunks, "points_per_call", points_per_call),
        mock.patch.object(evaluation, "in_chunks", stop),
    ):
        jax.clear_caches()
        pool = LocalPool(Worker(model_of(plan), 1))
        requests = {
            "32 gradients": lambda: pool.gradients(x[:32], slopes),
            "10,000 values": lambda: pool.totals(x),
        }
        for name, request in requests.items():
            try:
                request()
            except Sized as sized:
                size = sized.args[0]
            print_row(case, name, size, f"{found['bytes'] / 1e9:.3g}", found["steps"])
    jax.clear_caches()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--gigabytes", type=float, default=80)
    arguments = parser.parse_args()
    [device] = topologies.get_topology_desc(
        "", "cuda", target_config=H100, topology="1x1x1"
    ).devices
    print_header("case", "request", "points in a call", "GB", "serial steps")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch, runtime.double_precision():
            card = jax.sharding.make_single_device_sharding(device)
            measure(case, Path(scratch), card, arguments.gigabytes)


if __name__ == "__main__":
    main()
