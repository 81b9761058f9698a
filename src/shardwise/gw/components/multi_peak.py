"""Multi Peak (Abbott et al. 2021, the GWTC-2 population).

p(m₁) ∝ [(1 − λ) PL(m₁; −α, m_min, m_max) + λ λ₁ N(m₁; μ₁, σ₁) + λ (1 − λ₁) N(m₁; μ₂, σ₂)] S(m₁)
"""

from shardwise.gw.components.power_law_peak import PowerLawPeak
from shardwise.gw.components.tapered import Peak
from shardwise.model.density import Parameters


class MultiPeak(PowerLawPeak):
    priors = {name: one for name, one in PowerLawPeak.priors.items() if "pp" not in name} | {
        "lam_1": (0, 1),
        "mpp_1": (20, 50),
        "sigpp_1": (1, 10),
        "mpp_2": (50, 100),
        "sigpp_2": (1, 10),
    }

    def peaks(self, p: Parameters) -> list[Peak]:
        return [
            (p["lam"] * p["lam_1"], p["mpp_1"], p["sigpp_1"]),
            (p["lam"] * (1 - p["lam_1"]), p["mpp_2"], p["sigpp_2"]),
        ]
