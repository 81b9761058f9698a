"""What tests/test_mesh.py needs measured on several devices. Prints one line of JSON.

python mesh_probe.py --cores N, alone or as a task of `shardwise.processes.launch`.
"""

import json
import sys
from contextlib import nullcontext

from shardwise import runtime
from shardwise.pools import processes

runtime.claim(int(sys.argv[-1]), gpus=0)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

import shardwise  # noqa: E402
from shardwise.api.sampling import pool_of  # noqa: E402
from shardwise.inference.flows.flow import Flow  # noqa: E402
from shardwise.inference.hmc import sampler  # noqa: E402
from shardwise.inference.hmc.state import Settings  # noqa: E402
from shardwise.inference.hmc.target import Target  # noqa: E402
from shardwise.numerics.gaussian import Gaussian  # noqa: E402
from shardwise.pools.devices import OnDevices  # noqa: E402
from shardwise.program.devices import Devices  # noqa: E402

ROWS = np.random.default_rng(0).normal(size=(1001, 3))


def prior(x):
    return -0.5 * jnp.sum(x**2)


def rows_likelihood(x, rows):
    return -0.5 * (rows[:, 2] - rows[:, :2] @ x) ** 2


def blocks(devices, count, **options):
    """Of 37 chains: the last block's draws, and what each block asked of the pool and compiler."""
    start, compiled, calls, counts = np.zeros((37, 2)), [], [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
    )
    pool = pool_of(prior, None, None, devices, start)
    pool.call = lambda *given, call=pool.call: calls.append(1) or call(*given)
    target, settings = Target(pool, 37), Settings(1, 50, 8, devices=devices, **options)
    state = sampler.start(target, start)
    while state.block < count:
        state, made = sampler.advance(target, settings, state)
        counts.append([len(calls), len(compiled)])
    return {"draws": made.draws.tolist(), "counts": counts}


def of_five_shards(devices):
    """A few blocks of steps, with the same shards on any number of devices."""
    start, pieces = np.zeros((8, 2)), np.split(ROWS[:1000], 5)
    density = pool_of(prior, rows_likelihood, pieces[0], Devices.local(1), start).density

    def load(shard):
        return {"rows": (pieces[shard], np.ones(200, bool))}

    target = Target(OnDevices(density, load, 5, devices, 8), 8)
    state = sampler.start(target, start)
    while state.block < 4:
        state, made = sampler.advance(target, Settings(1, 50, 8), state)
    return made.draws.tolist()


def split(count):
    devices, x = Devices(jax.devices()[:count], data=count), np.array([[0.3, -0.2]])
    pool = pool_of(prior, rows_likelihood, ROWS, devices, x)
    found, rows = Target(pool, 1).visit(x), pool.arguments[1]["rows"][0]
    first, rng = Flow.untrained(Gaussian(np.zeros(2), np.eye(2)), 8), np.random.default_rng(1)
    weights = first.trained(
        rng, ROWS[:, :2] ** 3, None, 1.0, Devices(jax.devices()[:count])
    ).weights
    return {
        "value": float(found.log_density[0]),
        "gradient": found.gradient[0].tolist(),
        "bytes_per_device": [shard.data.nbytes for shard in rows.addressable_shards],
        "draws": of_five_shards(devices),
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
        result = {
            "with_jumps": blocks(Devices(jax.devices()), 10, jumps=True),
            "by_rows": [blocks(Devices(jax.devices()[:n]), 4)["draws"] for n in (1, 4)],
            "nuts": nuts(),
            "split": {count: split(count) for count in (1, 4)},
        }
    if jax.process_index() == 0:
        print("RESULT", json.dumps(result), flush=True)
