"""Tell whether a model is still the one that was checked, in another process or on another machine.

A plan's keys are exact digests, which can differ there for one and the same model. NumPy's last
digits depend on the processor, so here the floats go into one sum, which has a tolerance. And each
process loops over a set of names in its own order, so that of sites and of added terms is ignored.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import jaxprs_in_params

from shardwise.program import digests
from shardwise.program.graph import called, walk

_WEIGHT_OF_FLOAT32 = 1e-5


class _Value(NamedTuple):
    label: int
    """Of the operations that led to it."""
    number: float = 0.0
    """Of a constant of floats, until it meets another value."""


type Traced = tuple[Any, Sequence[Any]]
"""A jaxpr, and a name for each of its outputs."""


class Fingerprint:
    def __init__(self, traces: Iterable[Traced] = ()) -> None:
        self._operations, self._sum = "", 0.0
        for traced in traces:
            self.add(traced)

    def add(self, traced: Traced) -> None:
        found = zip(traced[1], self._run(traced[0]), strict=True)
        labels = sorted(self._join(output, [value]).label for output, value in found)
        self._operations = digests.digest_of(self._operations, labels)

    def to_json(self) -> list[Any]:
        return [self._operations, self._sum]

    def matches(self, stored: list[Any]) -> bool:
        is_close = np.isclose(self._sum, stored[1], rtol=1e-13, atol=1e-9)
        return bool(self._operations == stored[0] and is_close)

    def _run(self, jaxpr: Any, inputs: Sequence[_Value] = ()) -> list[_Value]:
        given = inputs or [_Value(_label(at)) for at in range(len(jaxpr.invars))]
        return walk(jaxpr, given, lambda _, value: _constant(value), self._apply)

    def _apply(self, eqn: Any, operands: list[_Value]) -> list[_Value]:
        name = eqn.primitive.name
        if (body := called(eqn)) is not None:
            return self._run(body, operands)
        if name == "add":
            self._sum += sum(one.number for one in operands)
            return [_Value(sum(one.label for one in operands))]
        settings = name, [repr(one) for one in eqn.params.values() if digests.is_plain(one)]
        if len(operands) == len(eqn.outvars) == 1 and not any(jaxprs_in_params(eqn.params)):
            return [operands[0]._replace(label=_label(settings, operands[0].label))]
        inner = [one for body in jaxprs_in_params(eqn.params) for one in self._run(body)]
        joined = self._join(settings, [*operands, *inner])
        return [_Value(_label(joined.label, at)) for at in range(len(eqn.outvars))]

    def _join(self, settings: Any, operands: list[_Value]) -> _Value:
        """A constant's weight depends on where it enters, so that two cannot trade places."""
        label = _label(settings, [one.label for one in operands])
        for at, one in enumerate(operands):
            self._sum += one.number * (1 + label * (at + 1) % 997 / 997)
        return _Value(label)


def _constant(value: Any) -> _Value:
    if getattr(getattr(value, "dtype", np.dtype(type(value))), "kind", "") != "f":
        return _Value(_label(digests.of_array(value)))
    array = np.asarray(value)
    finite = array[np.isfinite(array)].astype(float)
    scale = np.abs(finite).max(initial=0.0) or 1.0
    terms = np.append(finite / scale, np.log(scale))
    terms *= 1.5 + np.sin(np.arange(len(terms)) ** 2) / 2
    number = terms.sum() * (1 if array.itemsize == 8 else _WEIGHT_OF_FLOAT32)
    return _Value(_label(digests.of_array(np.where(np.isfinite(array), 0, array))), float(number))


def _label(*parts: Any) -> int:
    return int(digests.digest_of(*parts)[:12], 16)
