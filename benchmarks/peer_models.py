"""Other packages' values of the named models, which the tests hold ours to.

PYTHON benchmarks/peer_models.py {pixelpop | fullpop | gwkokab | gwinferno} ...

It rewrites those entries of tests/peer_values.json. The peers pin versions that conflict with ours,
so it runs in an environment of theirs. Of GWInferno it needs `interpolation.py` on the path.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
FULLPOP = {"alpha_1": -4.5, "alpha_dip": -1.7, "alpha_2": -0.9, "NSmin": 1.2, "NSmax": 3.1}
FULLPOP |= {"BHmin": 7.8, "UPPERmin": 39.0, "UPPERmax": 130.0, "BHmax": 150.0, "A": 0.4, "A2": 0.7}
FULLPOP |= {"n0": 50.0, "n1": 50.0, "n2": 40.0, "n3": 30.0, "n4": 20.0, "n5": 8.0, "mbreak": 5.0}
FULLPOP |= {"mu1": 35.0, "sig1": 12.0, "mix1": 300.0, "mu2": 9.0, "sig2": 1.0, "mix2": 150.0}
FULLPOP |= {"beta_pair_1": 0.9, "beta_pair_2": 2.2}


def samples(lightest, heaviest, size=24):
    found = {
        "mass_1": np.geomspace(lightest, heaviest, size),
        "redshift": rng.uniform(0, 1.5, size),
    }
    found |= {"mass_ratio": rng.uniform(0.55, 1, size), "chi_eff": rng.uniform(-0.5, 0.6, size)}
    found |= {name: rng.uniform(0, 0.8, size) for name in ("a_1", "a_2")}
    found |= {name: rng.uniform(-1, 1, size) for name in ("cos_tilt_1", "cos_tilt_2")}
    found = {name: one.round(4) for name, one in found.items()}
    return found | {"mass_2": found["mass_1"] * found["mass_ratio"]}


def case(peer, gw, point, dataset, values, columns):
    """`gw` are our settings for the same model, whose log-rate should differ by a constant."""
    own = {name: dataset[name].tolist() for name in columns}
    values = np.nan_to_num(np.maximum(values, -1e3)).round(6).tolist()
    return {
        "peer": f"{peer} {version(peer)}",
        "gw": gw,
        "point": point,
        "samples": own,
        "log": values,
    }


def of_pixelpop():
    from pixelpop.models import O4_models as m
    from pixelpop.models import gwpop_models as g

    d, masses = samples(9, 95), ["mass_1", "mass_ratio", "redshift"]
    spins = [*masses, "a_1", "a_2", "cos_tilt_1", "cos_tilt_2"]
    p = {"alpha_1": 1.7, "alpha_2": 4.5, "mlow_1": 5.1, "break_mass": 36.0, "delta_m_1": 4.3}
    q = {"mpp_1": 9.8, "sigpp_1": 0.7, "mpp_2": 32.7, "sigpp_2": 3.9}
    r, t = {"beta": 1.2, "mlow_2": 3.5, "delta_m_2": 4.9}, {"mu_spin": 0.3, "sigma_spin": 0.9}
    t["xi_spin"], shares = 0.7, np.array([0.35, 0.6, 0.05])
    common = m.BrokenPowerlawPlusTwoPeaks_PrimaryMass(d, *p.values(), shares, *q.values(), 300, 300)
    common += m.SmoothedPowerlaw_MassRatio(d, *r.values()) + g.tilt_model(d, *t.values())
    common += g.PowerlawRedshiftPsi(d, 3.2)
    point = p | q | r | t | {"lam_0": 0.35, "lam_1": 0.6, "lamb": 3.2}
    own, values = {"mu_chi": 0.1, "sigma_chi": 0.3}, common + m.iid_normal_spin(d, 0.1, 0.09)
    yield case("pixelpop", {"population": "gwtc4"}, point | own, d, values, spins)
    own = {"mu_1_chi": 0.1, "mu_2_chi": 0.7, "sigma_1_chi": 0.2, "sigma_2_chi": 0.1}
    own |= {"lamb_chi_1": 0.8, "lamb_chi_2": 0.6}
    gw = {"mass": "broken_power_law_two_peaks", "spin": ["two_gaussian_magnitudes", "tilt_mixture"]}
    yield case(
        "pixelpop", gw, point | own, d, common + m.two_gaussian_spin(d, *own.values()), spins
    )


def of_fullpop():
    import gwpopulation
    from gwpopulation_fullpop import mass, spin

    gwpopulation.set_backend("numpy")
    d, own = samples(1.6, 250, 40), {"mu_chi": 0.15, "sigma_chi": 0.25}
    density = mass.NotchFilterBinnedPairingMassDistribution()(d, **FULLPOP) * d["mass_1"]
    density *= spin.iid_spin_magnitude_gaussian(d, **own, amax=1.0)
    gw, columns = {"mass": "fullpop", "spin": "fullpop_magnitudes"}, ["mass_1", "mass_ratio"]
    with np.errstate(divide="ignore"):
        given = FULLPOP | own | {"lamb": 0.0}, d, np.log(density)
    yield case("gwpopulation-fullpop", gw, *given, [*columns, "redshift", "a_1", "a_2"])


def skew_normal():
    from gwkokab.models.spin import GWTC4EffectiveSpinSkewNormalModel

    x, given = np.linspace(-0.95, 0.95, 20), (0.1, 0.4, -0.45)
    values = GWTC4EffectiveSpinSkewNormalModel(*given).log_prob(x)
    return {
        "peer": f"gwkokab {version('gwkokab')}",
        "x": [*x],
        "given": given,
        "log": values.tolist(),
    }


def b_spline():
    from interpolation import BSpline

    x, coefficients = np.linspace(0.11, 0.99, 20), rng.normal(size=9).round(3)
    basis = BSpline(9, xrange=(0.1, 1), normalize=False)
    values = basis.project(basis.bases(x), coefficients).tolist()
    return {"peer": "GWInferno", "x": [*x], "coefficients": [*coefficients], "values": values}


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "tests/peer_values.json"
    peers = {"pixelpop": lambda: [*of_pixelpop()], "fullpop": lambda: [*of_fullpop()]}
    peers |= {"gwkokab": skew_normal, "gwinferno": b_spline}
    found = json.loads(path.read_text()) | {name: peers[name]() for name in sys.argv[1:]}
    path.write_text(json.dumps(found) + "\n")
