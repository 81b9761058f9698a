"""gwpopulation's classes and users' functions as components, and what `check` says of them."""

import inspect
from contextlib import contextmanager

import gw_parts
import gwpopulation
import numpy as np
import pytest
from gwpopulation.models import mass, redshift, spin
from scipy import stats

from shardwise import InputError, runtime
from shardwise.io.config.loading import parse_config
from shardwise.models.gw import components
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.review.distributions import Distributions
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

COARSE = {"normalization_shape": [200, 60]}
TAPER = {"beta": 1.2, "mmin": (1.5, 6), "mmax": (110, 180), "delta_m": 4}
BROKEN = {"alpha_1": (1, 2), "alpha_2": 4, "break_fraction": 0.3}
PEAK = {"lam": 0.1, "mpp": 34, "sigpp": (2, 5)}
PEAKS = {"lam": 0.2, "lam_1": 0.7, "mpp_1": 10, "mpp_2": (30, 40), "sigpp_1": 2, "sigpp_2": 4}
WIDE = {"mmin": 1.5, "mmax": 180} | COARSE


def nodes(base, places):
    heights = {f"f{base}{at}": (-1, 0.3 * at) for at in range(len(places))}
    return heights | {f"{base}{at}": float(place) for at, place in enumerate(places)}


# Each class with its priors, its arguments in the config, and those that it should be built with.
CLASSES = {
    mass.SinglePeakSmoothedMassDistribution: (TAPER | PEAK | {"alpha": 3}, COARSE, WIDE),
    mass.MultiPeakSmoothedMassDistribution: (TAPER | PEAKS | {"alpha": 3}, COARSE, WIDE),
    mass.BrokenPowerLawSmoothedMassDistribution: (TAPER | BROKEN, COARSE, WIDE),
    mass.BrokenPowerLawPeakSmoothedMassDistribution: (
        TAPER | BROKEN | PEAK,
        COARSE | {"mmax": 250},
        WIDE | {"mmax": 250},
    ),
    mass.InterpolatedPowerlaw: (
        TAPER | {"alpha": 3} | nodes("mass", np.geomspace(1.5, 180, 6)),
        COARSE | {"nodes": 6},
        WIDE | {"nodes": 6},
    ),
    spin.GaussianChiEffChiP: (
        {"mu_chi_eff": (0, 0.2), "sigma_chi_eff": 0.3, "mu_chi_p": 0.3, "sigma_chi_p": 0.2}
        | {"spin_covariance": (-0.3, 0.5)},
        {},
        {},
    ),
    spin.SplineSpinMagnitudeIdentical: (nodes("a", np.linspace(0, 1, 5)), {}, {}),
    spin.SplineSpinTiltIdentical: (
        nodes("cos_tilt", np.linspace(-1, 1, 4)),
        {"nodes": 4, "kind": "linear"},
        {"nodes": 4, "kind": "linear"},
    ),
    redshift.PowerLawRedshift: ({"lamb": (0, 4)}, {}, {"z_max": 1.9}),
    redshift.MadauDickinsonRedshift: (
        {"gamma": (1, 4), "kappa": 5, "z_peak": (1, 2)},
        {"cosmo_model": "Planck18"},
        {"z_max": 1.9, "cosmo_model": "Planck18"},
    ),
}


def config_of(folder, gw, priors):
    given = {n: {"uniform": list(v)} if isinstance(v, tuple) else v for n, v in priors.items()}
    gw = {"simulate": {"events": 3, "samples": 100, "injections": 1000}, "z_max": 1.9} | gw
    return parse_config({"output": "out", "shards": 1, "gw": gw, "priors": given}, folder, "config")


def population_of(config):
    return gw_parts.population_of(config)[0]


@pytest.fixture(autouse=True)
def double_precision():
    with runtime.double_precision():
        yield


@contextmanager
def on_numpy():
    gwpopulation.set_backend("numpy")
    with np.errstate(all="ignore"):
        yield


def test_no_class_of_gwpopulation_is_left_out():
    found = {
        one
        for module in (mass, redshift, spin)
        for _, one in inspect.getmembers(module, inspect.isclass)
        if one.__module__ == module.__name__ and not one.__name__.startswith(("_", "Base"))
    }
    assert found == set(CLASSES)


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_each_class_gives_what_gwpopulation_does_on_numpy(kind, tmp_path):
    priors, stated, built = CLASSES[kind]
    key = kind.__module__.rpartition(".")[2]
    gw = {key: f"{kind.__module__}:{kind.__name__}", "arguments": {kind.__name__: stated}}
    population = population_of(config_of(tmp_path, gw, priors))
    (part,) = (one for one in population.parts if isinstance(one, components.Custom))
    rng = np.random.default_rng(0)
    samples = {name: rng.uniform(0.1, 1, 300) for name in part.columns}
    if key == "mass":
        samples["mass_1"] = np.geomspace(1.6, 179, 300)
    points = {name: np.linspace(*np.resize(one, 2), 2) for name, one in priors.items()}
    ours = gw_parts.density(gw_parts.of_part(population, part, points, samples), points, samples)
    with on_numpy():
        for at in range(2):
            theirs = kind(**built)(samples, **{name: one[at] for name, one in points.items()})
            assert (theirs > 0).mean() > 0.4
            np.testing.assert_allclose(ours[:, at], theirs, rtol=1e-6, atol=1e-30)


OWN = """
import gwpopulation
import jax.numpy as jnp
from gwpopulation.models.mass import SinglePeakSmoothedMassDistribution

gwpopulation.set_backend("jax", enable_x64=False)
built = SinglePeakSmoothedMassDistribution(normalization_shape=(50, 20))

def wrapped(dataset, mmax):
    return built(dataset, mmax=mmax, alpha=3, beta=1, mmin=5, delta_m=3, lam=0, mpp=30, sigpp=3)

class Inherited(SinglePeakSmoothedMassDistribution):
    def __init__(self, **options):
        super().__init__(normalization_shape=(400, 100), **options)

def in_ratio(dataset, beta):
    return dataset["mass_1"] ** -2.0 * dataset["mass_ratio"] ** beta

def in_mass(dataset, beta):
    return dataset["mass_1"] ** (-3.0 - beta) * dataset["mass_2"] ** beta

def in_mass_reading_both(dataset, beta):
    return in_mass(dataset, beta) * (dataset["mass_ratio"] <= 1)

def in_ratio_reading_mass(dataset, beta):
    return dataset["mass_1"] * in_mass(dataset, beta)

def unread(dataset, beta, width):
    return in_ratio(dataset, beta)

def scaled(dataset, beta, width):
    return width * in_ratio(dataset, beta)

def rarely_read(dataset, beta, width):
    return in_ratio(dataset, beta + jnp.where(beta > 1, width, 0))

def rooted(dataset, beta, width):
    return in_ratio(dataset, beta + jnp.sqrt(width - 1.01))
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    fixed = {"spin": "none"}
    return lambda name, priors, **gw: config_of(
        tmp_path, fixed | {"mass": name if ":" in name else f"own.py:{name}"} | gw, priors
    )


def test_a_subclass_covers_the_priors(own):
    config = own("Inherited", TAPER | PEAK | {"alpha": 1, "lamb": 2})
    population = population_of(config)
    assert population.prior.axes == ["mmax", "mmin", "sigpp"]
    point = stats.norm.ppf([[60 / 70, 3.5 / 4.5, 1 / 3]])  # 170, 5 and 3
    found = Distributions(CatalogueLikelihood(population, np.dtype("float32")), point)
    own = found.marginals["mass_1"]
    below = np.interp([100, 171], own.edges[1:], np.cumsum(own.masses[0]))
    assert below[1] == pytest.approx(1)
    # 0.9 of a density ∝ 1/m, which the taper starts at about 7.
    assert 1 - below[0] == pytest.approx(0.9 * np.log(1.7) / np.log(170 / 7), abs=0.01)


SINGLE_PEAK = "gwpopulation.models.mass:SinglePeakSmoothedMassDistribution"


@pytest.mark.parametrize(
    ("name", "gw", "message"),
    [
        ("built", {}, "grid of its Single.* ends at a mass of 2.*`mmin` reaches 1.5"),
        ("wrapped", {}, "ends at a mass of 100.*Build it with mmax=180"),
        (SINGLE_PEAK, {"arguments": {"mass": {"mmax": 120}}}, "ends at a mass of 120"),
        (SINGLE_PEAK, {"arguments": {"mass": {"m_max": 200}}}, "no argument 'm_max'.*'mmax'"),
        (SINGLE_PEAK, {"arguments": {"mass": {"mmin": "low"}}}, "Check `gw.arguments`"),
        (SINGLE_PEAK, {"arguments": {"spin": {"nodes": 4}}}, "'spin' names no model that is a"),
    ],
)
def test_a_class_that_cannot_cover_the_priors_is_refused(name, gw, message, own):
    priors = {"mmax": TAPER["mmax"]} if name == "wrapped" else TAPER | PEAK | {"alpha": 3}
    with pytest.raises(InputError, match=message):
        population_of(own(name, priors, **gw))


def test_the_measure_of_a_mass_function_is_said_and_can_be_stated(own, tmp_path):
    found = []
    for name, stated, taken in [
        ("in_ratio", None, "mass_ratio"),
        ("in_mass", None, "mass_2"),
        ("in_mass_reading_both", "mass_2", "mass_2"),
        ("in_ratio_reading_mass", "mass_ratio", "mass_ratio"),
    ]:
        plan = make_plan(own(name, {"beta": (0, 2), "lamb": 2}, mass_density=stated))
        assert (
            f"{name} is taken as a density in `mass_1` and `{taken}`" in plan.description.notes[-1]
        )
        found.append(log_likelihood(plan, {"beta": np.array([0.5, 1.5])})["log_likelihood"])
    np.testing.assert_allclose(found[1:], [found[0]] * 3)
    with pytest.raises(InputError, match="is for a mass model of your own"):
        make_plan(config_of(tmp_path, {"mass_density": "mass_2"}, {}))


RANGES = {"beta": (0, 2), "width": (1, 3), "lamb": 2}


@pytest.mark.parametrize("name", ["unread", "scaled"])
def test_a_parameter_that_changes_nothing_is_refused(name, own):
    with pytest.raises(InputError, match="does not depend on `width`"):
        make_plan(own(name, RANGES))


def notes_of(config):
    return [one for one in make_plan(config).description.notes if "`gw.simulate`" not in one]


def test_a_parameter_that_matters_somewhere_is_kept_and_nan_is_reported(own):
    assert len(notes_of(own("rarely_read", RANGES))) == 1
    notes = notes_of(own("rooted", RANGES))
    assert "The likelihood is NaN at" in notes[0]
    assert "one with width = 1. " in notes[0]


def test_default_priors_and_keys_that_a_setting_makes_idle_get_notes(tmp_path):
    config = config_of(tmp_path, {"spin": "none", "spline_nodes": 12}, {"lam": 0})
    notes = notes_of(config)
    assert [note.split("`")[1] for note in notes] == ["mpp", "sigpp", "gw.spline_nodes"]
