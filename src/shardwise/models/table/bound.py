"""A user's function with its arguments filled."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.io.tables.binding import Binding
from shardwise.models.loading import file_of
from shardwise.models.table import structure
from shardwise.models.table.structure import Traced
from shardwise.types import Arrays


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
        """Besides columns, `changed` may hold a `latent NAME`, as `structure.discover` takes it."""
        data = self.binding.data(rows) | changed
        names = self.binding.columns.keys()
        fixed, traced = self.split(data)

        def arguments(traced: dict[str, Any]) -> dict[str, Any]:
            return self.binding.arguments({name: (fixed | traced)[name] for name in names})

        with labels_refused_by_jax():
            return structure.discover(self.function, arguments, traced)

    def split(self, data: Arrays) -> tuple[Arrays, Arrays]:
        """The columns that a trace holds as constants, and the others."""
        held = self.binding.columns if self.concrete else self.binding.text
        fixed = {name: one for name, one in data.items() if name in held}
        return fixed, {name: one for name, one in data.items() if name not in held}

    def attempt(self, rows: np.ndarray, **changed: np.ndarray) -> Traced | None:
        """The trace, unless the model fails on such arguments."""
        try:
            return self.trace(rows, **changed)
        except (InputError, MemoryError):
            raise
        except Exception:
            return None

    def with_binding(self, **changes: Any) -> Self:
        return replace(self, binding=replace(self.binding, **changes))

    def columns_like(self, size: int) -> dict[str, Any]:
        """The shapes and types that they have on so many rows."""
        return {
            name: jax.ShapeDtypeStruct((size, *column.shape[1:]), column.dtype)
            for name, column in self.binding.data(np.zeros((0, len(self.binding.fields)))).items()
        }

    def trace_at_size(self, size: int) -> Traced:
        """Not for a concrete model."""
        return structure.discover(self.function, self.binding.arguments, self.columns_like(size))

    def traces_in_blocks(
        self, pieces: Iterable[np.ndarray], size: int, anchors: np.ndarray
    ) -> Iterator[Traced]:
        """On all the rows, for a model that calls NumPy: what it looks up depends on them."""
        for rows in pieces:
            for start in range(0, len(rows), size):
                yield self.trace(np.concatenate([rows[start : start + size], anchors]))


@contextmanager
def labels_refused_by_jax() -> Iterator[None]:
    """JAX answers `array == "drug"` with a plain False, which no trace records."""

    def strict(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def compared(array: Any, other: Any) -> Any:
            if isinstance(other, str) and (array.ndim or array.dtype.kind != "f"):
                raise TypeError(
                    f"a JAX array is compared with the label {other!r}. Compare the column itself, "
                    "before any JAX function is applied to it"
                )
            return original(array, other)

        return compared

    originals = {name: getattr(jax.core.Tracer, name) for name in ("__eq__", "__ne__")}
    try:
        for name, original in originals.items():
            setattr(jax.core.Tracer, name, strict(original))
        yield
    finally:
        for name, original in originals.items():
            setattr(jax.core.Tracer, name, original)
