"""gwax's neural variational inference (Mould, Wolfe & Vitale 2025), on our kernel.

Its default flow is trained by its `trainer`, with a gradient at `mmax` and a tapered
variance cut, since a gradient sees neither edge. Draws of the flow are then weighted by the exact
likelihood, until the least ESS reaches the target.
"""

import time

import numpy as np

from benchmarks.peer_kernel import BATCH, Box, Meter, at_one_point, quality, reference

DRAWS = 64 * BATCH  # between two looks at the ESS
MOST_VALUES = 500_000
STEEPNESS = 100.0  # of the taper


def tapered(kernel):
    """The log-likelihood for training, with its gradient, at one point."""
    import jax

    def log_likelihood(point, data):
        value, variance = at_one_point(kernel.uncut, point, data)
        return value - STEEPNESS * jax.nn.relu(variance - kernel.max_variance) ** 2

    return jax.value_and_grad(log_likelihood)


class Likelihood:
    """As much of gwpopulation's interface as gwax's trainer uses."""

    def __init__(self, kernel, box):
        self.both, self.data, self.box, self.parameters = tapered(kernel), kernel.data, box, {}

    def ln_likelihood_and_variance(self):
        """The taper is in the value already, so the variance is given as zero."""
        import jax

        point, log_jacobian = self.box.unfold(self.parameters)
        fixed = jax.lax.stop_gradient(point)
        value, slopes = self.both(fixed, self.data)
        # gwax differentiates its loop over points, which would store all that the kernel computes.
        # The tangent plane has the same value and gradient, and leaves nothing to store.
        plane = value + sum(slopes[name] * (point[name] - fixed[name]) for name in point)
        return plane + log_jacobian, 0.0


def run(seed, steps=10_000, learning_rate=0.1):
    """One point to a step, as is gwax's default, for as many steps as in its GWTC-3 example."""
    meter = Meter()
    kernel = meter.kernel()
    import equinox
    import jax
    import optax
    from gwax.variational import importance, trainer

    box = Box(kernel.bounds)
    # Early draws may leave an event with no weight at all. Those steps are skipped.
    optimizer = optax.apply_if_finite(
        optax.chain(
            optax.clip_by_global_norm(1.0),
            optax.adam(optax.cosine_decay_schedule(learning_rate, steps)),
        ),
        max_consecutive_errors=steps,
    )
    training_key, key = jax.random.split(jax.random.key(seed))
    flow, _ = trainer(
        training_key,
        box.bounds,
        Likelihood(kernel, box),
        vmap=False,  # our kernel's gradient is fastest one point at a time
        steps=steps,
        optimizer=optimizer,
        print_rate=steps // 4,
    )
    jax.block_until_ready(flow)
    meter.gradients = steps
    book_gradients(meter, kernel)

    # Given no likelihood, gwax weights by the prior alone. Ours is added in whole batches.
    propose = equinox.filter_jit(
        lambda key, flow: importance(key, box.bounds, flow=flow, n=DRAWS, loop="vmap")
    )
    log_likelihood = meter.log_likelihood(kernel)
    draws, log_weights = {name: np.empty(0) for name in box.bounds}, np.empty(0)
    while meter.values < MOST_VALUES:
        proposed = jax.device_get(propose(jax.random.fold_in(key, meter.values), flow))
        points, log_jacobian = box.unfold(dict(zip(box.bounds, proposed["samples"].T, strict=True)))
        new = proposed["log_weights"] + log_jacobian + log_likelihood(points)
        draws = {name: np.append(draws[name], points[name]) for name in draws}
        log_weights = np.append(log_weights, new)
        if meter.has_enough(draws, log_weights):
            break
    return meter.read() | quality(draws, log_weights)


def book_gradients(meter, kernel, repeats=300):
    """Training is one compiled loop, so the kernel's share of it is timed apart, free of charge."""
    import jax

    def gradients(points, data):
        return jax.lax.map(lambda point: tapered(kernel)(point, data), points)

    with meter.timing("uncharged"):
        points = {name: values.to_numpy()[:repeats] for name, values in reference().items()}
        began = time.process_time()
        compiled = jax.jit(gradients).lower(points, kernel.data).compile()
        ready = time.process_time()
        jax.block_until_ready(compiled(points, kernel.data))
        each = (time.process_time() - ready) / repeats
    meter.seconds["kernel_start_up"] += ready - began
    meter.seconds["in_kernel"] += meter.gradients * each
