"""Trace once, compile once: what fits share, and what they must not."""

import subprocess
import sys
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwise
from shardwise import runtime
from shardwise.io.config import Config
from shardwise.program import compiled
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

CALLS = []
pytestmark = pytest.mark.usefixtures("programs_stay")


@contextmanager
def compilations():
    """The programs that JAX compiled or fetched from its cache on disk."""
    names = []

    def listen(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def line_with(centre, width, noise):
    def model(x, y):
        CALLS.append(1)
        slope = numpyro.sample("slope", dist.Normal(centre, width))
        numpyro.sample("y", dist.Normal(slope * x, noise), obs=y)

    return model


def assert_exact(result, data, centre, width, noise):
    precision = width**-2 + data["x"] @ data["x"] / noise**2
    mean = (centre / width**2 + data["x"] @ data["y"] / noise**2) / precision
    draws, error = result.get_samples()["slope"], 4 / result.summary["ess"] ** 0.5
    assert result.trusted
    assert draws.mean() == pytest.approx(mean, abs=error * precision**-0.5)
    assert draws.std() == pytest.approx(precision**-0.5, rel=error)


@pytest.mark.parametrize("method", ["importance", "hmc"])
def test_a_second_fit_with_other_priors_constants_and_data_compiles_nothing(method):
    counts = []
    for seed, numbers in enumerate([(0, 10, 1), (3, 0.05, 2.0)]):
        x, y = np.random.default_rng(seed).normal(size=(2, 236))
        data, options = {"x": x, "y": y}, {"refinement": {"method": method}, "progress": False}
        with compilations() as names:
            result = shardwise.fit(line_with(*numbers), data, seed=seed, **options)
        assert_exact(result, data, *numbers)
        counts.append(names)
    assert counts[0]
    assert counts[1] == []
    assert len(counts[0]) <= 13


def test_the_model_is_called_a_few_times_however_many_the_shards_and_rounds():
    x, y = np.random.default_rng(0).normal(size=(2, 236))
    counts = []
    for options in ({"shards": 2}, {"shards": 4, "draws_per_round": 400}):
        CALLS.clear()
        result = shardwise.fit(line_with(0, 10, 1), {"x": x, "y": y}, progress=False, **options)
        counts.append(len(CALLS))
    assert result.summary["rounds"] > 4
    assert counts[0] == counts[1] <= 20


def test_a_changed_prior_bound_or_fixed_value_of_a_population_compiles_nothing(tmp_path):
    fixed = {"lam": 0.1, "mpp": 34, "sigpp": 3.6, "delta_m": 4.8, "beta": 1.1, "lamb": 2.7}
    changed = {"sigpp": 5.5, "mmin": {"uniform": [2.5, 9]}, "alpha": {"uniform": [0, 7]}}
    gw = {"simulate": {"events": 8, "samples": 200, "injections": 3000}, "spin": "none"}
    counts, values, point = [], [], {"alpha": 3.0, "mmin": 4.0, "mmax": 90.0}
    for at, priors in enumerate([fixed, fixed | changed]):
        config = Config(output=str(tmp_path / str(at)), shards=1, gw=gw, priors=priors)
        with compilations() as names:
            found = log_likelihood(make_plan(config), {n: np.array([x]) for n, x in point.items()})
        counts.append(names)
        values.append(found["selection"][0])
    assert counts[0]
    assert counts[1] == []
    assert values[0] != values[1]


STEPS = [
    lambda x, a: x * a + 2,
    lambda x, a: jnp.abs(x) ** a,
    lambda x, a: jnp.where(x > a, x, a),
    lambda x, a: jnp.logaddexp(x, a),
    lambda x, a: x @ (np.eye(3) + a),
    lambda x, a: x[np.array([2, 0, int(a) % 3])],
    lambda x, a: jax.lax.scan(lambda c, one: (c * a + one, c), 0.0, x)[1],
    lambda x, a: jax.lax.cond(x[0] > 0, lambda: x + a, lambda: x - a),
    lambda x, a: jnp.roll(x, int(a)),
]


@jax.jit
def value_and_gradient(function, x):
    return jax.value_and_grad(function.__call__)(x)


@settings(max_examples=6)
@given(st.lists(st.sampled_from(STEPS), min_size=3, max_size=5))
def test_functions_that_differ_in_any_number_keep_their_own_values_and_gradients(steps):
    def function(x, a):
        for step in steps:
            x = step(x, a)
        return jnp.sin(x) @ np.arange(1.0, 4)

    x = np.array([0.3, -1.2, 2.5])
    with runtime.double_precision():
        for a in (1, 2.5):
            ours = value_and_gradient(compiled.trace(lambda x, a=a: function(x, a), x), x)
            right = jax.jit(jax.value_and_grad(function), static_argnums=1)(x, a)
            np.testing.assert_allclose(np.append(*ours), np.append(*right), atol=1e-12)


def test_functions_that_differ_only_in_a_callback_or_in_a_rule_for_gradients_are_kept_apart():
    def calling(function):
        return compiled.jit(lambda x: jax.pure_callback(function, jax.typeof(x), x))

    def with_slope(slope):
        # A user's folder may have the name of one of the libraries.
        own = jax.custom_jvp(eval(compile("lambda x: x + 1", "/home/shardwise/model.py", "eval")))
        own.defjvp(lambda x, tangent: (x[0] + 1, slope * tangent[0]))
        return compiled.trace(own, 1.0).__call__

    x = np.float32(0.5)
    assert [calling(one)(x) for one in (np.sin, np.cos)] == pytest.approx([0.4794255, 0.8775826])
    assert [jax.grad(with_slope(slope))(1.0) for slope in (2.0, 3.0)] == [2, 3]


MANY_SHAPES = """
import mmap, numpy as np, numpyro, numpyro.distributions as dist, shardwise

def model(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal()), 1), obs=y)

def check(rows):
    shardwise.check(model, {"y": np.linspace(-1, 1, rows)}, progress=False)

check(50)
free = int(open("/proc/sys/vm/max_map_count").read()) - len(open("/proc/self/maps").readlines())
taken = [mmap.mmap(-1, 1) for _ in range(free - 60)]
for rows in range(100, 900, 100):
    check(rows)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory maps")
def test_a_long_session_does_not_run_out_of_memory_maps():
    done = subprocess.run([sys.executable, "-c", MANY_SHAPES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
