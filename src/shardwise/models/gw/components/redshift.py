"""The redshift models by name. Each is scaled to one merger per year of detector time."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from shardwise import populations
from shardwise.models.gw.components.base import Formula, Maker
from shardwise.populations.shapes import Dataset, quadrature
from shardwise.types import Parameters

_LIMITS = {"lamb": (-30, 30), "gamma": (-30, 30), "kappa": (0, 30), "z_peak": (0, 100)}


class _Normalised(Formula):
    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        # By quadrature in log(1 + z), where the integrand is smooth.
        (nodes, weights), end = quadrature(48), np.log1p(self.settings.z_max)
        z = np.expm1(end * nodes)
        heights = super().log_rate(point, {"redshift": z}) + self.domain.universe.log_volume(
            point, z
        )
        norm = jnp.sum(end * weights * (1 + z) * jnp.exp(heights))
        return super().log_rate(point, dataset) - jnp.log(norm)


_model = partial(partial, _Normalised, limits=_LIMITS)
MODELS: dict[str, Maker] = {
    "power_law": _model(function=populations.power_law_redshift, priors={"lamb": (-10, 10)}),
    "madau_dickinson": _model(
        function=populations.madau_dickinson,
        priors={"gamma": (-10, 10), "kappa": (0, 10), "z_peak": (0, 4)},
    ),
}
