"""The factors of a population density. To add one, write a `Component` and name it here."""

from shardwise.gw.components.base import Component, Domain
from shardwise.gw.components.default_spin import DefaultSpin
from shardwise.gw.components.power_law_peak import PowerLawPeak
from shardwise.gw.components.power_law_redshift import PowerLawRedshift
from shardwise.settings import GravitationalWaves

MASS: dict[str, type[Component]] = {"power_law_peak": PowerLawPeak}
SPIN: dict[str, type[Component] | None] = {"default": DefaultSpin, "none": None}
REDSHIFT: dict[str, type[Component]] = {"power_law": PowerLawRedshift}


def chosen(settings: GravitationalWaves) -> list[type[Component]]:
    named = [MASS[settings.mass], SPIN[settings.spin], REDSHIFT[settings.redshift]]
    return [component for component in named if component is not None]


__all__ = ["Component", "Domain", "chosen"]
