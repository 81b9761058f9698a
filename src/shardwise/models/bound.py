"""A user's function with its arguments filled, in the types and the form that it runs with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.models import structure
from shardwise.models.loading import file_of
from shardwise.models.structure import Traced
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
    function: Callable[..., Any], binding: Binding, whole_numbers: list[int], rows: np.ndarray
) -> tuple[BoundModel, Traced]:
    """The first form in which the model runs on `rows`, and its trace there.

    Columns have their true types if the model takes those. Otherwise as few as will do of
    `whole_numbers`, the columns of booleans and of floats such as 2.0, become integers.
    """
    failures: list[Exception] = []

    def attempt(cast: list[int]) -> tuple[BoundModel, Traced] | None:
        typed = replace(binding, integers=sorted({*binding.integers, *cast}))
        for concrete in (False, True):
            model = BoundModel(function, typed, concrete)
            try:
                return model, model.trace(rows)
            except (InputError, MemoryError):
                raise
            except Exception as error:
                failures.append(error)
        return None

    for cast in _casts(whole_numbers):
        if found := attempt(cast):
            for at in cast if len(cast) > 1 else []:
                if fewer := attempt(others := [other for other in cast if other != at]):
                    found, cast = fewer, others
            return found
    raise failures[1]  # with true types and NumPy arrays, as the user would call it


def _casts(columns: list[int]) -> Iterator[list[int]]:
    yield []
    if columns:
        yield columns
    if len(columns) > 1:  # one of them must stay as it is, as a mask must
        yield from ([at] for at in columns)
        yield from ([other for other in columns if other != at] for at in columns)
