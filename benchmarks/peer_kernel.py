"""What the peers' samplers share: our GWTC-3 kernel, a meter on its calls, and a form of result."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import gwtc3
from benchmarks.common import data_folder

TARGET = 2000
BATCH = 32  # points to a call, at which our kernel is fastest


def reference():
    return pd.read_csv(data_folder() / "gw/gwtc3_reference_draws.csv.gz")


@dataclass(frozen=True)
class Kernel:
    """The priors are uniform within `bounds`, wherever both Beta shapes are above one."""

    bounds: dict[str, tuple[float, float]]
    max_variance: float
    data: Any
    exact: Callable
    """(dict of vectors, data) to the log-likelihood, which is −∞ beyond the variance cut."""
    uncut: Callable
    """(dict of vectors, data) to the uncut log-likelihood and its variance."""


def own_kernel():
    """The only function of the peers' benchmark that knows shardwise's internals."""
    import jax
    import jax.numpy as jnp

    from benchmarks.likelihood_speed import unsharded, values_at

    jax.config.update("jax_enable_x64", True)  # for the sums; the samples stay in float32
    likelihood, shard = unsharded()
    priors = likelihood.population.prior.scalars

    def exact(points, data):
        values = values_at(likelihood, points, data)
        return jnp.where(values["excess"] > 0, -jnp.inf, values["log_likelihood"])

    def uncut(points, data):
        values = values_at(likelihood, points, data)
        return values["log_likelihood"], values["variance"]

    bounds = {name: priors.bounds[name] for name in priors.free}
    return Kernel(bounds, likelihood.settings.max_variance, shard, exact, uncut)


def at_one_point(function, point, data):
    import jax

    batch = {name: value[None] for name, value in point.items()}
    return jax.tree.map(lambda values: values[0], function(batch, data))


def beta_shapes(point):
    mean = point["mu_chi"]
    total = mean * (1 - mean) / point["sigma_chi"] - 1
    return {"alpha_chi": mean * total, "beta_chi": (1 - mean) * total}


class Box:
    """The prior as a plain box, for samplers that take no constraints.

    Here `sigma_chi` is the fraction of the way to the largest variance that `mu_chi` allows. With
    the Jacobian the posterior is the same, and no call is wasted on a forbidden point.
    """

    def __init__(self, bounds):
        self.least = bounds["sigma_chi"][0]
        # The smaller mean at which m²(1 − m) / (1 + m), the largest variance, falls to the least.
        edge = float(np.sort(np.roots([-1, 1, -self.least, -self.least]).real)[1])
        self.bounds = bounds | {"mu_chi": (edge, 1 - edge), "sigma_chi": (0.0, 1.0)}

    def unfold(self, points):
        """The model's parameters, and the log of the Jacobian. Takes NumPy's or JAX's arrays."""
        xp = points["mu_chi"].__array_namespace__()
        near = xp.minimum(points["mu_chi"], 1 - points["mu_chi"])
        room = xp.maximum(near**2 * (1 - near) / (1 + near) - self.least, 1e-300)
        return points | {"sigma_chi": self.least + room * points["sigma_chi"]}, xp.log(room)


@dataclass
class Meter:
    """Splits a process's CPU time. What it is not told about is the sampler's own."""

    values: int = 0
    gradients: int = 0
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(["kernel_start_up", "in_kernel", "uncharged"], 0.0)
    )

    @contextmanager
    def timing(self, account):
        began = time.process_time()
        yield
        self.seconds[account] += time.process_time() - began

    def kernel(self):
        """Importing JAX counts as the kernel's start-up, as it does for gwpopulation."""
        with self.timing("kernel_start_up"):
            import jax

            jax.config.update("jax_enable_compilation_cache", False)
            return own_kernel()

    def log_likelihood(self, kernel, batch=BATCH):
        """The compiled, exact log-likelihood of a dict of vectors, in multiples of `batch`."""
        import jax

        names = list(kernel.bounds)

        def of_rows(rows, data):
            return kernel.exact(dict(zip(names, rows.T, strict=True)), data)

        with self.timing("kernel_start_up"):
            compiled = jax.jit(of_rows).lower(np.ones((batch, len(names))), kernel.data).compile()

        def evaluate(points):
            with self.timing("in_kernel"):
                rows = np.array([points[name] for name in names], float).T
                pieces = rows.reshape(-1, batch, len(names))
                values = np.concatenate([np.asarray(compiled(one, kernel.data)) for one in pieces])
            self.values += len(values)
            return values

        return evaluate

    def has_enough(self, draws, log_weights):
        """The benchmark's stopping rule, for which the sampler does not pay."""
        with self.timing("uncharged"):
            return least_ess(draws, np.exp(log_weights - log_weights.max())) >= TARGET

    def read(self):
        """The counts and times so far, since the process began."""
        own = time.process_time() - sum(self.seconds.values())
        return {"values": self.values, "gradients": self.gradients, "own": own} | self.seconds


def least_ess(draws, weights):
    """When a few draws hold all the weight, each parameter's ESS is noise, and can be enormous."""
    overall = kish_ess(weights)
    return overall if overall < 100 else gwtc3.least_weighted_ess(pd.DataFrame(draws), weights)


def kish_ess(weights):
    return float(weights.sum() ** 2 / (weights**2).sum())


def quality(draws, log_weights):
    """Of weighted draws: the least ESS, Pareto k, and the errors against the reference."""
    from arviz_stats.base import array_stats

    kept = np.isfinite(log_weights)
    draws, log_weights = pd.DataFrame(draws)[kept], log_weights[kept] - log_weights[kept].max()
    weights = np.exp(log_weights)
    median, width = gwtc3.draw_errors(
        draws.sample(400_000, replace=True, weights=weights, random_state=0)
    )
    return {
        "least_ess": least_ess(draws, weights),
        "ess": kish_ess(weights),
        # ArviZ takes log-likelihoods, whose negatives are the log-weights of cross-validation.
        "pareto_k": float(array_stats.psislw(-log_weights)[1]),
        "worst_median": float(median),
        "worst_width": float(width),
    }
