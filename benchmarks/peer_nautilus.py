"""nautilus's importance nested sampling (Lange 2023), on our kernel, in vectorised calls.

Its weighted draws are an estimate at any time, so it is stopped as soon as their least ESS reaches
the target, even while it still explores. Its manual asks more of a result for publication: an ESS
of 10,000, without the draws of the exploration.
"""

import numpy as np

from benchmarks.peer_kernel import BATCH, Box, Meter, quality

CALL = 3 * BATCH  # its default is 100
MOST_VALUES = 1_000_000


def run(seed, n_live=1000, n_networks=1):
    """Half its default live points, as the target is low. Its FAQ suggests fewer networks than the
    default four when there are fewer cores."""
    meter = Meter()
    kernel = meter.kernel()
    from nautilus import Sampler

    box, exact = Box(kernel.bounds), meter.log_likelihood(kernel)
    low, high = np.transpose(list(box.bounds.values()))

    def unfold(rows):
        return box.unfold(dict(zip(box.bounds, rows.T, strict=True)))

    def log_likelihood(rows):
        points, log_jacobian = unfold(rows)
        return exact(points) + log_jacobian

    sampler = Sampler(
        lambda cube: low + (high - low) * cube,
        log_likelihood,
        n_dim=len(low),
        n_live=n_live,
        n_networks=n_networks,
        n_batch=CALL,
        vectorized=True,
        seed=seed,
    )
    while meter.values < MOST_VALUES:
        sampler.run(n_eff=np.inf, n_like_max=sampler.n_like + 2 * CALL)
        with meter.timing("uncharged"):
            rows, log_weights, _ = sampler.posterior()
            draws = unfold(rows)[0]
        if meter.has_enough(draws, log_weights):
            break
    return meter.read() | quality(draws, log_weights) | {"explored": bool(sampler.explored)}
