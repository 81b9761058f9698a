"""The peers of `benchmarks.populations`, on the GWTC-3 files. Prints one line of JSON.

PYTHON benchmarks/peer_populations.py {nuts | pixelpop | pixelpop_diagonal} DATA WARMUP SECONDS

One chain of NumPyro's NUTS, in its default single precision, warms up and then samples for so many
CPU seconds. It imports nothing of this project, so that pixelpop can have its own environment.
"""

import contextlib
import json
import runpy
import sys
import time
from functools import partial

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from astropy.cosmology import Planck15
from jax.scipy.special import logsumexp
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, init_to_median, init_to_value

COLUMNS = ["mass_1", "mass_ratio", "redshift", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "prior"]
CUT, Z_MAX, MASSES, SCALES = 2.0, 2.3, np.log([3, 150]), np.log([0.05, 5])


def read(folder):
    with xr.open_dataset(f"{folder}/gw/gwtc3_69bbh_1000samples.nc") as file:
        events = {n: np.array([one.sel(param=n) for one in file.values()], float) for n in COLUMNS}
    with h5py.File(f"{folder}/gw/o1o2o3_found_injections.h5") as file:
        totals = {name: float(file[name][()]) for name in ("total_generated", "analysis_time")}
        return events, {name: file[name][()] for name in COLUMNS}, totals


def curves(folder):
    """The function as it is written, with the soft wall that our chains start with."""
    population = runpy.run_path(f"{folder}/gw/curves.py")["population"]
    events, found, totals = read(folder)
    dataset = {name: np.append(events[name], found[name]) for name in COLUMNS}
    z, (count, size) = np.linspace(1e-6, Z_MAX, 2000), events["prior"].shape
    volume = Planck15.differential_comoving_volume(z).value / (1 + z)
    rest = np.log(np.interp(dataset["redshift"], z, volume, right=1e-30) / dataset["prior"])

    def model():
        logs = population(dataset) + rest
        sets = logs[: count * size].reshape(count, size), logs[count * size :]
        first, second = ([logsumexp(power * one, -1) for one in sets] for power in (1, 2))
        own, shared = (jnp.exp(two - 2 * one) for one, two in zip(first, second, strict=True))
        variance = jnp.sum(own - 1 / size) + count**2 * (shared - 1 / totals["total_generated"])
        wall = 50 * jnp.maximum(jnp.log(variance / CUT), 0) ** 2
        numpyro.deterministic("inside", variance <= CUT)
        numpyro.factor("likelihood", first[0].sum() - count * first[1] - wall)

    return NUTS(model, init_strategy=init_to_median)


def field(folder, **options):
    """With the acceptance that its own loop asks for."""
    from pixelpop.models.probabilistic import setup_probabilistic_model
    from pixelpop.utils import data

    def converted(samples):
        own = {name: jnp.array(samples[name]) for name in (*COLUMNS[:3], "prior")}
        own = data.convert_m1q_to_lm1m2(own)
        for name in names:
            own = data.clean_par(own, name, MASSES[0], MASSES[1] - 1e-6)
        return own

    names, (events, found, totals) = ["log_mass_1", "log_mass_2"], read(folder)
    given = data.PixelPopData(
        "field",
        converted(events),
        converted(found) | totals,
        names,
        ["redshift"],
        50,
        *(dict.fromkeys(names, end) for end in MASSES),
        priors={"lamb": ([-10, 10], dist.Uniform), "max_z": ([Z_MAX], dist.Delta)},
        UncertaintyCut=CUT**0.5,
        coupling_prior=(tuple(SCALES), dist.Uniform),
        **options,
    )
    given.preprocess_cosmology(Planck15)
    model, start = setup_probabilistic_model(given)
    bound = partial(model, given.posteriors, given.injections)
    return NUTS(bound, target_accept_prob=0.65, init_strategy=init_to_value(values=start))


def main(peer, folder, warmup, seconds):
    kernel = {
        "nuts": curves,
        "pixelpop": partial(field, marginalize_sigma=True),
        "pixelpop_diagonal": partial(field, diagonalize_icar=True),
    }[peer](folder)
    state = kernel.init(jax.random.key(0), int(warmup))
    step = jax.jit(lambda state: kernel.sample(state, (), {}))
    for _ in range(int(warmup)):
        state = jax.block_until_ready(step(state))
    warm, states = time.process_time(), []
    while time.process_time() < warm + float(seconds):
        states.append(state := jax.block_until_ready(step(state)))
    found = {"warm_up": warm, "sampling": time.process_time() - warm, "draws": len(states)}
    found["gradients"] = sum(int(one.num_steps) for one in states)
    constrain = jax.jit(kernel.postprocess_fn((), {}))
    draws = [constrain(one.z) for one in states]
    inside = [one for one in draws if one.get("inside", True)]
    flat = np.array([np.hstack([np.ravel(one[name]) for name in state.z]) for one in inside])
    sizes = effective_sample_size(flat[None].astype(float))
    sizes = np.where(sizes < 0, len(flat), sizes).clip(max=len(flat))
    return found | {"least_ess": sizes.min(), "median_ess": np.median(sizes)}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        result = main(*sys.argv[1:])
    print(json.dumps(result))
