"""A term with data of its own and no shards, such as one more observed site."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax

from shardwise.core.density import Term
from shardwise.program.compiled import Function
from shardwise.types import Parameters, Values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observed(Term):
    function: Function
    """From the parameters at one point to the log-likelihood."""
    share: Any = 1.0

    is_sharded = False

    def statistics(self, prepared: Parameters, shard: None) -> Values:
        return {"log_likelihood": self.share * jax.vmap(self.function.__call__)(prepared)}

    def for_one_of(self, shards: int) -> Self:
        return replace(self, share=1 / shards)
