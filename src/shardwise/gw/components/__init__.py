"""The factors of a population density. To add one, write a `Component` and name it here."""

from shardwise.config import GravitationalWaves
from shardwise.errors import InputError, suggest
from shardwise.gw.components.base import Component, Domain
from shardwise.gw.components.beta_magnitudes import BetaMagnitudes
from shardwise.gw.components.broken_power_law import BrokenPowerLaw
from shardwise.gw.components.broken_power_law_two_peaks import BrokenPowerLawTwoPeaks
from shardwise.gw.components.custom import Custom
from shardwise.gw.components.effective_spins import GaussianChiEff, GaussianChiEffChiP
from shardwise.gw.components.madau_dickinson import MadauDickinson
from shardwise.gw.components.multi_peak import MultiPeak
from shardwise.gw.components.normal_magnitudes import NormalMagnitudes
from shardwise.gw.components.power_law_peak import PowerLawPeak
from shardwise.gw.components.power_law_redshift import PowerLawRedshift
from shardwise.gw.components.power_law_spline import PowerLawSpline
from shardwise.gw.components.tilt_mixture import TiltMixture
from shardwise.gw.components.truncated_power_law import TruncatedPowerLaw

BUILT_IN: dict[str, dict[str, list[type[Component]]]] = {
    "mass": {
        "truncated_power_law": [TruncatedPowerLaw],
        "broken_power_law": [BrokenPowerLaw],
        "power_law_peak": [PowerLawPeak],
        "multi_peak": [MultiPeak],
        "broken_power_law_two_peaks": [BrokenPowerLawTwoPeaks],
        "power_law_spline": [PowerLawSpline],
    },
    "spin": {
        "default": [BetaMagnitudes, TiltMixture],
        "truncated_normal": [NormalMagnitudes, TiltMixture],
        "chi_eff": [GaussianChiEff],
        "chi_eff_chi_p": [GaussianChiEffChiP],
        "beta_magnitudes": [BetaMagnitudes],
        "normal_magnitudes": [NormalMagnitudes],
        "tilt_mixture": [TiltMixture],
        "none": [],
    },
    "redshift": {"power_law": [PowerLawRedshift], "madau_dickinson": [MadauDickinson]},
}


def chosen(settings: GravitationalWaves) -> list[Component]:
    parts: list[Component] = []
    for key, known in BUILT_IN.items():
        for name in settings.models(key):
            if ":" in name:
                parts.append(Custom(settings, key, name))
            elif name in known:
                parts += [component(settings) for component in known[name]]
            else:
                raise InputError(
                    f"`gw.{key}`: there is no model '{name}'. {suggest(name, known)} Write your "
                    "own as `file.py:function`."
                )
    custom = [part for part in parts if isinstance(part, Custom)]
    classes = [name for part in custom if part.kind for name in (part.key, part.kind.__name__)]
    for name in settings.arguments.keys() - set(classes):
        hint = suggest(name, classes) if classes else "Remove it."
        raise InputError(f"`gw.arguments`: '{name}' names no model that is a class. {hint}")
    if settings.mass_density and not any(part.key == "mass" for part in custom):
        raise InputError("`gw.mass_density` is for a mass model of your own. Remove it.")
    return parts


__all__ = ["BUILT_IN", "Component", "Custom", "Domain", "chosen"]
