"""Sub-populations, which the products then show one by one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import Array

type Select = Callable[[dict[str, Any]], dict[str, Any]]

_select: ContextVar[Select] = ContextVar("select", default=dict)


def mixture(**parts: Any) -> Array:
    """The log of the sum of named parts, each a log-density with its log-share added."""
    return reduce(jnp.logaddexp, _select.get()(parts).values())


@contextmanager
def selecting(select: Select) -> Iterator[None]:
    """Within it, `select` sees the parts of each mixture, and may change them."""
    token = _select.set(select)
    try:
        yield
    finally:
        _select.reset(token)
