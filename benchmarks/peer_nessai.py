"""nessai through bilby, on our kernel, to which bilby passes one point at a time.

A nested sampler cannot stop at a given ESS. Its cost and its ESS both grow about in proportion to
the live points, so it runs to its end, and its cost is scaled to the target.
"""

import logging
import tempfile

import numpy as np

from benchmarks.peer_kernel import TARGET, Meter, beta_shapes, quality


def run(seed, nlive=500):
    meter = Meter()
    kernel = meter.kernel()
    import bilby

    logging.getLogger("bilby").setLevel(logging.ERROR)
    exact = meter.log_likelihood(kernel, batch=1)

    class StandIn(bilby.Likelihood):
        def log_likelihood(self, parameters):
            return float(exact(parameters)[0])

    kinds = bilby.core.prior
    priors = {name: kinds.Uniform(*ends) for name, ends in kernel.bounds.items()}
    priors |= dict.fromkeys(["alpha_chi", "beta_chi"], kinds.Constraint(1, np.inf))
    priors = kinds.PriorDict(priors, conversion_function=lambda p: dict(p) | beta_shapes(p))
    with tempfile.TemporaryDirectory() as scratch:
        nested = bilby.run_sampler(
            StandIn(),
            priors,
            sampler="nessai",
            nlive=nlive,
            outdir=scratch,
            seed=seed,
            plot=False,
            save=False,
            nessai_plot=False,
        ).nested_samples
    found = meter.read()
    with np.errstate(divide="ignore"):
        found |= quality(nested[list(kernel.bounds)], np.log(nested["weights"].to_numpy()))
    return found | {"scale": TARGET / found["least_ess"]}
