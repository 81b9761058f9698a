"""NumPyro's NUTS on our kernel, timed for a while, with its cost scaled to the target.

It is given a start in the posterior and the posterior's covariance, and is charged no warm-up.
"""

import time

import numpy as np

from benchmarks.peer_kernel import TARGET, Meter, at_one_point, beta_shapes, reference

WARM_UP = 60


def run(seed, seconds):
    meter = Meter()
    kernel = meter.kernel()
    import jax
    import jax.numpy as jnp
    from numpyro.diagnostics import effective_sample_size
    from numpyro.infer.hmc import hmc
    from scipy.special import ndtri

    low, high = np.transpose(list(kernel.bounds.values()))
    points = ndtri((reference()[list(kernel.bounds)].to_numpy() - low) / (high - low))

    def potential(x, data):
        """In the space where the prior is a standard normal."""
        values = low + (high - low) * jax.scipy.special.ndtr(x)
        point = dict(zip(kernel.bounds, values, strict=True))
        allowed = jnp.minimum(*beta_shapes(point).values()) > 1
        return jnp.where(allowed, x @ x / 2, jnp.inf) - at_one_point(kernel.exact, point, data)

    start, once = hmc(potential_fn_gen=lambda data: lambda x: potential(x, data))
    options = {
        "step_size": 0.1,
        "adapt_mass_matrix": False,
        "dense_mass": True,
        "max_tree_depth": 6,
        "inverse_mass_matrix": np.cov(points.T),
        "trajectory_length": None,
        "rng_key": jax.random.PRNGKey(seed),
    }
    with meter.timing("kernel_start_up"):  # nearly all of it compiles the kernel's gradient
        first = jax.jit(lambda x, data: start(x, WARM_UP, model_args=(data,), **options))
        step = jax.jit(lambda state, data: once(state, model_args=(data,)))
        state = first(points[0], kernel.data)
        state = jax.block_until_ready(step(step(state, kernel.data), kernel.data))
    with meter.timing("uncharged"):
        for _ in range(WARM_UP - 2):
            state = step(state, kernel.data)
        jax.block_until_ready(state)
    draws, deadline = [], time.process_time() + seconds
    with meter.timing("in_kernel"):
        while time.process_time() < deadline:
            state = step(state, kernel.data)
            draws.append(np.array(state.z))
            meter.gradients += int(state.num_steps)
    found = meter.read() | {"own": 0.0}  # its imports, which must not be scaled up
    sizes = effective_sample_size(np.array([draws]))
    # A short chain's estimate can be negative, or above its length.
    least = float(np.where(sizes < 0, len(draws), sizes).clip(max=len(draws)).min())
    return found | {"least_ess": least, "scale": TARGET / least}
