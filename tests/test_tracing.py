"""What is read from a traced program: which rows reach a value, and how they meet there."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax
from jax.scipy.special import logsumexp, xlogy

from shardwise import runtime
from shardwise.models.table.structure import discover
from shardwise.program import digests
from shardwise.program.dependence import marks as m
from shardwise.program.dependence import propagation
from shardwise.program.fingerprint import Fingerprint

N = m.ROWS
GRID = np.linspace(-3, 3, 50)


def marks_of(function, label=0):
    """Of `function(θ, y, g)`, summed. θ has three elements, and g indexes them."""
    with jax.enable_x64(True):
        values = np.ones(3), np.ones(N), np.zeros(N, int)
        jaxpr = jax.make_jaxpr(lambda *given: jnp.sum(function(*given)))(*values)
        rows = m.VARIES | 1 << np.arange(N)
        return propagation.follow(jaxpr, [np.array(m.VARIES), rows, rows | label])[0]


def verdict(function):
    marks = marks_of(function)
    if marks & m.EVERY_ROW != m.EVERY_ROW:
        return "some rows" if marks & m.EVERY_ROW else "no rows"
    return "linked" if marks & m.LINKED else "open" if marks & m.NOT_SUM else "sum"


def fill(y):
    return lax.fori_loop(0, len(y), lambda i, out: out.at[i].set(y[i] ** 2), jnp.zeros_like(y))


def newton(y):
    return lax.while_loop(lambda x: jnp.abs(x * x - y) > 1e-9, lambda x: (x + y / x) / 2, y)


CASES = {
    "sum": [
        lambda t, y, g: dist.Normal(t[g], t[0]).log_prob(y),
        lambda t, y, g: dist.Normal(t[0]).mask(g == 1).log_prob(y),
        lambda t, y, g: dist.Uniform(t[0], t[1]).log_prob(y),
        lambda t, y, g: dist.Categorical(logits=y[:, None] * t).log_prob(g),
        lambda t, y, g: dist.OrderedLogistic(y * t[0], t[1:]).log_prob(g),
        lambda t, y, g: dist.StudentT(3.0, t[0]).expand([N]).to_event().log_prob(y),
        lambda t, y, g: dist.TruncatedNormal(t[0], low=y - 1).log_prob(y),
        lambda t, y, g: dist.ZeroInflatedPoisson(t[0], jnp.exp(y)).log_prob(g),
        lambda t, y, g: jax.nn.log_softmax(y[:, None] * t)[jnp.arange(N), g],
        lambda t, y, g: jnp.zeros((N, 3)).at[jnp.arange(N), g].set(y).max(axis=1),
        lambda t, y, g: jnp.abs(jnp.stack([y, g, y * g], axis=1) @ t),
        lambda t, y, g: jnp.abs(jnp.einsum("nk,nk->n", jax.nn.one_hot(g, 3), y[:, None] * t)),
        lambda t, y, g: (y - t[0]) @ (y - t[0]) / t[1] + N * jnp.log(t[1]),
        lambda t, y, g: xlogy(jnp.bincount(g, length=3), t),
        lambda t, y, g: jax.ops.segment_sum(jnp.abs(y), g, 3) @ t,
        lambda t, y, g: dist.NegativeBinomial2(jnp.exp(y), t[1]).log_prob(g),
        lambda t, y, g: logsumexp(-((y[:, None] - t) ** 2), axis=1),
        lambda t, y, g: lax.map(lambda one: jnp.maximum(one, t[0]), y),
        lambda t, y, g: lax.scan(lambda total, one: (total + jnp.abs(one), None), 0.0, y)[0],
        lambda t, y, g: lax.scan(lambda x, s: (jnp.maximum(x * t[0], s), None), y, GRID)[0],
        lambda t, y, g: jnp.abs(fill(y)),
        lambda t, y, g: jnp.abs(y[::-1])[::-1] * y,
        lambda t, y, g: lax.cond(t[0] > 0, lambda: jnp.abs(y), lambda: y * t[1]),
        lambda t, y, g: jnp.where(t[0] >= y.max(), -N * jnp.log(t[0]), -jnp.inf),
        lambda t, y, g: jnp.where(jnp.any(y > t[0]), -jnp.inf, y),
        lambda t, y, g: jnp.nan_to_num(jnp.log(y - t[0]).sum(), nan=-jnp.inf),
        lambda t, y, g: jnp.where(jnp.isfinite(total := y @ y * t[0]), total, -1e30),
    ],
    "open": [
        lambda t, y, g: (y - y.mean()) ** 2,
        lambda t, y, g: N * y.var() + N * (y.mean() - t[0]) ** 2,
        lambda t, y, g: (y[1:] - t[0] * y[:-1]) ** 2,
        lambda t, y, g: jnp.cumsum(y) ** 2,
        lambda t, y, g: jnp.linalg.norm(y - t[g]) ** 2,
        lambda t, y, g: jnp.abs(jnp.sort(y)),
        lambda t, y, g: jnp.interp(y, GRID, t[0] * GRID),
        lambda t, y, g: jnp.abs(jax.vmap(newton)(y)),
        lambda t, y, g: jax.pure_callback(np.abs, jax.ShapeDtypeStruct((N,), float), y),
    ],
    "linked": [
        lambda t, y, g: y / y.max(),
        lambda t, y, g: y - jnp.where(g == 2, y, 0).min(),
        lambda t, y, g: jnp.where(jnp.any(y > 1e6), t[0], t[1]) * y,
        lambda t, y, g: jnp.where(y.sum() > 1e6, y, 2 * y),
        lambda t, y, g: lax.cond(jnp.all(g < 2), lambda: y, lambda: 2 * y),
        lambda t, y, g: y / jnp.bincount(g, length=3)[g],
        lambda t, y, g: y - jax.ops.segment_max(y, g, 3)[g],
        lambda t, y, g: (g == jnp.roll(g, 1)) * y,
        lambda t, y, g: y[jnp.argmax(y)] * t,
        lambda t, y, g: y[g],
        lambda t, y, g: lax.cummax(y),
        lambda t, y, g: lax.scan(lambda last, one: (one, jnp.abs(one - last)), 0.0, y)[1],
        lambda t, y, g: jnp.where(t[0] >= y.mean(), y, -jnp.inf),
        lambda t, y, g: jnp.where(t[0] >= y.min(), y, -jnp.inf),
    ],
    "some rows": [
        lambda t, y, g: y[1:],
        lambda t, y, g: y[0] * t,
        lambda t, y, g: y[::2],
        lambda t, y, g: y[np.array([1, 4])],
    ],
    "no rows": [lambda t, y, g: t * len(y), lambda t, y, g: jnp.zeros_like(y) + t[0]],
}


@pytest.mark.parametrize(
    ("expected", "at"), [(kind, at) for kind, ones in CASES.items() for at in range(len(ones))]
)
def test_how_rows_meet(expected, at):
    assert verdict(CASES[expected][at]) == expected


@pytest.mark.parametrize(
    ("function", "is_arithmetic"),
    [
        (lambda t, y, g: t[g] * y, False),
        (lambda t, y, g: jnp.take(t, g - 1) + jax.nn.one_hot(g, 3) @ t, False),
        (lambda t, y, g: jnp.where(g == 1, y, 0) + jax.ops.segment_sum(y, g, 3)[0], False),
        (lambda t, y, g: dist.Categorical(t).log_prob(g), False),
        (lambda t, y, g: dist.Categorical(logits=y[:, None] * t).log_prob(g), False),
        (lambda t, y, g: jax.vmap(lambda k: lax.switch(k, [lambda: t[0], lambda: t[1]]))(g), False),
        (lambda t, y, g: t[g] + t[0] * g, True),
        (lambda t, y, g: jnp.where(g > 1, y, 0), True),
        (lambda t, y, g: dist.Poisson(t[0]).log_prob(g), True),
    ],
)
def test_labels_are_numbers_unless_they_index_or_are_matched(function, is_arithmetic):
    assert bool(marks_of(function, m.LABEL) & m.LABEL) == is_arithmetic


def test_a_digest_follows_only_what_leads_to_its_output():
    def of(size, scale):
        both = jax.jit(lambda t, y: (t * np.array([1.0, 2.0]), y * scale, t / len(y)))
        return digests.of_outputs(jax.make_jaxpr(both)(1.0, np.ones(size)))

    assert [a == b for a, b in zip(of(5, 1.0), of(5, 2.0), strict=True)] == [True, False, True]
    assert [a == b for a, b in zip(of(5, 1.0), of(6, 1.0), strict=True)] == [True, False, False]


def fingerprint(names="ab", sds=(1.0, 2.0), table=(0.1, 0.2, 0.3), power=2):
    def model(a, b):
        mean = 0.0
        for name in names:
            column = {"a": a, "b": b}[name]
            mean += numpyro.sample(f"slope {name}", dist.Normal()) * (column > 0.5)
        sd = jnp.where(a > 0, sds[0], sds[1]) + jnp.interp(b, np.arange(3.0), np.array(table))
        numpyro.sample("y", dist.Normal(mean**power, sd), obs=a)

    with runtime.double_precision():
        return Fingerprint([discover(model, dict, dict.fromkeys("ab", np.ones(4))).named])


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"names": "ba"}, True),
        ({"table": (0.1, np.nextafter(0.2, 1), 0.3)}, True),
        ({"names": "a"}, False),
        ({"sds": (2.0, 1.0)}, False),
        ({"sds": (1.0, 2.000001)}, False),
        ({"table": (0.2, 0.1, 0.3)}, False),
        ({"power": 3}, False),
    ],
)
def test_a_fingerprint_ignores_only_last_digits_and_the_order_of_terms(change, is_same):
    assert fingerprint(**change).matches(fingerprint().to_json()) == is_same
