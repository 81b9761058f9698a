"""What a user's population computes, with every number that it reads, wherever that came from."""

from collections.abc import Iterator
from typing import Any, TypedDict

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from shardwise.io import storage
from shardwise.models.gw.dataset import Reading
from shardwise.models.gw.likelihood.population import Population


class Fingerprint(TypedDict):
    operations: str
    numbers: list[float]
    """They are kept apart, as another machine may compute a table's last digits differently."""


def of(population: Population) -> Fingerprint:
    prior = population.prior

    def program(x: jax.Array, samples: dict[str, Any]) -> Any:
        point = prior.from_normal(x, with_derived=True)
        data = population.log_rate(point, samples), population.log_observed(point)
        return prior.log_density(x), data, point

    typical = dict(Reading.typical(population.settings))
    traced = jax.make_jaxpr(program)(np.zeros(len(prior.axes)), typical)
    found = list(_contents(traced))
    return {
        "operations": storage.digest([one for one in found if isinstance(one, str)]),
        "numbers": [one for one in found if not isinstance(one, str)],
    }


def matches(one: Fingerprint, other: Fingerprint) -> bool:
    is_alike = one["operations"] == other["operations"]
    return is_alike and np.allclose(one["numbers"], other["numbers"], rtol=1e-9, atol=0)


def _contents(program: Any) -> Iterator[str | float]:
    for constant in getattr(program, "consts", ()):
        yield from _summary(constant)
    for eqn in program.eqns:
        yield eqn.primitive.name
        yield from (repr(one) for one in eqn.params.values() if _is_plain(one))
        for var in eqn.invars:
            yield from _summary(var.val) if isinstance(var, Literal) else ()
        for inner in jaxprs_in_params(eqn.params):
            yield from _contents(inner)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | None)


def _summary(value: Any) -> Iterator[str | float]:
    """Sums with uneven weights, in which no element can hide behind a large or an opposite one."""
    if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    values = np.arcsinh(np.nan_to_num(np.ravel(value).real.astype(float), nan=-1e300))
    weights = 2 + np.sin(np.arange(len(values)))
    yield str(np.shape(value))
    yield from (float(weights @ np.maximum(side, 0)) for side in (values, -values))
