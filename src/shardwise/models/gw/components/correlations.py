"""χ_eff against the mass ratio or the redshift, x. N is a normal density truncated to [−1, 1]."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from shardwise import populations
from shardwise.models.gw.components.base import Component, Defaults, Maker, Range
from shardwise.models.gw.components.spin import CHI_EFF, LIMITS
from shardwise.populations import copulas
from shardwise.populations.shapes import Dataset
from shardwise.types import Parameters

_NODES = range(4)


class _Against(Component):
    describes = ("chi_eff",)

    def __init__(self, *given: Any, column: str) -> None:
        super().__init__(*given)
        self.column = column

    @property
    def limits(self) -> dict[str, Range]:
        return {name: LIMITS.get(name, (-100, 100)) for name in self.priors}


class _Linear(_Against):
    """Callister et al. 2021 for q, about x₀ = 1; Biscoveanu et al. 2022 for z, about x₀ = 0.5.

    p(χ_eff | x) = N(χ_eff; μ + δμ (x − x₀), σ 10^(δσ (x − x₀)))
    """

    priors: Defaults = CHI_EFF | {
        "mu_chi_eff_slope": (-2.5, 1),
        "log_sigma_chi_eff_slope": (-2, 1.5),
    }

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        mean, width, slope, log_slope = (point[name] for name in self.priors)
        offset = dataset[self.column] - (0.5 if self.column == "redshift" else 1)
        own = mean + slope * offset, width * jnp.exp(np.log(10) * log_slope * offset)
        return populations.chi_eff(dataset, *own)


class _Spline(_Against):
    """Heinzel, Biscoveanu & Vitale 2024.

    p(χ_eff | x) = N(χ_eff; μ(x), σ(x)),   with μ and ln σ cubic through four even nodes

    The first is at 0, and the last at a mass ratio of 1 or at `z_max`.
    """

    priors: Defaults = {f"mu_chi_eff_{at}": (-1, 1) for at in _NODES} | {
        f"ln_sigma_chi_eff_{at}": (-3.5, 0) for at in _NODES
    }

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        end = self.settings.z_max if self.column == "redshift" else 1
        mean, log_width = (
            populations.cubic_spline(
                dataset[self.column], [point[f"{n}_{i}"] for i in _NODES], 0, end
            )
            for n in ("mu_chi_eff", "ln_sigma_chi_eff")
        )
        return populations.chi_eff(dataset, mean, jnp.exp(log_width))


class _Copula(_Against):
    """Adamcewicz & Thrane 2022.

    p(χ_eff | x) = N(χ_eff; μ, σ) c(u, v; κ),   with Frank's c at the quantiles of x and χ_eff
    """

    priors: Defaults = CHI_EFF | {"kappa_chi_eff": (-20, 20)}

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        mean, width, kappa = (point[name] for name in self.priors)
        own = populations.normal_quantile(dataset["chi_eff"], mean, width, -1, 1)
        linked = populations.frank_copula(self._quantile(point, dataset), own, kappa)
        return populations.chi_eff(dataset, mean, width) + linked

    def _quantile(self, point: Parameters, dataset: Dataset) -> Any:
        key = "redshift" if self.column == "redshift" else "mass"
        other = next(part for part in self.domain.parts if part.key == key)
        log_rate: Callable[[Dataset], Any] = partial(other.log_rate, point)
        if key == "mass":
            return populations.mass_ratio_quantile(dataset, log_rate, *other.masses or (1, 300))
        edges = np.linspace(0, self.settings.z_max, 257)
        z = jnp.asarray(edges[1:] + edges[:-1]) / 2
        shares = jnp.exp(log_rate({"redshift": z}) + self.domain.universe.log_volume(point, z))
        return copulas.quantile(dataset["redshift"], edges, shares)


MODELS: dict[str, Maker] = {
    f"chi_eff_{symbol}_{form}": partial(kind, column=column)
    for symbol, column in (("q", "mass_ratio"), ("z", "redshift"))
    for form, kind in (("linear", _Linear), ("spline", _Spline), ("copula", _Copula))
}
