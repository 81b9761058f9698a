"""Digests that tell whether two traces compute the same, and what a trace would cost to run."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from shardwise.program.graph import called, walk

# Of a column that holds one value, these give the same whatever its length.
_PICKS = {"slice", "dynamic_slice", "gather", "reduce_max", "reduce_min"}
_RESHAPES = {"broadcast_in_dim", "broadcast_to", "reshape", "squeeze"}
_LENGTHS = {"shape", "length", "limit_indices", "slice_sizes"}


def of_array(value: Any) -> str:
    array = _as_array(value)
    return digest_of(array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest())


def of_outputs(
    jaxpr: Any,
    inputs: Sequence[str] = (),
    of_value: Callable[[Any], str] = of_array,
    *,
    shapes: bool = True,
) -> list[str]:
    """For each output, a digest of the operations and constants that lead to it."""
    inside = partial(of_outputs, of_value=of_value, shapes=shapes)

    def apply(eqn: Any, operands: list[str]) -> list[str]:
        name = eqn.primitive.name
        if (body := called(eqn)) is not None:
            return inside(body, operands)
        if name in _RESHAPES and not shapes:
            return operands[:1]
        shaped = eqn.outvars if name in _PICKS else [*eqn.invars, *eqn.outvars]
        plain = {key: value for key, value in eqn.params.items() if is_plain(value)}
        digest = digest_of(
            name,
            operands,
            [getattr(var.aval, "shape", ()) for var in shaped if shapes],
            [value for key, value in plain.items() if shapes or key not in _LENGTHS],
            [inside(inner) for inner in jaxprs_in_params(eqn.params)],
        )
        return [f"{digest}.{at}" for at in range(len(eqn.outvars))]

    given = inputs or list(map(str, range(len(jaxpr.invars))))
    return walk(jaxpr, given, lambda _, value: of_value(value), apply)


def whatever_the_size(jaxpr: Any) -> list[str]:
    """The same for programs that differ only in how often a row is repeated."""
    return of_outputs(jaxpr, of_value=lambda one: of_array(np.unique(_as_array(one))), shapes=False)


def constants(jaxpr: Any) -> list[np.ndarray]:
    """Those that a program closed over, with a blank for a random key, which NumPy cannot hold."""
    return [np.asarray(one) if hasattr(one.dtype, "kind") else np.zeros(0) for one in jaxpr.consts]


def equations(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from equations(inner)


def has_solver(eqns: Sequence[Any]) -> bool:
    """Whether any is or holds a loop of unknown length."""
    inner = (one for eqn in eqns for one in jaxprs_in_params(eqn.params))
    return any(eqn.primitive.name == "while" for eqn in eqns) or any(
        has_solver(one.eqns) for one in inner
    )


def largest_array(jaxpr: Any) -> int:
    arrays = (var.aval for eqn in equations(jaxpr) for var in [*eqn.invars, *eqn.outvars])
    return max((math.prod(getattr(array, "shape", ())) for array in arrays), default=1)


def _as_array(value: Any) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str | np.generic | np.dtype)


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
