"""Population models of compact binaries, as plain functions to build your own from.

Each gives the logarithm of a density, or of a rate, for each sample of a `dataset`. A parameter may
be a number or have a value for each sample. docs/gw-populations.md lists them.
"""

from shardwise.populations.background import stochastic_background
from shardwise.populations.copulas import frank_copula, mass_ratio_quantile, normal_quantile
from shardwise.populations.fields import binned, icar, smooth_coefficients
from shardwise.populations.full_spectrum import fullpop
from shardwise.populations.integration import integral
from shardwise.populations.mass import (
    broken_power_law,
    broken_power_law_two_peaks,
    multi_peak,
    power_law_peak,
    power_law_spline,
    truncated_power_law,
)
from shardwise.populations.mixtures import mixture
from shardwise.populations.redshift import madau_dickinson, power_law_redshift
from shardwise.populations.shapes import power_law, taper, truncated_normal
from shardwise.populations.sirens import host_redshift
from shardwise.populations.spin import (
    beta_magnitudes,
    chi_eff,
    chi_eff_chi_p,
    independent_magnitudes,
    independent_tilts,
    normal_magnitudes,
    skew_normal_chi_eff,
    tilt_mixture,
    two_gaussian_magnitudes,
)
from shardwise.populations.splines import b_spline, cubic_spline
from shardwise.populations.tapered import mass_ratio

__all__ = [
    "b_spline",
    "beta_magnitudes",
    "binned",
    "broken_power_law",
    "broken_power_law_two_peaks",
    "chi_eff",
    "chi_eff_chi_p",
    "cubic_spline",
    "frank_copula",
    "fullpop",
    "host_redshift",
    "icar",
    "independent_magnitudes",
    "independent_tilts",
    "integral",
    "madau_dickinson",
    "mass_ratio",
    "mass_ratio_quantile",
    "mixture",
    "multi_peak",
    "normal_magnitudes",
    "normal_quantile",
    "power_law",
    "power_law_peak",
    "power_law_redshift",
    "power_law_spline",
    "skew_normal_chi_eff",
    "smooth_coefficients",
    "stochastic_background",
    "taper",
    "tilt_mixture",
    "truncated_normal",
    "truncated_power_law",
    "two_gaussian_magnitudes",
]
