"""Every population model against gwpopulation, and against integration."""

import json
from functools import cache
from pathlib import Path

import gw_parts
import gwpopulation
import jax
import numpy as np
import pytest
from gwpopulation.models import mass, redshift, spin
from numpyro import handlers
from scipy import integrate, stats
from scipy.stats import qmc

from shardwise import InputError, populations, runtime
from shardwise.io.config import Config
from shardwise.io.config.loading import parse_config
from shardwise.models.gw import components, induced_prior
from shardwise.models.gw.simulation.simulate import TRUTH
from shardwise.program import fastmath
from shardwise.program.compiled import UNOPTIMISED
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

BOXES = {"redshift": (0, 2.3), "a_1": (0, 1), "a_2": (0, 1), "chi_p": (0, 1)}
BOXES |= dict.fromkeys(["cos_tilt_1", "cos_tilt_2", "chi_eff"], (-1, 1))
FREED = {"tilt_mixture": {"mu_spin": {"uniform": [-1, 1]}}}
PEER_VALUES = json.loads((Path(__file__).parent / "peer_values.json").read_text())
SINGLE = [
    (key, name)
    for key, known in components.BUILT_IN.items()
    for name in known
    if name not in ("b_splines", "binned_field")
]


@pytest.fixture(autouse=True)
def double_precision():
    with runtime.double_precision():
        yield


@cache
def population_with(key, name):
    config = Config(output="", gw={"simulate": {}, key: name}, priors=FREED.get(name, {}))
    population, x = gw_parts.population_of(config)
    return population, np.random.default_rng(0).permutation(x)[:1000].copy()


class Part:
    """One model, and parameter points from its default prior."""

    def __init__(self, key, name, count):
        self.population, x = population_with(key, name)
        self.own = next(one for one in self.population.parts if (one.key, one.name) == (key, name))
        prior = self.population.prior
        free = prior.from_normal(x[:count])
        self.points = free | {n: np.full(count, one) for n, one in prior.scalars.fixed.items()}
        self.columns = {"mass": ("mass_1", "mass_ratio"), "redshift": ("redshift",)}.get(
            key, self.own.describes
        )

    def spread_over(self, power):
        """Quasi-random samples of its columns, and the volume that each stands for."""
        unit = qmc.Sobol(len(self.columns), rng=0).random_base2(power).T
        samples = {"mass_1": 4.0, "mass_ratio": 0.6, "redshift": 0.7}  # where it is conditional
        samples = {name: np.full(2**power, one) for name, one in samples.items()}
        volume = np.full(2**power, 2.0**-power)
        for name, values in zip(self.columns, unit, strict=True):
            if name == "mass_1":
                low, high = self.own.masses
                samples[name] = low * (high / low) ** values
                volume *= np.log(high / low) * samples[name]
            elif name == "mass_ratio":  # near m_min all the mass is at q = 1
                samples[name], volume = 1 - values**4, volume * 4 * values**3
            else:
                low, high = BOXES[name]
                samples[name], volume = low + (high - low) * values, volume * (high - low)
        return samples, volume

    def staged(self, samples):
        return gw_parts.of_part(self.population, self.own, self.points, samples)

    def density(self, samples, dtype=np.float64):
        return gw_parts.density(self.staged(samples), self.points, samples, dtype)


@pytest.mark.parametrize(("key", "name"), [one for one in SINGLE if one[1] != "fullpop"])
def test_every_model_is_normalised_and_has_finite_gradients(key, name):
    part = Part(key, name, 8)
    for edge, value in {"alpha": 1, "alpha_1": 1, "beta": -1, "delta_m": 0, "delta_m_2": 0}.items():
        if edge in part.points:
            part.points[edge][0] = value
    samples, volume = part.spread_over(19 if len(part.columns) > 1 else 14)
    np.testing.assert_allclose(volume @ part.density(samples, np.float32), 1, atol=0.01)
    staged = part.staged(samples)
    few = gw_parts.inputs_of(staged, {n: one[:512] for n, one in samples.items()}, np.float64)

    def total(points):
        found = gw_parts.weights(staged.weigh, staged.prepare(points, np.float64), few)
        return jax.numpy.log(found.sum(axis=0)).sum()

    slopes = jax.jit(jax.grad(total), compiler_options=UNOPTIMISED)
    assert np.isfinite(list(slopes(part.points).values())).all()


FINE = {"normalization_shape": (3000, 1500)}
NODES = {f"mass{index}": node for index, node in enumerate(np.geomspace(2, 100, 10))}


def beta_magnitudes(dataset, **point):
    converted = gwpopulation.conversions.convert_to_beta_parameters(point)[0]
    return spin.iid_spin_magnitude_beta(dataset, 1, converted["alpha_chi"], converted["beta_chi"])


def independent_tilts(dataset, mu_1, mu_2, **point):
    return spin.independent_spin_orientation_gaussian_isotropic(dataset, **point)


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
    "independent_tilts": lambda: independent_tilts,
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
    part = Part(key, name, 4)
    samples, volume = part.spread_over(13)
    ours, peer = part.density(samples, np.float32), PEERS[name]()
    for index in range(4):
        point = {parameter: float(part.points[parameter][index]) for parameter in part.own.priors}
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
    part = Part(key, name, 1000)
    samples, volume = part.spread_over(11)
    single, double = (part.density(samples, kind) for kind in (np.float32, np.float64))
    assert (volume @ np.abs(single - double) < 0.01 * (volume @ double)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_peaks_match_their_formula_by_quadrature(dtype):
    part = Part("mass", "broken_power_law_two_peaks", 7)
    points = part.points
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
        found = part.density(samples, dtype)[:, index]
        np.testing.assert_allclose(found, exact, rtol=0.01)


@pytest.mark.parametrize(
    "case", [*PEER_VALUES["pixelpop"], *PEER_VALUES["fullpop"]], ids=lambda c: c["peer"]
)
def test_todays_models_give_the_values_of_other_packages(case):
    priors = {n: {"uniform": [one - 1e-3, one + 1e-3]} for n, one in case["point"].items()}
    population = gw_parts.population_of(
        Config(output="", gw={"simulate": {}} | case["gw"], priors=priors)
    )[0]
    points = {name: np.array([one]) for name, one in case["point"].items()}
    samples, theirs = (
        jax.tree.map(np.array, case["samples"], is_leaf=lambda x: type(x) is list),
        np.array(case["log"]),
    )
    ours = gw_parts.density(population.staged, points, samples, np.float32)[:, 0]
    inside = theirs > -100
    assert inside.sum() >= 20
    assert not ours[~inside].any()
    assert np.ptp(np.log(ours[inside]) - theirs[inside]) < 0.01


def test_the_skew_normal_is_gwkokabs_and_the_b_spline_gwinfernos():
    case = PEER_VALUES["gwkokab"]
    found = populations.skew_normal_chi_eff({"chi_eff": np.array(case["x"])}, *case["given"])
    np.testing.assert_allclose(found, case["log"], atol=1e-5)
    case = PEER_VALUES["gwinferno"]
    found = populations.b_spline(np.array(case["x"]), case["coefficients"], 0.1, 1)
    np.testing.assert_allclose(found, case["values"], atol=1e-5)


@pytest.mark.parametrize("symbol", "qz")
def test_the_correlations_follow_their_equations(symbol):
    column, pivot, end = {"q": ("mass_ratio", 1, 1), "z": ("redshift", 0.5, 2.3)}[symbol]
    x, chi = np.linspace(0.3, 0.95, 50), np.linspace(-0.3, 0.4, 50)
    samples = {"mass_1": np.full(50, 30.0), "mass_ratio": x[::-1], column: x, "chi_eff": chi}
    linear, curved = (Part("spin", f"chi_eff_{symbol}_{form}", 1) for form in ("linear", "spline"))
    p = {name: one[0] for name, one in (linear.points | curved.points).items()}
    mean = p["mu_chi_eff"] + p["mu_chi_eff_slope"] * (x - pivot)
    width = p["sigma_chi_eff"] * 10 ** (p["log_sigma_chi_eff_slope"] * (x - pivot))
    cubic = [
        np.polyval(np.polyfit(np.linspace(0, end, 4), [p[f"{name}_{i}"] for i in range(4)], 3), x)
        for name in ("mu_chi_eff", "ln_sigma_chi_eff")
    ]
    for part, (mu, sigma) in ((linear, (mean, width)), (curved, (cubic[0], np.exp(cubic[1])))):
        expected = stats.truncnorm.pdf(chi, (-1 - mu) / sigma, (1 - mu) / sigma, mu, sigma)
        np.testing.assert_allclose(part.density(samples)[:, 0], expected, rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize(("symbol", "key"), [("q", "mass"), ("z", "redshift")])
@pytest.mark.parametrize("kappa", [-8, 3])
def test_a_copula_keeps_the_marginal_and_has_franks_rank_correlation(symbol, key, kappa):
    linked = Part("spin", f"chi_eff_{symbol}_copula", 1)
    other = Part(key, {"mass": "power_law_peak", "redshift": "power_law"}[key], 1)
    point = {n: np.array([TRUTH[n]]) for n in other.own.priors} | {
        "kappa_chi_eff": np.array([1.0 * kappa])
    }
    for part in (linked, other):
        part.points |= point | {"mu_chi_eff": np.array([0.1]), "sigma_chi_eff": np.array([0.2])}
    (samples, volume), rng = other.spread_over(17), np.random.default_rng(0)
    samples["chi_eff"] = rng.uniform(-1, 1, len(volume))
    weights = volume * other.density(samples)[:, 0] * linked.density(samples)[:, 0]
    own = samples[other.columns[-1]], samples["chi_eff"]
    mean = np.average(own[1], weights=weights)
    assert (mean, np.average((own[1] - mean) ** 2, weights=weights) ** 0.5) == pytest.approx(
        (0.1, 0.2), abs=0.006
    )
    drawn = rng.choice(len(weights), 20_000, p=weights / weights.sum())
    debye = integrate.quad(lambda t: t / np.expm1(t), 0, kappa)[0] / kappa
    assert stats.kendalltau(*(one[drawn] for one in own))[0] == pytest.approx(
        1 - 4 / kappa * (1 - debye), abs=0.025
    )


@pytest.mark.parametrize("bins", [(7,), (4, 5), (3, 2, 4)])
def test_the_icar_field_has_the_covariance_of_its_neighbours_differences(bins):
    size = int(np.prod(bins))
    places = np.indices(bins).reshape(len(bins), -1).T
    neighbours = np.abs(places[:, None] - places).sum(axis=2) == 1
    field = jax.vmap(
        lambda z: handlers.substitute(populations.icar, {"f_modes": z})("f", bins, 0.7)
    )
    columns = np.array(field(np.eye(size - 1))).reshape(size - 1, size)
    expected = 0.49 * np.linalg.pinv(np.diag(neighbours.sum(axis=1)) - neighbours)
    np.testing.assert_allclose(columns.T @ columns, expected, atol=1e-10)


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
    grid = np.linspace(0, 1, 2001)
    below = integrate.cumulative_trapezoid(
        induced_prior.isotropic_density(0 * grid + q, None, grid), grid, initial=0
    )
    assert stats.kstest(drawn["chi_p"], lambda x: np.interp(x, grid, below)).statistic < 0.002


def test_the_fast_logarithm_is_exact_to_its_stated_error():
    x = np.geomspace(1e-3, 1e3, 100_001).astype(np.float32)
    assert np.abs(jax.jit(fastmath.log)(x) - np.log(x.astype(float))).max() < 1e-6
    ends = fastmath.log(np.array([-1, 0, np.inf, np.nan], np.float32))
    np.testing.assert_array_equal(ends, [np.nan, -np.inf, np.inf, np.nan])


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
