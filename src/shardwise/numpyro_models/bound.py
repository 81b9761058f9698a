"""A user's function with its arguments filled, in the types and the form that it runs with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.model.loading import file_of
from shardwise.numpyro_models import structure
from shardwise.numpyro_models.structure import Traced
from shardwise.tables.binding import Binding


@dataclass(frozen=True)
class BoundModel:
    function: Callable[..., Any]
    binding: Binding
    concrete: bool
    """Whether it needs its columns as NumPy arrays, which a trace then holds as constants."""

    @property
    def file(self) -> str:
        return file_of(self.function)

    def arguments(self, rows: np.ndarray) -> dict[str, Any]:
        data = self.binding.data(rows)
        return self.binding.arguments(data if self.concrete else jax.tree.map(jnp.asarray, data))

    def trace(self, rows: np.ndarray, **changed: np.ndarray) -> Traced:
        data = self.binding.data(rows) | changed
        if self.concrete:
            return structure.discover(self.function, lambda _: self.binding.arguments(data), {})
        return structure.discover(self.function, self.binding.arguments, data)

    def trace_at_size(self, rows: np.ndarray, size: int) -> Traced:
        """As on `size` rows like these. Not for a concrete model."""
        columns = {
            name: jax.ShapeDtypeStruct((size, *column.shape[1:]), column.dtype)
            for name, column in self.binding.data(rows).items()
        }
        return structure.discover(self.function, self.binding.arguments, columns)


def bind_types(
    function: Callable[..., Any], binding: Binding, whole_floats: list[int], rows: np.ndarray
) -> tuple[BoundModel, Traced]:
    """The first form in which the model runs on `rows`, and its trace there.

    Arguments have their columns' types if the model takes those. Otherwise as few as will do are
    cast: booleans and `whole_floats`, such as 2.0, to integers, and a matrix to floats.
    """
    failures: list[Exception] = []

    def attempt(cast: list[str]) -> tuple[BoundModel, Traced] | None:
        for concrete in (False, True):
            model = BoundModel(function, reduce(_cast, cast, binding), concrete)
            try:
                return model, model.trace(rows)
            except (InputError, MemoryError):
                raise
            except Exception as error:
                failures.append(error)
        return None

    castable = [
        name
        for name, at in binding.columns.items()
        if at in [*whole_floats, *binding.booleans]
        or (isinstance(at, list) and binding.dtype(at) is not float)
    ]
    for cast in _choices(castable):
        if found := attempt(cast):
            for name in cast if len(cast) > 1 else []:
                if fewer := attempt(others := [other for other in cast if other != name]):
                    found, cast = fewer, others
            return found
    raise failures[1]  # with true types and NumPy arrays, as the user would call it


def _cast(binding: Binding, argument: str) -> Binding:
    at = binding.columns[argument]
    if isinstance(at, int):
        return replace(binding, integers=sorted({*binding.integers, at}))
    only_here = {place for place in at if place not in binding.columns.values()}
    integers, booleans = (
        sorted({*one} - only_here) for one in (binding.integers, binding.booleans)
    )
    return replace(binding, integers=integers, booleans=booleans)


def _choices(names: list[str]) -> Iterator[list[str]]:
    yield []
    if names:
        yield names
    if len(names) > 1:  # one may have to stay as it is, as a mask must
        yield from ([other for other in names if other != name] for name in names)
    if len(names) > 2:
        yield from ([name] for name in names)
