"""A merger rate that is a power law in 1 + z (Fishbach, Holz & Farr 2018).

ψ(z) = (1 + z)^λ
"""

from typing import Any

from shardwise.gw.components.redshift import Redshift
from shardwise.model.density import Parameters


class PowerLawRedshift(Redshift):
    priors = {"lamb": (-10, 10)}
    limits = {"lamb": (-30, 30)}

    def rate(self, p: Parameters, log_1pz: Any) -> tuple[Any, Any]:
        return p["lamb"] * log_1pz, 1.0
