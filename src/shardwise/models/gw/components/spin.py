"""The spin models by name, with their default priors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp

from shardwise import populations
from shardwise.models.gw.components.base import Defaults, Formula, Maker
from shardwise.populations.shapes import Dataset

_MAGNITUDES, _TILTS = ("a_1", "a_2"), ("cos_tilt_1", "cos_tilt_2")
_SHARE, _COSINE, _WIDTH = (0, 1), (-1, 1), (0, 1000)
_NEUTRON_STAR, _ITS_FASTEST = 2.5, 0.4
LIMITS = {
    **dict.fromkeys(["mu_chi", "mu_1_chi", "mu_2_chi", "mu_chi_p", "lamb_chi", "xi_spin"], _SHARE),
    **dict.fromkeys(["mu", "mu_spin", "mu_chi_eff"], _COSINE),
    **dict.fromkeys(["sigma", "sigma_spin", "sigma_chi", "sigma_1_chi", "sigma_2_chi"], _WIDTH),
    **dict.fromkeys(["sigma_chi_eff", "sigma_chi_p"], _WIDTH),
    **dict.fromkeys(["spin_covariance", "skew_chi_eff"], (-0.99, 0.99)),
}
CHI_EFF = {"mu_chi_eff": (-1, 1), "sigma_chi_eff": (0.03, 1)}
_NARROW = 0.005, 1


def _model(function: Callable[..., Any], describes: tuple[str, ...], priors: Defaults) -> Maker:
    return partial(Formula, function=function, priors=priors, limits=LIMITS, describes=describes)


def _beta_magnitudes(dataset: Dataset, mu_chi: Any, sigma_chi: Any, amax: float) -> Any:
    """Prior files list `amax`, which is held at 1."""
    return populations.beta_magnitudes(dataset, mu_chi, sigma_chi)


def _fullpop_magnitudes(dataset: Dataset, mu_chi: Any, sigma_chi: Any) -> Any:
    """As `normal_magnitudes`, except that neutron stars spin slowly."""
    return sum(
        jnp.where(
            dataset[f"mass_{i}"] < _NEUTRON_STAR,
            *(
                populations.truncated_normal(dataset[f"a_{i}"], mu_chi, sigma_chi, 0, fastest)
                for fastest in (_ITS_FASTEST, 1)
            ),
        )
        for i in "12"
    )


_NORMAL = {"mu_chi": _SHARE, "sigma_chi": _NARROW}
MODELS: dict[str, Maker] = {
    "beta_magnitudes": partial(
        Formula,
        function=_beta_magnitudes,
        priors={"mu_chi": _SHARE, "sigma_chi": (0.005, 0.25), "amax": 1},
        limits={"mu_chi": _SHARE, "sigma_chi": (0, 0.25), "amax": (1, 1)},
        describes=_MAGNITUDES,
        constraints=("alpha_chi > 1", "beta_chi > 1"),
    ),
    "normal_magnitudes": _model(populations.normal_magnitudes, _MAGNITUDES, _NORMAL),
    "fullpop_magnitudes": _model(_fullpop_magnitudes, _MAGNITUDES, _NORMAL),
    "independent_magnitudes": _model(
        populations.independent_magnitudes,
        _MAGNITUDES,
        {f"{name}_{i}": one for i in "12" for name, one in _NORMAL.items()},
    ),
    "two_gaussian_magnitudes": _model(
        populations.two_gaussian_magnitudes,
        _MAGNITUDES,
        # As in pixelpop. The split of the means keeps the two from changing places.
        {"mu_1_chi": (0, 0.25), "sigma_1_chi": _NARROW, "mu_2_chi": (0.25, 1)}
        | {"sigma_2_chi": _NARROW, "lamb_chi_1": _SHARE, "lamb_chi_2": _SHARE},
    ),
    "tilt_mixture": _model(
        populations.tilt_mixture, _TILTS, {"xi_spin": _SHARE, "sigma_spin": (0.1, 4), "mu_spin": 1}
    ),
    "independent_tilts": _model(
        populations.independent_tilts,
        _TILTS,
        {"xi_spin": _SHARE, "sigma_1": (0.1, 4), "sigma_2": (0.1, 4), "mu_1": 1, "mu_2": 1},
    ),
    "chi_eff": _model(populations.chi_eff, ("chi_eff",), CHI_EFF),
    "skew_normal_chi_eff": _model(
        populations.skew_normal_chi_eff, ("chi_eff",), CHI_EFF | {"skew_chi_eff": (-0.99, 0.99)}
    ),
    "chi_eff_chi_p": _model(
        populations.chi_eff_chi_p,
        ("chi_eff", "chi_p"),
        CHI_EFF
        | {"mu_chi_p": (0.05, 1), "sigma_chi_p": (0.07, 1), "spin_covariance": (-0.75, 0.75)},
    ),
}
