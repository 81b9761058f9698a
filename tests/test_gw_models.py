"""Every population model against gwpopulation, and against integration."""

import gwpopulation
import jax
import numpy as np
import pytest
from gwpopulation.models import mass, redshift, spin
from scipy import integrate, stats
from scipy.stats import qmc

from shardwise import InputError, runtime
from shardwise.config import Config
from shardwise.config.loading import parse_config
from shardwise.gw import components, induced_prior, prior_choice
from shardwise.gw.cosmology import volume_table
from shardwise.gw.population import Population, features, prepare, weigher
from shardwise.gw.simulate import TRUTH
from shardwise.loglike import log_likelihood
from shardwise.numerics import fastmath
from shardwise.runs.check import make_plan

BOXES = {"redshift": (0, 2.3), "a_1": (0, 1), "a_2": (0, 1), "chi_p": (0, 1)}
BOXES |= dict.fromkeys(["cos_tilt_1", "cos_tilt_2", "chi_eff"], (-1, 1))
FREED = {"tilt_mixture": {"mu_spin": {"uniform": [-1, 1]}}}
SINGLE = [
    (key, n) for key, known in components.BUILT_IN.items() for n in known if len(known[n]) == 1
]


@pytest.fixture(autouse=True)
def double_precision():
    with runtime.double_precision():
        yield


def component(key, name, count):
    """One model, and parameter points from its default prior."""
    config = Config(output="", gw={"simulate": {}, key: name}, priors=FREED.get(name, {}))
    parts = components.chosen(config.gw)
    prior = prior_choice.resolve(parts, config)[0]
    Population(parts, prior, volume_table(2.3))
    part = next(one for one in parts if type(one) is components.BUILT_IN[key][name][0])
    x = np.random.default_rng(0).normal(size=(500 * count, len(prior.free)))
    points, allowed = jax.jit(jax.vmap(lambda x: (p := prior.from_normal(x), prior.allow(p))))(x)
    points = prior.with_fixed(points)
    return part, {name: np.array(points[name])[np.array(allowed)][:count] for name in part.priors}


def spread_over(part, power):
    """Quasi-random samples of its columns, and the volume that each stands for."""
    unit = qmc.Sobol(len(part.columns), rng=0).random_base2(power).T
    samples, volume = {}, np.full(2**power, 2.0**-power)
    for name, values in zip(part.columns, unit, strict=True):
        if name == "mass_1":
            span = np.log(getattr(part, "high", 100) / 2)
            samples[name] = 2 * np.exp(span * values)
            volume *= span * samples[name]
        elif name == "mass_ratio":  # near m_min all the mass is at q = 1
            samples[name], volume = 1 - values**4, volume * 4 * values**3
        else:
            low, high = BOXES[name]
            samples[name], volume = low + (high - low) * values, volume * (high - low)
    return samples, volume


def density(part, points, samples, dtype=np.float64):
    inputs = jax.tree.map(
        lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, features([part], samples)
    )
    return jax.jit(lambda points, inputs: weigher([part], prepare([part], points, dtype))(inputs))(
        points, inputs
    )


@pytest.mark.parametrize(("key", "name"), SINGLE)
def test_every_model_is_normalised_and_has_finite_gradients(key, name):
    part, points = component(key, name, 8)
    for edge, value in {"alpha": 1, "alpha_1": 1, "beta": -1, "delta_m": 0, "delta_m_2": 0}.items():
        if edge in points:
            points[edge][0] = value
    samples, volume = spread_over(part, 19)
    np.testing.assert_allclose(volume @ density(part, points, samples, np.float32), 1, atol=0.01)

    few = features([part], {column: values[:512] for column, values in samples.items()})

    def totals(points):
        return sum(
            jax.numpy.log(
                weigher([part], prepare([part], points, np.float64, s))(few).sum(axis=0)
            ).sum()
            for s in (False, True)
        )

    assert np.isfinite(list(jax.jit(jax.grad(totals))(points).values())).all()


FINE = {"normalization_shape": (3000, 1500)}
NODES = {f"mass{index}": node for index, node in enumerate(np.geomspace(2, 100, 10))}


def beta_magnitudes(dataset, **point):
    converted = gwpopulation.conversions.convert_to_beta_parameters(point)[0]
    return spin.iid_spin_magnitude_beta(dataset, 1, converted["alpha_chi"], converted["beta_chi"])


def spline(dataset, **point):
    return mass.InterpolatedPowerlaw(**FINE)(dataset, **point, **NODES)


PEERS = {
    "truncated_power_law": lambda: mass.power_law_primary_mass_ratio,
    "broken_power_law": lambda: mass.BrokenPowerLawSmoothedMassDistribution(**FINE),
    "power_law_peak": lambda: mass.SinglePeakSmoothedMassDistribution(**FINE),
    "multi_peak": lambda: mass.MultiPeakSmoothedMassDistribution(**FINE),
    "power_law_spline": lambda: spline,
    "beta_magnitudes": lambda: beta_magnitudes,
    "tilt_mixture": lambda: spin.iid_spin_orientation_gaussian_isotropic,
    "chi_eff": lambda: spin.gaussian_chi_eff,
    "chi_eff_chi_p": spin.GaussianChiEffChiP,
    "power_law": redshift.PowerLawRedshift,
    "madau_dickinson": redshift.MadauDickinsonRedshift,
}


def by_quadrature(peer, name, point, sample):
    """gwpopulation's own formulas at one sample, with its normalising grids replaced."""
    mmin, delta = point["mmin"], point["delta_m"]
    own = {key: value for key, value in point.items() if key != "beta"}
    model = (
        mass.InterpolatedPowerlaw(normalization_shape=(200_000, 2))
        if peer is spline
        else type(peer)(normalization_shape=(200_000, 2))
    )
    one = {column: np.array([value]) for column, value in sample.items()}
    primary = model.p_m1(one, **own, **model.kwargs, **NODES if peer is spline else {})[0]

    def secondary(m2):
        return m2 ** point["beta"] * model.smoothing(np.array([m2]), mmin, 100, delta)[0]

    m1 = sample["mass_1"]
    norm = integrate.quad(secondary, mmin, m1, points=[min(mmin + delta, m1)])[0]
    return primary * m1 * secondary(m1 * sample["mass_ratio"]) / norm


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("key", "name"), [(key, name) for key, name in SINGLE if name in PEERS])
def test_every_model_agrees_with_gwpopulation(key, name):
    gwpopulation.set_backend("numpy")
    part, points = component(key, name, 4)
    samples, volume = spread_over(part, 13)
    ours, peer = np.array(density(part, points, samples, np.float32)), PEERS[name]()
    for index in range(4):
        point = {parameter: float(values[index]) for parameter, values in points.items()}
        theirs = np.nan_to_num(peer(samples, **point))
        # Negligible: the places that together hold the last thousandth of the mass.
        order = np.argsort(shares := np.maximum(theirs, ours[:, index]) * volume)
        matters = order[np.cumsum(shares[order]) > 1e-3 * shares.sum()]
        apart = np.abs(np.log(ours[matters, index] / theirs[matters]))
        disputed = matters[np.argsort(-apart)[: min(np.sum(~(apart < 0.01)), 10)]]
        assert "delta_m" in point or len(disputed) == 0
        for at in disputed:
            exact = by_quadrature(
                peer, name, point, {c: values[at] for c, values in samples.items()}
            )
            assert abs(np.log(ours[at, index] / exact)) < 0.01


@pytest.mark.parametrize(("key", "name"), SINGLE)
def test_float32_holds_all_over_the_prior(key, name):
    part, points = component(key, name, 1000)
    samples, volume = spread_over(part, 11)
    single, double = (np.array(density(part, points, samples, t)) for t in (np.float32, np.float64))
    assert (volume @ np.abs(single - double) < 0.01 * (volume @ double)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_peaks_match_their_formula_by_quadrature(dtype):
    part, points = component("mass", "broken_power_law_two_peaks", 7)
    points["sigpp_1"][0] = 0.05
    # Peaks that lie 6, 9 and 50 widths below the range of masses, and 20 above it.
    points["mpp_1"][3:6] = points["mlow_1"][3:6] - 2.5
    points["sigpp_1"][3:6] = 2.5 / np.array([6, 9, 50])
    points["mpp_2"][6], points["sigpp_2"][6] = 900, 30
    for index in range(7):
        p = {name: values[index] for name, values in points.items()}
        m = np.geomspace(2, 300, 400_000)

        def tapered(m, i, p=p):
            return mass.BaseSmoothedMassDistribution.smoothing(
                m, p[f"mlow_{i}"], 300, p[f"delta_m_{i}"]
            )

        def normalised(values, m=m, p=p):
            return values / np.trapezoid(values * (m > p["mlow_1"]), m)

        gwpopulation.set_backend("numpy")
        parts = [
            (m / p["break_mass"]) ** -np.where(m < p["break_mass"], p["alpha_1"], p["alpha_2"])
        ]
        for mean, width in ((p[f"mpp_{i}"], p[f"sigpp_{i}"]) for i in (1, 2)):
            ends = (np.array([p["mlow_1"], 300]) - mean) / width
            parts.append(stats.truncnorm.pdf(m, *ends, mean, width))
        shares = np.array([p["lam_0"], p["lam_1"], 1 - p["lam_0"] - p["lam_1"]])
        primary = normalised(shares @ [normalised(one) for one in parts] * tapered(m, 1))
        below = integrate.cumulative_trapezoid(m ** p["beta"] * tapered(m, 2), m, initial=0)
        at = np.searchsorted(
            integrate.cumulative_trapezoid(primary, m), np.linspace(0.02, 0.98, 25)
        )
        exact = (
            primary[at] * m[at] * (0.97 * m[at]) ** p["beta"] * tapered(0.97 * m[at], 2) / below[at]
        )
        samples = {"mass_1": m[at], "mass_ratio": np.full(25, 0.97)}
        found = density(part, points, samples, dtype)[:, index]
        np.testing.assert_allclose(found, exact, rtol=0.01)


@pytest.mark.parametrize("q", [1.0, 0.6, 0.1])
def test_the_induced_prior_matches_a_histogram_of_isotropic_spins(q):
    rng, size = np.random.default_rng(0), 2_000_000
    spins = {f"a_{i}": rng.random(size) for i in "12"} | {
        f"cos_tilt_{i}": rng.uniform(-1, 1, size) for i in "12"
    }
    drawn = induced_prior.effective_spins(spins | {"mass_ratio": q})
    # Dividing by the true density leaves a flat one, so each box's mean weight is its area.
    for chi_eff, chi_p in [(0, 0.3), (0.2, 0.05), (-0.4, 0.6), (0.05, 0.85)]:
        inside = (np.abs(drawn["chi_eff"] - chi_eff) < 0.04) & (
            np.abs(drawn["chi_p"] - chi_p) < 0.02
        )
        picked = [values[inside][:2000] for values in drawn.values()]
        weights = 1 / induced_prior.isotropic_density(np.full(len(picked[0]), q), *picked)
        assert weights.mean() * inside.mean() == pytest.approx(
            0.08 * 0.04, rel=4 * inside.sum() ** -0.5 + 4 * stats.sem(weights) / weights.mean()
        )
    grid = np.linspace(-1, 1, 2001)
    alone = induced_prior.isotropic_density(np.full(len(grid), q), grid, None)
    cumulative = integrate.cumulative_trapezoid(alone, grid, initial=0)
    assert (
        stats.kstest(drawn["chi_eff"], lambda x: np.interp(x, grid, cumulative)).statistic < 0.002
    )


def test_the_fast_exponential_is_exact_to_its_stated_error():
    halfway = np.arange(-100.5, 100) * np.log(2)  # where two roundings could disagree
    x = np.append(np.linspace(-80, 80, 100_001), halfway).astype(np.float32)
    found, slope = jax.jit(jax.vmap(jax.value_and_grad(fastmath.exp)))(x)
    assert (np.abs(found / np.exp(x.astype(float)) - 1) < 3e-6 + 1e-7 * (2 + np.abs(x))).all()
    np.testing.assert_array_equal(found, slope)
    ends = fastmath.exp(np.array([-np.inf, -100, 0, np.nan], np.float32))
    np.testing.assert_array_equal(ends, [0, 0, 1, np.nan])


def likelihood(folder, gw=(), values=TRUTH, **settings):
    sizes = {"events": 3, "samples": 200, "injections": 2000}
    content = {"output": "out", "shards": 1, "gw": {"simulate": sizes} | dict(gw)} | settings
    plan = make_plan(parse_config(content, folder, "config"))
    points = {name: np.array([float(values[name])]) for name in plan.description.parameters}
    return np.ravel(list(log_likelihood(plan, points).values()))


def test_leaving_spins_out_makes_them_uniform_and_isotropic(tmp_path):
    uniform = TRUTH | {"mu_chi": 0.5, "sigma_chi": 1 / 12, "xi_spin": 0.0}
    np.testing.assert_allclose(
        likelihood(tmp_path, {"spin": "none"}), likelihood(tmp_path, values=uniform)
    )


OWN = """
import jax.numpy as jnp

def flat(dataset, height=1.0):
    return jnp.where(dataset["a_1"] <= 1, height, 0)

def misspelt(dataset, width):
    return dataset["chi_ef"] * width

def summed(dataset):
    return dataset["a_1"].sum()
"""


def test_gwpopulations_models_and_a_users_own_plug_in(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    source = "gwpopulation.models."
    spins = [
        f"{source}spin:iid_spin_magnitude_beta",
        f"{source}spin:iid_spin_orientation_gaussian_isotropic",
        "own.py:flat",
    ]
    gw = {
        "mass": f"{source}mass:SinglePeakSmoothedMassDistribution",
        "spin": spins,
        "redshift": f"{source}redshift:PowerLawRedshift",
    }
    given = {name: {"uniform": [0.9 * value, 1.1 * value]} for name, value in TRUTH.items()}
    np.testing.assert_allclose(
        likelihood(tmp_path, gw, priors=given), likelihood(tmp_path), rtol=0.003
    )
    for name, message in [
        ("misspelt", "give width a prior"),
        ("summed", r"own.py: .*shape \(\)"),
        ("flot", "Did you mean 'flat'"),
    ]:
        with pytest.raises(InputError, match=message):
            likelihood(tmp_path, {"spin": f"own.py:{name}"})
    with pytest.raises(InputError, match=r"own.py, line 8.*Did you mean 'chi_eff'"):
        likelihood(tmp_path, {"spin": "own.py:misspelt"}, priors={"width": 1})


def test_effective_spin_models_share_the_measure_of_the_others(tmp_path):
    """Simulated detection ignores spins, so no spin model may change the detected fraction."""
    sizes = {"simulate": {"events": 3, "samples": 200, "injections": 100_000}}
    values = TRUTH | {
        "mu_chi_eff": 0.05,
        "sigma_chi_eff": 0.15,
        "mu_chi_p": 0.4,
        "sigma_chi_p": 0.15,
        "spin_covariance": 0.2,
    }
    plain, *others = (
        likelihood(tmp_path, sizes | {"spin": name}, values)[2]
        for name in ("none", "chi_eff", "chi_eff_chi_p")
    )
    np.testing.assert_allclose(others, plain, rtol=0.02)
