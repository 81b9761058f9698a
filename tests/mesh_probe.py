"""What tests/test_mesh.py needs measured on several devices. Prints one line of JSON.

python mesh_probe.py --cores N, alone or as a task of `shardwise.processes.launch`.
"""

import json
import re
import sys
from contextlib import nullcontext

from shardwise import runtime
from shardwise.pools import processes

runtime.claim(int(sys.argv[-1]), gpus=0)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

import shardwise  # noqa: E402
from shardwise.api.sampling import split_target, whole_target  # noqa: E402
from shardwise.inference.flows.flow import Flow  # noqa: E402
from shardwise.inference.hmc import sampler  # noqa: E402
from shardwise.inference.hmc.state import Settings  # noqa: E402
from shardwise.numerics.gaussian import Gaussian  # noqa: E402
from shardwise.program.devices import SHARED, SPLIT, Devices  # noqa: E402

jax.config.update("jax_enable_compilation_cache", False)
ROWS = np.random.default_rng(0).normal(size=(1001, 3))


def prior(x):
    return -0.5 * jnp.sum(x**2)


def rows_likelihood(x, rows):
    return -0.5 * (rows[:, 2] - rows[:, :2] @ x) ** 2


def collectives(program, *arguments):
    text = program.lower(*arguments).compile().as_text()
    kinds = (
        "all-reduce|all-gather|all-to-all|collective-permute|collective-broadcast|reduce-scatter"
    )
    return sorted(set(re.findall(rf" ({kinds})(?:-start)?\(", text)))


def programs():
    """On 4 devices, with 37 chains in groups of 8."""
    devices, compiled = Devices(jax.devices()), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
    )
    target = whole_target(prior).target(devices, 37)
    settings = Settings(1, 50, 8, jumps=True, devices=devices)
    state, counts = sampler.start(target, np.zeros((37, 2))), []
    while state.block < 10:
        state, made = sampler.advance(target, settings, state)
        counts.append(len(compiled))

    groups, of_rows = np.zeros((4, 8, 2)), Devices(jax.devices(), data=2)
    split_data = split_target(prior, rows_likelihood, ROWS, of_rows)
    return {
        "collectives": [
            collectives(one, devices.deal(groups), None)
            for one in whole_target(prior).programs(devices)
        ],
        "with_split_data": [
            collectives(one, of_rows.deal(groups), split_data.data)
            for one in split_data.programs(of_rows)
        ],
        "compilations_by_block": counts,
        "shape": made.draws.shape,
    }


def split(count):
    devices = Devices(jax.devices()[:count], data=count)
    target = split_target(prior, rows_likelihood, ROWS, devices)
    both = jax.value_and_grad(lambda x, data: target.log_density(x[None], data)[0])
    program = jax.jit(devices.manual(both, (SHARED, SPLIT), SHARED))
    value, gradient = devices.fetch(program(devices.share(np.array([0.3, -0.2])), target.data))

    first, rng = Flow.untrained(Gaussian(np.zeros(2), np.eye(2)), 8), np.random.default_rng(1)
    weights = first.trained(
        rng, ROWS[:, :2] ** 3, None, 1.0, Devices(jax.devices()[:count])
    ).weights
    return {
        "value": float(value),
        "gradient": gradient.tolist(),
        "bytes_per_device": [shard.data.nbytes for shard in target.data[0].addressable_shards],
        "weights": weights.tolist(),
        "moved": float(np.abs(weights - first.weights).max()),
    }


def nuts():
    """Three chains on two rows of two devices each."""
    options = {"log_likelihood": rows_likelihood, "data": ROWS, "data_devices": 2}
    found = shardwise.sample(
        prior, [0, 0], sampler="nuts", chains=3, warmup=200, draws=700, **options
    )
    return {
        "mean": found.draws.mean((0, 1)).tolist(),
        "sd": found.draws.std((0, 1)).tolist(),
        "ess": found.summary["ess"],
    }


with processes.joined(0) if processes.is_task() else nullcontext(), runtime.double_precision():
    if processes.is_task():
        result = split(2)
    else:
        result = programs() | {
            "nuts": nuts(),
            "split": {count: split(count) for count in (1, 2, 4)},
        }
    if jax.process_index() == 0:
        print("RESULT", json.dumps(result), flush=True)
