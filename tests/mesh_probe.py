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
from shardwise.numerics.devices import SHARED, SPLIT, Devices  # noqa: E402
from shardwise.samplers.flow.sampler import FlowSampler, Settings  # noqa: E402
from shardwise.samplers.flow.training import Trainer  # noqa: E402
from shardwise.sampling import split_target, whole_target  # noqa: E402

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
    """On 4 devices, with 7 chains in groups of 2."""
    devices, compiled = Devices(jax.devices()), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
    )
    sampler = FlowSampler(whole_target(prior), 2, Settings(7, 100, lanes=2), devices, seed=1)
    sampler.start(np.zeros((7, 2)))
    counts = []
    while sampler.done < 140:
        sampler.advance()
        counts.append(len(compiled))
    own = sampler.programs

    def found(state):
        steps = (own.local, sampler.tuning), (own.jump, sampler.proposal)
        return [collectives(program, state, shared, None) for program, shared in steps]

    answer = {
        "collectives": found(sampler.state),
        "compilations_by_block": counts,
        "rows_per_device": [leaf.addressable_shards[0].data.shape[0] for leaf in sampler.state],
        "shape": sampler.chains(33).draws.shape,
    }
    own.compile(own.shardings._replace(accepted=devices.sharding(SHARED)))
    replicated = sampler.state._replace(accepted=devices.share(sampler.state.accepted))
    return answer | {"with_replicated_counter": found(replicated)}


def split(count):
    devices = Devices(jax.devices()[:count], data=count)
    target = split_target(prior, rows_likelihood, ROWS, devices)
    both = jax.value_and_grad(lambda x, data: target.log_density(x[None], data)[0])
    program = jax.jit(devices.manual(both, (SHARED, SPLIT), SHARED))
    value, gradient = devices.fetch(program(devices.share(np.array([0.3, -0.2])), target.data))

    trainer, rng = Trainer(2, Devices(jax.devices()[:count]), 1), np.random.default_rng(1)
    weights = trainer.train(rng, trainer.devices.share(trainer.start), ROWS[:, :2] ** 3)[0]
    copies = [np.array(shard.data) for shard in weights.addressable_shards]
    return {
        "value": float(value),
        "gradient": gradient.tolist(),
        "bytes_per_device": [shard.data.nbytes for shard in target.data[0][0].addressable_shards],
        "weights": copies[0].tolist(),
        "moved": float(np.abs(copies[0] - trainer.start[0]).max()),
        "copies_agree": all(np.array_equal(copy, copies[0]) for copy in copies),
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
