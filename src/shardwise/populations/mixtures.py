"""Sub-populations, which the products then show one by one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

type Select = Callable[[dict[str, Any]], dict[str, Any]]

_select = jax.make_user_context(dict)  # so that a function under `jax.jit` is traced for each


def mixture(**parts: Any) -> Array:
    """The log of the sum of named parts, each a log-density with its log-share added."""
    return reduce(jnp.logaddexp, _select.value(parts).values())


def selecting(select: Select) -> AbstractContextManager[Any]:
    """Within it, `select` sees the parts of each mixture, and may change them."""
    return _select(select)
