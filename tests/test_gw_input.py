"""Events, injections and priors as they are released, and as they go wrong."""

import os

import astropy.cosmology
import bilby
import jax
import numpy as np
import pandas as pd
import pytest
import release_files as files
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shardwise import InputError, runtime
from shardwise.io.config import Prior
from shardwise.io.config.loading import parse_config
from shardwise.models.gw import components
from shardwise.models.gw.cosmology import cosmology
from shardwise.models.gw.likelihood import trial
from shardwise.models.gw.prior import prior_choice, priors
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.models.gw.reading import event_formats
from shardwise.models.gw.reading.events import name_from_path
from shardwise.models.gw.simulation.simulate import TRUTH
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

EVENTS, FOUND, GENERATED = files.simulated(events=3, samples=200, injections=2000)
FIRST, SECOND, THIRD = EVENTS
POINTS = {name: np.array([1, 0.95]) * value for name, value in TRUTH.items()}


def config_for(folder, gw=(), **settings):
    if not (folder / "injections.h5").exists():
        files.write_injections(folder / "injections.h5", FOUND, GENERATED, "plain")
    given = {"events": "GW*", "injections": "injections.h5"} | dict(gw)
    return parse_config({"output": "out", "shards": 1, "gw": given} | settings, folder, "config")


@pytest.fixture
def plan_for(tmp_path, monkeypatch):
    """Without the trials of the prior and likelihood, which are slow and tested apart."""
    monkeypatch.setattr(trial, "check", lambda density, *_: trial.Findings(density))
    monkeypatch.setattr(JointPrior, "explored", lambda self: (self, np.eye(13), []))
    return lambda **options: make_plan(config_for(tmp_path, **options))


def write_tables(folder, events=EVENTS):
    for name, event in events.items():
        event.to_csv(folder / f"{name}.csv", index=False)


def values_of(plan):
    return np.array(list(log_likelihood(plan, POINTS).values()))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """From a netCDF catalogue whose `prior` column was worked out with Astropy."""
    found = {}
    for distance in ("euclidean", "comoving"):
        folder = tmp_path_factory.mktemp(distance)
        labelled = {name: files.with_prior(event, distance) for name, event in EVENTS.items()}
        files.write_catalogue(folder / "GWTC.nc", labelled)
        found[distance] = values_of(make_plan(config_for(folder)))
    return found


def lalinference(path, event):
    table = files.as_measured(event).set_axis(
        ["m1", "m2", "dist", "a1", "a2", "tilt1", "tilt2", "logl"], axis=1
    )
    table.assign(prior=1e-9).to_csv(path, sep="\t", index=False)


def swapped(path, event):
    table = files.as_measured(event)
    other = table.rename(columns=lambda name: name.translate(str.maketrans("12", "21")))
    table.iloc[::2] = other[table.columns].iloc[::2]
    table.to_csv(path, index=False)


def source_frame(path, event):
    table = event.drop(columns="prior").rename(columns={"mass_1": "Mass 1 source"})
    table.to_csv(path, sep=";", decimal=",", encoding="utf-16", index=False)


REWEIGHTED = {"reweighting": "uniform_in_comoving_volume", "cosmology": "Planck15"}
FORMATS = {
    "pesummary": (
        lambda p, e: files.write_pesummary(p, e, "comoving"),
        "comoving",
        {"labels": ["C02:Mixed", "C01:Mixed"]},
    ),
    "pesummary, reweighted": (
        lambda p, e: files.write_pesummary(p, e, "euclidean", ["A"], **REWEIGHTED),
        "comoving",
        {},
    ),
    "bilby json": (
        lambda p, e: files.write_bilby(p, e, "euclidean", "json"),
        "euclidean",
        {"sampling_prior": {"default": "comoving"}},
    ),
    "bilby hdf5": (lambda p, e: files.write_bilby(p, e, "comoving", "hdf5"), "comoving", {}),
    "overridden": (
        lambda p, e: files.write_bilby(p, e, "euclidean", "json"),
        "comoving",
        {"sampling_prior": {"GW20*": "comoving"}, "override_prior": "GW*"},
    ),
    "gwtc1": (files.write_gwtc1, "euclidean", {"sampling_prior": "euclidean"}),
    "dat": (lalinference, "euclidean", {"sampling_prior": "euclidean"}),
    "swapped masses": (swapped, "comoving", {"sampling_prior": "comoving"}),
    "source frame": (source_frame, "comoving", {"sampling_prior": "comoving"}),
    "csv": (lambda p, e: files.with_prior(e, "comoving").to_csv(p, index=False), "comoving", {}),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_event_format_gives_the_same_likelihood(kind, expected, plan_for, tmp_path):
    write, distance, gw = FORMATS[kind]
    for name, event in EVENTS.items():
        write(tmp_path / f"{name}.h5", event)  # the extension says nothing
    np.testing.assert_allclose(values_of(plan_for(gw=gw)), expected[distance], rtol=1e-5)


@pytest.mark.parametrize(
    "layout", ["csv", "o3", "o3_mixture", "o4", "o4_mixture", "o4_polar_mixture"]
)
def test_every_injection_layout_gives_the_same_likelihood(layout, expected, plan_for, tmp_path):
    write_tables(tmp_path, {name: files.with_prior(e, "comoving") for name, e in EVENTS.items()})
    files.write_injections(tmp_path / "injections.h5", FOUND, GENERATED, layout)
    plan = plan_for()
    np.testing.assert_allclose(values_of(plan), expected["comoving"], rtol=1e-5)
    assert plan.description.facts["years"] == pytest.approx(2)
    if layout == "o3_mixture":
        looser = plan_for(gw={"far_threshold": 3, "snr_threshold": 8})
        assert looser.description.facts["found"] == 2 * len(FOUND)


def test_a_prior_flat_in_chirp_mass_gets_its_jacobian(plan_for, tmp_path):
    flat = files.bilby_priors("euclidean")
    flat |= {
        "chirp_mass": bilby.core.prior.Uniform(1, 200),
        "mass_ratio": bilby.core.prior.Uniform(0, 1),
    }
    for name, event in EVENTS.items():
        files.write_bilby(tmp_path / f"{name}.json", event, None, "json", flat)
        table = files.with_prior(event, "euclidean")
        mass_1 = table.mass_1 * (1 + table.redshift)
        chirp_mass = bilby.gw.conversion.component_masses_to_chirp_mass(
            mass_1, mass_1 * table.mass_ratio
        )
        table.assign(prior=table.prior * chirp_mass / mass_1**2).to_csv(tmp_path / f"{name}.csv")
    found = [values_of(plan_for(gw={"events": f"*.{kind}"})) for kind in ("json", "csv")]
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_unequal_events_weighted_samples_and_priors_of_any_scale(plan_for, tmp_path):
    short = EVENTS[FIRST][:37]
    write_tables(tmp_path, EVENTS | {FIRST: pd.concat([short, short[:10]])})
    plain = values_of(plan_for())
    scaled = EVENTS[THIRD].assign(prior=EVENTS[THIRD].prior * 1e-60)
    write_tables(tmp_path, {FIRST: short.assign(weight=[2] * 10 + [1] * 27), THIRD: scaled})
    assert values_of(plan_for(shards=3))[0] - plain[0] == pytest.approx([60 * np.log(10)] * 2)


def test_adding_an_event_reads_only_that_one(plan_for, tmp_path, monkeypatch):
    read, real = [], event_formats.read
    monkeypatch.setattr(
        event_formats, "read", lambda path, *rest: read.append(path.stem) or real(path, *rest)
    )
    write_tables(tmp_path, {name: EVENTS[name] for name in (FIRST, SECOND)})
    plan_for()
    write_tables(tmp_path, {THIRD: EVENTS[THIRD]})
    before = plan_for()
    assert read == [FIRST, SECOND, THIRD]

    os.truncate(before.description.facts["events"][0]["path"], 100)
    write_tables(tmp_path, {SECOND: EVENTS[SECOND]})
    assert plan_for().keys == before.keys
    assert read[3:] == [FIRST, SECOND]
    write_tables(tmp_path, {SECOND: EVENTS[SECOND][:150]})
    assert plan_for().keys["shards"] != before.keys["shards"]


def spoiled(**columns):
    return lambda path: EVENTS[FIRST].assign(**columns).dropna(axis=1, how="all").to_csv(path)


def truncated(write):
    def spoil(path):
        write(path, EVENTS[FIRST])
        os.truncate(path, path.stat().st_size * 2 // 3)

    return spoil


def log_uniform_distance(path):
    odd = files.bilby_priors("euclidean")
    odd["luminosity_distance"] = bilby.core.prior.LogUniform(1, 1e5)
    files.write_bilby(path, EVENTS[FIRST], None, "json", odd)


def pesummary(*given):
    return lambda path: files.write_pesummary(path, EVENTS[FIRST], *given)


@pytest.mark.parametrize(
    ("write", "gw", "message"),
    [
        (truncated(FORMATS["bilby hdf5"][0]), {}, "h5: cannot be read.*truncated.*complete"),
        (truncated(FORMATS["bilby json"][0]), {}, "h5: cannot be read.*complete"),
        (truncated(FORMATS["csv"][0]), {}, r"h5, line \d+, column .* is empty"),
        (
            pesummary("comoving"),
            {},
            "h5: it holds several.*`gw.labels`: C01:IMRPhenomXPHM, C01:Mixed",
        ),
        (
            pesummary("comoving"),
            {"labels": "Mixed"},
            r"h5: it holds none of `gw.labels` \(Mixed\).*C01:Mixed",
        ),
        (
            pesummary(None, ["A"]),
            {},
            "h5, event GW.*records no sampling prior.*`gw.sampling_prior`",
        ),
        (log_uniform_distance, {"sampling_prior": "euclidean"}, "distance prior is LogUniform"),
        (lambda path: lalinference(path, EVENTS[FIRST]), {}, "`prior` could be in several"),
        (lambda path: EVENTS[SECOND].to_csv(path), {}, f"event {SECOND} is the same as {FIRST}"),
        (lambda path: files.write_catalogue(path, EVENTS), {}, f"event {SECOND} is also in"),
        (spoiled(mass_ratio=1.5), {}, "`mass_ratio` is 1.5 at sample 0.*mass_1 the heavier"),
        (spoiled(prior=0.0), {}, "h5, event GW.*`prior` is 0 at sample 0.*above 0"),
        (spoiled(prior=np.nan), {}, "h5, event GW.*`prior` is missing"),
        (spoiled(redshift=np.nan), {}, "h5, event GW.*`redshift` is missing"),
        (spoiled(a_2=np.nan), {}, "`a_2` is missing; it has .*a_1, cos_tilt_1.*Add it.$"),
        (
            lambda p: files.write_catalogue(p, {"x": EVENTS[FIRST].assign(mass_1=np.nan)}),
            {},
            "event x: `mass_1` is nan",
        ),
        (spoiled(), {"events": "injections.h5"}, "injections.h5: these are injections"),
        (spoiled(), {"events": "absent.nc"}, "`gw.events`: .*absent.nc does not exist"),
        (spoiled(), {"injections": f"{SECOND}.csv"}, "csv: `total_generated` must say"),
        (spoiled(), {"exclude": FIRST[:-1]}, f"no event '{FIRST[:-1]}'. Did you mean '{FIRST}'"),
        (spoiled(), {"mass": "powerlaw_peak"}, "Did you mean 'power_law_peak'"),
        (spoiled(), {"spin": ["default", "chi_eff"]}, "either the magnitudes and tilts"),
        (spoiled(), {"cosmology": "Plank15"}, "Did you mean 'Planck15'"),
        (spoiled(), {"sampling_prior": "flat"}, "`gw.sampling_prior`: must be 'euclidean'"),
    ],
)
def test_bad_input_names_the_file_and_cause(write, gw, message, plan_for, tmp_path):
    write_tables(tmp_path, {SECOND: EVENTS[SECOND]})
    write(tmp_path / f"{FIRST}.h5")
    with pytest.raises(InputError, match=message):
        plan_for(gw=gw)


def test_files_named_as_reweighted_and_events_under_two_names_are_not_taken_on_trust(
    plan_for, tmp_path
):
    path = tmp_path / f"IGWN-GWTC3p0-v2-{FIRST}_PEDataRelease_mixed_cosmo.h5"
    files.write_bilby(path, EVENTS[FIRST], "euclidean", "json")
    write_tables(
        tmp_path,
        {FIRST[:8]: EVENTS[FIRST][:100], SECOND[:8]: EVENTS[THIRD], SECOND: EVENTS[SECOND]},
    )
    gw = {"events": "*GW2*"}
    with pytest.raises(InputError, match="its name says that it was reweighted"):
        plan_for(gw=gw)
    gw["sampling_prior"] = {"*_cosmo.h5": "comoving"}
    with pytest.raises(InputError, match=f"{FIRST} is the same as {FIRST[:8]}"):
        plan_for(gw=gw)
    path.write_text("an excluded file need not be readable")
    assert plan_for(gw=gw | {"exclude": FIRST}).description.headline.startswith("3 events")
    assert name_from_path(tmp_path / "S230518h/result/posterior_samples.h5") == "S230518h"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 4}, "`shards` is 4, but there are only 3 events"),
        ({"priors": {"alpah": 3}}, "no parameter 'alpah'. Did you mean 'alpha'"),
        ({"priors": {"mmin": {"normal": [5, 2]}}}, "between 0.5 and 100. Use `truncated_normal`"),
        ({"priors": {"mu_chi": 0.5, "sigma_chi": 0.2}}, "Beta shapes"),
        ({"priors": {"mmin": 90, "mmax": 95}}, "likelihood is zero at all.*event GW"),
        ({"constraints": "mpp < mmaxx"}, "Did you mean 'mmax'"),
        ({"constraints": "__import__('os').getpid() > 0"}, "not an inequality"),
        ({"gw": {"max_variance": 1e-4}}, "zero everywhere.*`gw.max_variance` is 0.0001"),
        ({"gw": {"z_max": 0.001}}, "likelihood is zero at all"),
        ({"start_from": "."}, "holds no finished run"),
        ({"analyses": {"../a": {}}}, "the name is that of a folder"),
        ({"analyses": {"a": {"gw": {"mas": "x"}}}}, "analysis 'a': `gw`: unknown key 'mas'"),
    ],
)
def test_impossible_analyses_are_refused(options, message, tmp_path):
    write_tables(tmp_path)
    with pytest.raises(InputError, match=message):
        make_plan(config_for(tmp_path, **options))


def resolved(folder, gw=(), **settings):
    write_tables(folder)
    config = config_for(folder, {"prior_file": "x.prior"} | dict(gw), **settings)
    return prior_choice.resolve(components.chosen(config.gw), config)


def test_a_prior_file_that_bilby_wrote_gives_bilbys_priors(tmp_path):
    kinds = bilby.core.prior
    theirs = kinds.PriorDict(
        {
            "alpha_1": kinds.Gaussian(2, 1),
            "alpha_2": kinds.TruncatedGaussian(0, 2, 3, 9),
            "sigpp_1": kinds.LogUniform(0.5, 8),
            "break_mass": kinds.PowerLaw(-2, 20, 50),
            "beta": kinds.Uniform(0, np.pi),
            "mmax": 200,
            "alpha_chi": kinds.Constraint(2, 50),
            "rate": kinds.LogUniform(1, 100),
        }
        | kinds.DirichletPriorDict(3, "lam_")
    )
    theirs.to_file(str(tmp_path), "x")
    ours, notes = resolved(tmp_path, {"mass": "broken_power_law_two_peaks"}, priors={"lamb": 3})
    assert (ours.each["mmax"].fixed, ours.each["lamb"].fixed) == (200, 3)
    assert {"2.0 < alpha_chi < 50.0", "lam_0 + lam_1 < 1"} <= set(ours.constraints)
    assert "no rate" in notes[0]
    assert "mpp_1" in notes[1]
    with runtime.double_precision():
        draws = jax.vmap(ours.from_normal)(
            np.random.default_rng(0).normal(size=(20_000, len(ours.free)))
        )
        allowed = np.array(jax.vmap(ours.allow)(draws))
    for name in ["alpha_1", "alpha_2", "sigpp_1", "break_mass", "beta", "lam_0"]:
        assert stats.kstest(np.array(draws[name])[allowed], theirs[name].cdf).pvalue > 0.001, name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alpha = Uniform(3, 1)", "line 1: the lower bound"),
        ("# c\nalpha = Cauchy(0, 1)", "line 2: the prior Cauchy is not supported"),
        ("alpha = Uniform(minimum=0)", "'maximum' is missing"),
        ("alpha = Uniform(0, open('pwned', 'w'))", "cannot read"),
        ("alpha = 1\nalpha = 2", "has a prior already"),
        ("gap = Constraint(0, 1)", "x.prior: .*no parameter 'gap'"),
    ],
)
def test_bad_prior_files(text, message, tmp_path):
    (tmp_path / "x.prior").write_text(text)
    with pytest.raises(InputError, match=message):
        resolved(tmp_path)


@pytest.mark.parametrize(
    ("mass", "text"),
    [
        ("broken_power_law_two_peaks", "lam_0 = DirichletElement(0, 3)"),
        (
            "broken_power_law_two_peaks",
            "lam_0=DirichletElement(0, 4)\nlam_1=DirichletElement(1, 4)",
        ),
        (
            "broken_power_law_two_peaks",
            "lam_0=DirichletElement(0, 3)\nlam_1=DirichletElement(0, 3)",
        ),
        ("multi_peak", "lam_0 = DirichletElement(0, 3)\nlam_1 = DirichletElement(1, 3)"),
    ],
)
def test_part_of_a_dirichlet_prior_is_refused_as_it_is_not_flat(mass, text, tmp_path):
    (tmp_path / "x.prior").write_text(text)
    with pytest.raises(InputError, match=r"x\.prior: .*not a whole set"):
        resolved(tmp_path, {"mass": mass})


@given(st.floats(-8, 8), st.floats(-6, 6), st.floats(0.5, 5), st.floats(0.1, 5))
def test_every_point_maps_inside_its_prior(x, mean, low, span):
    kinds = {"uniform": (), "log_uniform": (), "power_law": (mean,), "truncated_normal": (mean, 1)}
    each = {kind: Prior(**{kind: (*first, low, low + span)}) for kind, first in kinds.items()}
    prior = priors.Priors(each, [])
    values = prior.from_normal(np.full(4, x))
    assert all(low - 1e-6 <= value <= low + span + 1e-6 for value in values.values())
    with runtime.double_precision():
        in_jax = prior.from_normal(jax.numpy.full(4, x))
    assert values == pytest.approx({name: float(one) for name, one in in_jax.items()})


@pytest.mark.parametrize("name", ["Planck15", "wmap9", "Planck15_LAL"])
def test_distances_and_volumes_are_astropys(name):
    models = {"Planck15": astropy.cosmology.Planck15, "wmap9": astropy.cosmology.WMAP9}
    theirs = models.get(name, astropy.cosmology.FlatLambdaCDM(67.9, 0.3065))
    ours, z = cosmology(name), np.geomspace(1e-4, 500, 60)
    distance = theirs.luminosity_distance(z).to_value("Gpc")
    volume = 4 * np.pi * theirs.differential_comoving_volume(z).to_value("Gpc3 / sr")
    np.testing.assert_allclose(ours.distance(z), distance, rtol=1e-7)
    np.testing.assert_allclose(ours.redshift(distance), z, rtol=1e-7)
    np.testing.assert_allclose(ours.volume_slope(z), volume, rtol=1e-7)
    slope = (theirs.luminosity_distance(1.0001 * z) - theirs.luminosity_distance(0.9999 * z)) / 2e-4
    np.testing.assert_allclose(ours.distance_slope(z), slope.to_value("Gpc") / z, rtol=1e-6)
