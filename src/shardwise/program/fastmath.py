"""Exponentials and logarithms for kernels, at under half the cost of XLA's on a CPU."""

from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.program.chunks import on_cpu

# The minimax polynomial for 2^r on [−1/2, 1/2], highest power first. Its relative error is 3e-6.
_COEFFICIENTS = np.array([0.009582853, 0.055906425, 0.240240986, 0.693124193, 1.0], np.float32)
# Added to a whole number, this leaves it in the low bits, with the exponent's bias of 127.
_TO_BITS = np.float32(1.5 * 2**23 + 127)
# Likewise for log(1 + r) / r between √½ − 1 and √2 − 1. The logarithm's error is 2e-7.
_LOG_COEFFICIENTS = np.array(
    [0.118275456, -0.189021155, 0.206047118, -0.248813301, 0.333032936, -0.50001967, 1.000003219],
    np.float32,
)
_ROOT_HALF = np.float32(0.5**0.5).view(np.int32)
_ROOT_HALF_64, _ONE_64, _INTEGERS_64 = np.array([0.5**0.5, 1, 2.0**52]).view(np.int64)


def exp(x: jax.Array) -> jax.Array:
    """Zero below e⁻⁸⁸, and at most 2¹²⁷. Other types than float32 get the ordinary function."""
    return _exp32(x) if x.dtype == jnp.float32 else jnp.exp(x)


@jax.custom_jvp
def _exp32(x: jax.Array) -> jax.Array:
    power = lax.clamp(np.float32(-127), x * np.float32(1 / np.log(2)), np.float32(127))
    if not on_cpu():
        return jnp.exp2(power)
    nearest = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    rest, whole = power - nearest, lax.bitcast_convert_type(nearest + _TO_BITS, jnp.int32) << 23
    polynomial = _COEFFICIENTS[0]
    for coefficient in _COEFFICIENTS[1:]:
        polynomial = polynomial * rest + coefficient
    return polynomial * lax.bitcast_convert_type(whole, jnp.float32)


@_exp32.defjvp
def _derivative(primals: Any, tangents: Any) -> Any:
    value = _exp32(*primals)
    return value, value * tangents[0]


def log(x: jax.Array) -> jax.Array:
    """With an absolute error of 1e-6. Other types than float32 get the ordinary function."""
    return _log32(x) if x.dtype == jnp.float32 and on_cpu() else jnp.log(x)


@jax.custom_jvp
def _log32(x: jax.Array) -> jax.Array:
    # x = 2^whole (1 + rest), where 1 + rest lies between √½ and √2.
    bits = lax.bitcast_convert_type(x, jnp.int32)
    whole = (bits - _ROOT_HALF) >> 23
    rest = lax.bitcast_convert_type(bits - (whole << 23), jnp.float32) - 1
    polynomial = _LOG_COEFFICIENTS[0]
    for coefficient in _LOG_COEFFICIENTS[1:]:
        polynomial = polynomial * rest + coefficient
    found = polynomial * rest + whole.astype(np.float32) * np.float32(np.log(2))
    unusual = jnp.where(x == 0, -np.inf, jnp.where(x > 0, x, np.nan))
    return jnp.where((x > 0) & (x < np.inf), found, unusual)


_log32.defjvp(lambda x, tangents: (_log32(*x), tangents[0] / x[0]))


@jax.custom_jvp
def log64(x: jax.Array) -> jax.Array:
    """To the last digit or two. XLA's own takes one number at a time."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    biased = lax.shift_right_logical(bits + _ONE_64 - _ROOT_HALF_64, np.int64(52))
    rest = lax.bitcast_convert_type(bits - (biased << 52) + _ONE_64, jnp.float64) - 1
    whole = lax.bitcast_convert_type(biased + _INTEGERS_64, jnp.float64) - (2.0**52 + 1023)
    ratio = rest / (rest + 2)
    # That of 2 artanh(ratio), by Estrin's scheme, whose products need not wait for each other.
    terms: list[Any] = [2 / n for n in range(1, 20, 2)]
    power = ratio**2
    while len(terms) > 1:
        terms = [own[0] + power * own[1] if own[1:] else own[0] for own in batched(terms, 2)]
        power = power**2
    [series] = terms
    unusual = jnp.where(x == 0, -np.inf, jnp.where(x > 0, x, np.nan))
    return jnp.where((x > 0) & (x < np.inf), series * ratio + whole * np.log(2), unusual)


log64.defjvp(lambda x, tangents: (log64(*x), tangents[0] / x[0]))


@jax.custom_jvp
def log1p64(x: jax.Array) -> jax.Array:
    """With an absolute error of 1e-16, and a relative one of 1e-12."""
    return jnp.where(jnp.abs(x) < 1e-4, x * (1 - x * (1 / 2 - x / 3)), log64(1 + x))


log1p64.defjvp(lambda x, tangents: (log1p64(*x), tangents[0] / (1 + x[0])))


@jax.custom_jvp
def expm1_64(x: jax.Array) -> jax.Array:
    """With a relative error of 1e-13."""
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
    return jnp.where(jnp.abs(x) < 5e-3, series, jnp.exp(x) - 1)


expm1_64.defjvp(lambda x, tangents: (expm1_64(*x), tangents[0] * jnp.exp(x[0])))


def finite(gradient: jax.Array) -> jax.Array:
    """Without the NaN that the unused branch of a `where` gives."""
    return jnp.where(jnp.abs(gradient) < np.inf, gradient, 0)


@jax.custom_vjp
def guarded(x: jax.Array) -> jax.Array:
    """`x`, with a `finite` gradient."""
    return x


guarded.defvjp(lambda x: (x, None), lambda _, gradient: (finite(gradient),))
