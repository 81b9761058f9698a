"""Staged densities against the same functions run plainly."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax.scipy.special import erf, logsumexp

from shardwise import runtime
from shardwise.program.compiled import UNOPTIMISED
from shardwise.program.kernels import tiles
from shardwise.program.staging.stages import Staged, narrowed

SHAPES = {"a": (), "b": (), "c": (), "v": (5,), "grid": (3, 4)}
KNOTS = np.linspace(0.2, 1.8, 5)
rng = np.random.default_rng(0)
SAMPLES = {name: rng.uniform(0.1, 2, 1024) for name in "xyz"}
POINTS = {name: rng.uniform(0.5, 1.5, (3, *shape)) for name, shape in SHAPES.items()}

# None has a jump or bound that a parameter brings near, as ours would count that.
# Each takes the point, and then positive values of any kind, and gives a positive value.
POSITIVE = [
    lambda p, s, t: s * t,
    lambda p, s, t: s / t,
    lambda p, s, t: s + 2 * t,
    lambda p, s, t: s ** p["a"] * t**-2.0,
    lambda p, s, t: jnp.sqrt(s) + jnp.log1p(t),
    lambda p, s, t: jnp.maximum(s, t) + jnp.abs(s - 1),
    lambda p, s, t: jax.nn.sigmoid(s - t) + jax.nn.softplus(t),
    lambda p, s, t: 1.5 + erf(s - t),
    lambda p, s, t: jnp.interp(s, KNOTS, p["v"]) * t,
    lambda p, s, t: jnp.interp(s, jnp.cumsum(p["v"]) / 2, p["v"]) + t,
    lambda p, s, t: s * jnp.exp(jnp.exp(-((t[..., None] - KNOTS) ** 2)) @ p["v"] / 3),
    lambda p, s, t: s * jnp.polyval(p["v"], t / (1 + t)),
    lambda p, s, t: jnp.trapezoid(KNOTS ** p["b"], KNOTS) * jnp.clip(s, 0.5, 1.5) * t,
]
# Likewise, with a log-density as the result.
DENSITIES = [
    lambda p, s, t: -p["a"] * jnp.log(s) + jnp.log(t),
    lambda p, s, t: dist.Normal(t, p["b"]).log_prob(jnp.log(s)),
    lambda p, s, t: dist.TruncatedNormal(p["a"], t, low=0.0, high=1.2).log_prob(s / (1 + s)),
    lambda p, s, t: dist.Beta(p["a"] + 1, t).log_prob(0.9 * s / (1 + s)),
    lambda p, s, t: dist.Gamma(p["c"] + 1, t).log_prob(s),
    lambda p, s, t: dist.StudentT(3, p["a"], t).log_prob(s),
    lambda p, s, t: logsumexp(dist.Normal(p["v"], 0.5).log_prob(s[..., None]) + KNOTS, -1) - t,
    lambda p, s, t: dist.MultivariateNormal(p["v"][:2], jnp.eye(2) + p["a"] / 3).log_prob(
        jnp.stack(jnp.broadcast_arrays(s, t), -1) / 2
    ),
]
# Of the log-densities `f` and `g`, and the samples.
JOINS = [
    lambda p, d, f, g: f + g,
    lambda p, d, f, g: f - g / 2 + 40,
    lambda p, d, f, g: jnp.logaddexp(f, g),
    lambda p, d, f, g: jnp.log(p["a"] * jnp.exp(f / 4) + jnp.exp(g / 4) * (d["x"] < 1)),
    lambda p, d, f, g: jnp.where((d["y"] > 0.4) & (d["x"] < 1.8), f + g, -jnp.inf),
    lambda p, d, f, g: jnp.where(d["z"] > 1, f, g),
    lambda p, d, f, g: (
        f + g + p["grid"][(d["x"] * 1.5).astype(int), jnp.digitize(d["y"], KNOTS[1:4])]
    ),
]
LEAVES = [lambda p, d, n=name: (p | d)[n] for name in "xyzxyzabc"] + [lambda p, d: jnp.array(0.7)]


def applied(functions, arguments):
    def build(function, s, t):
        return lambda p, d: function(p, *(jnp.asarray(one(p, d)) for one in (s, t)))

    return st.builds(build, st.sampled_from(functions), arguments, arguments)


def joined(parts):
    def build(join, f, g):
        return lambda p, d: join(p, d, f(p, d), g(p, d))

    return st.builds(build, st.sampled_from(JOINS), parts, parts)


leaves = st.sampled_from(LEAVES)
plain_densities = applied(DENSITIES, leaves | applied(POSITIVE, leaves | applied(POSITIVE, leaves)))


@pytest.fixture(autouse=True)
def double_precision():
    with runtime.double_precision():
        yield


def log_sums(function, dtype, samples=SAMPLES, points=POINTS, compiler=None, **options):
    """log Σw + log Σw², and its gradient, by the kernel."""
    staged = Staged(
        function, {n: one.shape[1:] for n, one in points.items()}, [*samples], **options
    )
    inputs = jax.tree.map(
        lambda a: narrowed(a, dtype).reshape(-1, 64, *a.shape[1:]), staged.features(samples)
    )

    def total(points):
        first, second, scale = tiles.block_sums(staged.weigh, staged.prepare(points, dtype), inputs)
        scale = jax.lax.stop_gradient(scale).astype(float)
        top = scale.max(axis=0)
        unit = jnp.exp(scale - top)
        found = jnp.log((first * unit).sum(axis=0) * (second * unit**2).sum(axis=0)) + 3 * top
        return found.sum(), found

    return jax.jit(jax.grad(total, has_aux=True), compiler_options=compiler)(points)[::-1]


def plain_log_sums(function):
    def total(point):
        logs = function(point, SAMPLES)
        return logsumexp(logs) + logsumexp(2 * logs)

    return jax.vmap(jax.value_and_grad(total))(POINTS)


@settings(max_examples=30, phases=[Phase.generate])  # each example compiles, so none is shrunk
@given(joined(plain_densities | joined(plain_densities)), st.sampled_from([np.float32, np.float64]))
def test_a_composed_density_has_the_value_and_gradient_that_it_has_plainly(composed, dtype):
    def function(point, dataset):
        return composed(point, dataset) + jnp.log(dataset["x"])

    value, slopes = log_sums(function, dtype, compiler=UNOPTIMISED)
    expected, right = plain_log_sums(function)
    error = 1e-3 if dtype == np.float32 else 1e-8
    np.testing.assert_allclose(value, expected, atol=error)
    for name in SHAPES:
        np.testing.assert_allclose(slopes[name], right[name], atol=3 * error, rtol=3 * error)


@pytest.mark.parametrize("as_written", [False, True])
def test_loops_and_functions_with_their_own_derivatives_are_staged(as_written):
    halved = jax.custom_vjp(lambda x: x / 2)
    halved.defvjp(lambda x: (x / 2, None), lambda _, slope: (slope / 2,))

    def function(p, d):
        root = jax.lax.fori_loop(0, 3, lambda _, x: (x + d["x"] * p["a"] / x) / 2, d["y"] * 0 + 1)
        return halved(root * p["b"]) + jnp.interp(d["z"], KNOTS, p["v"], right="extrapolate")

    found, expected = (
        log_sums(function, np.float64, as_written=as_written),
        plain_log_sums(function),
    )
    jax.tree.map(lambda *two: np.testing.assert_allclose(*two, atol=1e-9), tuple(found), expected)


def test_long_arrays_for_each_sample_are_staged_whole():
    places = np.linspace(0, 2, 40)

    def function(p, d):
        bumps = jnp.exp(-((d["x"][:, None] - places) ** 2) / p["a"])
        fixed = jnp.cos(d["y"][:, None] * places) @ jnp.tile(p["v"], 8)
        return jnp.log(bumps @ (places * p["b"])) + logsumexp(bumps, axis=1) + fixed / 20

    found, expected = log_sums(function, np.float32), plain_log_sums(function)
    jax.tree.map(lambda *two: np.testing.assert_allclose(*two, atol=1e-3), tuple(found), expected)


def test_a_large_power_in_the_exponent_keeps_the_precision_of_float32():
    def function(p, d):
        return 200 * d["x"] ** p["a"]

    found, expected = log_sums(function, np.float32)[0], plain_log_sums(function)[0]
    np.testing.assert_allclose(found, expected, rtol=5e-7)


def test_the_gradient_sees_a_moving_edge():
    """∫ x^−b dx up to a has the slope a^−b, which plain differentiation misses."""
    x = {"x": np.linspace(0.1, 2, 2**15)}

    def function(p, d):
        return jnp.where(d["x"] < p["a"], -p["b"] * jnp.log(d["x"]), -jnp.inf)

    a, b = POINTS["a"], POINTS["b"]
    right = sum(a**-c * (1 - c) / (a ** (1 - c) - 0.1 ** (1 - c)) for c in (b, 2 * b))
    np.testing.assert_allclose(log_sums(function, np.float32, x)[1]["a"], right, rtol=0.08)


def test_work_on_the_data_or_the_point_alone_is_not_repeated_for_each_pair():
    def function(p, d):
        norm = jnp.sum(np.linspace(1, 2, 1000) ** p["a"])
        return jnp.log(d["x"] ** p["a"] * jnp.tanh(d["y"]) / norm) + erf(d["z"]) * p["b"]

    staged = Staged(function, SHAPES, "xyz")
    assert staged.work[0] < 10 < 1000 < staged.work[1]
    assert sorted("".join(one.columns) for one in staged.factors) == ["x", "y", "z"]
