"""The peers of `benchmarks.large`, each on the whole table, in a process of its own.

python -m benchmarks.peer_table CASE PEER SECONDS OUT.npz

A sampler runs one chain, so that it pays for one warm-up. It stops at a least ESS of 2,000 or
after so many CPU seconds, and its sampling time is then scaled to that ESS. Diagnostics are free.
"""

import os
import sys
import time

import jax
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree

from benchmarks.large import CASES, TARGET, moments
from shardwise.inference.diagnostics import Chains, diagnose

FREE = []
"""The CPU seconds that do not count."""


def nuts(model, arguments):
    """In NumPyro's default precision, which is single."""
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=250, progress_bar=True)
    mcmc.warmup(jax.random.key(0), **arguments)
    yield None
    names = list(mcmc.last_state.z)
    while True:
        mcmc.run(mcmc.post_warmup_state.rng_key, **arguments)
        mcmc.post_warmup_state = mcmc.last_state
        yield {name: np.array(mcmc.get_samples()[name], float) for name in names}


def nutpie(model, arguments):
    """With its default adaptation, on NumPyro's log-density."""
    import nutpie
    from numpyro.infer.util import initialize_model
    from nutpie.compiled_pyfunc import from_pyfunc

    jax.config.update("jax_enable_x64", True)
    made = initialize_model(jax.random.key(0), model, model_kwargs=arguments)
    first, unravel = ravel_pytree(made.param_info.z)
    both = jax.jit(jax.value_and_grad(lambda x: -made.potential_fn(unravel(x))))
    constrain = jax.jit(lambda x: made.postprocess_fn(unravel(x)))

    def log_density(x):
        value, gradient = both(x)
        return float(value), np.array(gradient)

    compiled = from_pyfunc(
        len(first),
        lambda: log_density,
        lambda *_: lambda x: {"x": np.array(x)},
        [np.dtype(float)],
        [(len(first),)],
        ["x"],
    )
    draws = min(10**5, 2**25 // len(first))  # it makes room for them all at the start
    running = nutpie.sample(
        compiled, tune=400, draws=draws, chains=1, seed=1, progress_bar=False, blocking=False
    )
    seen, began = 0, None
    while True:
        time.sleep(0.5 if began is None else max(0.5, (time.time() - began) / 4))
        running.pause()
        asked = time.process_time()
        found = running.inspect()
        points = found["posterior"]["x"].values[0, seen:]
        rows = [constrain(x) for x in points]
        if rows:
            seen, began = seen + len(rows), began or time.time()
            draws = {name: np.array([row[name] for row in rows]) for name in made.param_info.z}
        FREE.append(time.process_time() - asked)
        if rows:
            yield None if seen == len(rows) else draws
        running.resume()


def newton(_, arguments):
    """For logistic regression: Newton's method, and importance sampling from a Student t."""
    from scipy import special, stats

    X, y = arguments["X"], arguments["y"]
    mode, rng = np.zeros(X.shape[1]), np.random.default_rng(0)
    for _ in range(8):
        chance = special.expit(X @ mode)
        curvature = (X.T * (chance * (1 - chance))) @ X + np.eye(len(mode)) / 2.5**2
        mode += np.linalg.solve(curvature, X.T @ (y - chance) - mode / 2.5**2)
    proposal = stats.multivariate_t(mode, np.linalg.inv(curvature), df=50, seed=rng)
    points = proposal.rvs(2200)
    log_weights = points @ (X.T @ y) - np.sum(points**2, 1) / 2 / 2.5**2 - proposal.logpdf(points)
    for at in range(0, len(X), 64):  # in pieces that stay in the cache
        log_weights -= np.log1p(np.exp(X[at : at + 64] @ points.T)).sum(axis=0)
    weights = special.softmax(log_weights)
    mean, ess = weights @ points, 1 / np.sum(weights**2)
    sd = np.sqrt(weights @ (points - mean) ** 2)
    return {"beta": np.array([mean, sd, sd / ess**0.5, sd / (2 * ess) ** 0.5])}, ess


def main(case, peer, seconds, out):
    numpyro.enable_validation(False)  # which would refuse a start that gives NaN, and not try again
    began = time.process_time()
    model, columns, constants = CASES[case]()
    FREE.append(time.process_time() - began)  # making the data
    if peer == "newton":
        found, ess = newton(model, columns)
        np.savez(out, seconds=time.process_time() - sum(FREE), ess=ess, **found)
        return
    parts, ess, checked = [], 0, 0
    for part in {"nuts": nuts, "nutpie": nutpie}[peer](model, columns | constants):
        now = time.process_time() - sum(FREE)
        if part is None:
            warm = now
            continue
        began, count = time.process_time(), sum(len(next(iter(one.values()))) for one in parts)
        parts.append(part)
        if (count > max(TARGET, 1.2 * checked)) or now > float(seconds):
            draws = {name: np.concatenate([one[name] for one in parts]) for name in part}
            flat = np.hstack([one.reshape(len(one), -1) for one in draws.values()])
            flat, zeros = flat[None, :, np.ptp(flat, axis=0) > 0], np.zeros((1, len(flat)))
            found = diagnose([Chains(flat, zeros, {"log_density": zeros})])
            ess, checked = min(found.bulk_ess, found.tail_ess), count
        FREE.append(time.process_time() - began)
        if ess >= TARGET or now > float(seconds):
            found = {name: moments(name, one[None]) for name, one in draws.items()}
            np.savez(out, seconds=warm + (now - warm) * TARGET / ess, ess=ess, **found)
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # nutpie's sampler is still running
