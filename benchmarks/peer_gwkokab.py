"""Time the gradient of GWKokab's likelihood for the GWTC-3 model. Prints one line of JSON.

It pins versions that conflict with ours, so it runs in an environment of its own, and imports
nothing of this project. Its Power Law + Peak differs from gwpopulation's in cutting the peak at
`mmax`, and it samples the rate.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from gwkokab import models
from gwkokab.inference.poissonlikelihood_utils import discrete_poisson_likelihood_fn
from gwkokab.models.utils import JointDistribution, ScaledMixture

ORDER = ["mass_1", "mass_ratio", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "redshift"]
given = np.load(sys.argv[1])
events = jnp.stack([given[f"events/{name}"] for name in ORDER], axis=-1)
found = jnp.stack([given[f"injections/{name}"] for name in ORDER], axis=-1)
generated, years = float(given["generated"]), float(given["years"])


def expected(population, samples, log_prior, T_obs):
    log_weights = population.log_prob(samples) - log_prior
    first, second = (jnp.exp(jax.nn.logsumexp(power * log_weights)) for power in (1, 2))
    return T_obs * first / generated, (T_obs / generated) ** 2 * (second - first**2 / generated)


def log_likelihood(p, events, found):
    checked = {"validate_args": True}
    names = ["alpha", "beta", "delta_m", "lam", "mpp", "mmax", "mmin", "sigpp"]
    parts = [
        models.SmoothedTwoComponentPrimaryMassRatio(*(p[name] for name in names), **checked),
        *[models.BetaFromMeanVar(p["mu_chi"], p["sigma_chi"], **checked)] * 2,
        models.GenericTiltModel(
            p["xi_spin"], 1.0, 1.0, p["sigma_spin"], p["sigma_spin"], **checked
        ),
        models.PowerlawRedshiftModel(2.3, p["lamb"], **checked),
    ]
    population = ScaledMixture(
        p["log_rate"][None], [JointDistribution(*parts, **checked)], **checked
    )
    selection = {"samples": found, "log_prior": jnp.log(given["injections/prior"]), "T_obs": years}
    groups = (events,), (jnp.log(given["events/prior"]),), (jnp.ones(events.shape[:2], bool),)
    counts = (jnp.full(len(events), events.shape[1]),)
    return discrete_poisson_likelihood_fn(population, expected, *groups, selection, counts, 2.0)


point = {key[6:]: jnp.array(float(given[key])) for key in given if key.startswith("point/")}
point["log_rate"] = jnp.log(17.0)
both = jax.jit(jax.value_and_grad(log_likelihood))
assert np.isfinite(both(point, events, found)[0])
start = time.process_time()
for _ in range(20):
    jax.block_until_ready(both(point, events, found))
print(json.dumps({"start_up": start, "gradient": (time.process_time() - start) / 20}))
