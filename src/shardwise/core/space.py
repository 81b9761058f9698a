"""The unconstrained space of a model's global parameters."""

from dataclasses import dataclass

import numpy as np

from shardwise import limits
from shardwise.types import Parameters


@dataclass(frozen=True)
class Space:
    """All sampling and merging is done in it."""

    axes: list[str]
    prior_mean: list[float]
    prior_precision: list[float]
    """Zero along an axis where the prior is flat."""
    identity: str
    """A name for the map to the parameters. A run can start from another with the same."""

    @property
    def dimension(self) -> int:
        return len(self.axes)

    @property
    def is_large(self) -> bool:
        """Then no step may cost more than in proportion to the dimension."""
        return self.dimension > limits.MAX_DENSE_PARAMETERS

    @property
    def prior_spread(self) -> np.ndarray:
        precision = np.array(self.prior_precision)
        return np.where(precision > 0, precision, 0.25) ** -0.5


def describe_point(parameters: Parameters) -> str:
    text = ", ".join(
        f"{name} = {np.array2string(np.asarray(value), precision=4, threshold=8, edgeitems=2)}"
        for name, value in parameters.items()
    )
    return " ".join(text.split())
