"""Injections and spins as people save them, against likelihoods that are summed by hand."""

import astropy.cosmology
import h5py
import numpy as np
import pandas as pd
import pytest
import toy_survey as toy
import xarray as xr
from scipy import stats

from shardwise import InputError
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.conversion import Conversion
from shardwise.models.gw.likelihood import trial
from shardwise.models.gw.reading import store
from shardwise.models.gw.reading.catalogue import read_catalogue
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

SIZE = 20_000
EVERY = toy.injections(np.random.default_rng(0), SIZE).assign(total_generated=SIZE, analysis_time=1)
IS_FOUND = EVERY.snr > 10
FOUND = EVERY[IS_FOUND].drop(columns="snr")
EVENTS = toy.events(np.random.default_rng(1), 3, error=0.05)
COLUMNS = ["mass_1", "mass_ratio", "redshift", "prior"]
LAL = astropy.cosmology.FlatLambdaCDM(67.9, 0.3065)


def config_of(folder, table, samples=EVENTS, priors=(), **gw):
    toy.write(folder, samples, injections=table)
    given = {"events": "e[0-9]*.csv", "injections": "injections.csv", "z_max": 1}
    given |= {"mass": "truncated_power_law", "spin": "none"} | gw
    priors = {"beta": 1, "mmin": 5, "mmax": 80} | dict(priors)
    content = {"output": "out", "shards": 1, "gw": given, "priors": priors}
    return parse_config(content, folder, "config")


@pytest.fixture
def read(tmp_path):
    def read(table, events=EVENTS, needs=("mass_1",), **gw):
        settings = config_of(tmp_path, table, events, **gw).gw
        return read_catalogue(settings, needs, store.Store([tmp_path / "converted"]))

    return read


@pytest.fixture
def loglike(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "check", lambda density, *_: trial.Findings(density))

    def loglike(points, *given, **keys):
        plan = make_plan(config_of(tmp_path, *given, **keys))
        return log_likelihood(plan, {name: np.array(one, float) for name, one in points.items()})

    return loglike


def found_of(catalogue):
    return pd.concat([pd.DataFrame(store.load(one["path"])) for one in catalogue.injections])


def by_hand(weigh, events=EVENTS, found=FOUND):
    return sum(np.log(weigh(one).mean() / (weigh(found).sum() / SIZE)) for one in events)


@pytest.mark.parametrize(
    "flags",
    [
        {"found": IS_FOUND * 1},
        {"Detected": IS_FOUND, "far": 0.5},
        {"missed": np.where(IS_FOUND, "no", "yes")},
    ],
)
def test_a_flag_says_which_injections_were_found(flags, read):
    table = EVERY.assign(**flags)
    np.testing.assert_allclose(found_of(read(table))[COLUMNS], FOUND[COLUMNS])
    if "far" not in flags:
        assert read(table, snr_threshold=12).found == (EVERY.snr > 12).sum()


@pytest.mark.parametrize(
    ("table", "gw", "message"),
    [
        (EVERY, {}, "snr, on which nothing cuts.*`gw.snr_threshold`"),
        (FOUND.assign(p_astro=0.7), {}, "p_astro, on which nothing cuts"),
        (FOUND.assign(found_pycbc=1), {}, "found_pycbc, on which nothing cuts"),
        (EVERY.drop(columns="snr"), {}, "a detected fraction near 1"),
        (FOUND.assign(found=1), {"total_generated": len(FOUND)}, "a detected fraction near 1"),
        (FOUND, {"far_threshold": 0.25}, "no column that `gw.far_threshold` can cut on"),
        (FOUND, {"snr_threshold": 12}, "no column that `gw.snr_threshold` can cut on"),
    ],
)
def test_doubt_about_which_were_found_is_refused_until_a_key_settles_it(table, gw, message, read):
    with pytest.raises(InputError, match=f"{message}.*`gw.all_found: true`"):
        read(table, **gw)
    assert read(table, all_found=True, **gw).found == len(table)


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"found": 0.5}, "holds 0.5"), ({"found": IS_FOUND, "detected": 1}, "disagree")],
)
def test_a_flag_that_is_none_is_refused(flags, message, read):
    with pytest.raises(InputError, match=message):
        read(EVERY.assign(**flags))


def with_distances(table, universe):
    """With the distance, and its slope in the redshift."""
    z = table.redshift.to_numpy()
    below, here, above = (universe.luminosity_distance(z * f).value for f in (0.9999, 1, 1.0001))
    return table.assign(luminosity_distance=here), (above - below) / (0.0002 * z)


def test_a_table_in_any_coordinates_gives_the_same_injections(read):
    table, slope = with_distances(FOUND, astropy.cosmology.Planck15)
    m, q, z = table.mass_1, table.mass_ratio, table.redshift
    detected = table.assign(mass_1=m * (1 + z), prior=table.prior / (1 + z) / slope)
    forms = {
        "mass_1_source mass_ratio redshift": table,
        "mass_1_detector mass_ratio luminosity_distance": detected.assign(mass_1_source=m),
        "mass_1_detector mass_2_detector luminosity_distance": detected.assign(
            mass_2=q * detected.mass_1, prior=detected.prior / detected.mass_1
        ).drop(columns=["redshift", "mass_ratio"]),
        "mass_1_source mass_2_source redshift": FOUND.assign(
            mass_2=q * m, prior=FOUND.prior / m
        ).drop(columns="mass_ratio"),
    }
    for coordinates, own in forms.items():
        with pytest.raises(InputError, match=r"several sets .*`gw\.injection_prior"):
            read(own)
        found = found_of(read(own, injection_prior=coordinates.split()))
        np.testing.assert_allclose(found[COLUMNS], FOUND[COLUMNS], rtol=1e-5)
    in_gpc = table.assign(luminosity_distance=table.luminosity_distance / 1000)
    with pytest.raises(InputError, match="in Mpc"):
        read(in_gpc, injection_prior=["mass_1_source", "mass_ratio", "redshift"])


def test_the_configs_cosmology_cannot_move_a_fit_of_the_hubble_constant(loglike):
    """The injections are made under LAL's cosmology, so there the sum by hand needs no other."""
    table, _ = with_distances(FOUND, LAL)
    z = np.linspace(0, 1, 2001)
    volume = LAL.differential_comoving_volume(z).value / (1 + z)
    ours = toy._volume() / np.trapezoid(toy._volume(), z)
    change = np.interp(table.redshift, z[1:], volume[1:] / np.trapezoid(volume, z) / ours[1:])
    selections = [
        loglike(
            {"alpha": [2.5] * 2, "lamb": [0] * 2, "H0": [67.9, 40]},
            table,
            priors={"H0": {"uniform": [20, 140]}, "Om0": 0.3065},
            cosmology=name,
            injection_prior=["mass_1_source", "mass_ratio", "redshift"],
        )["selection"]
        for name in ("Planck15", "WMAP9")
    ]
    np.testing.assert_allclose(*selections, rtol=1e-5)
    right = np.sum(toy.density(table) * change / table.prior) / SIZE
    assert selections[0][0] == pytest.approx(right, rel=2e-4)


def test_a_cut_on_the_events_masses_cuts_the_injections_too(loglike, tmp_path):
    """The population reaches down to 5, and the events that are kept show no edge at 10."""
    events = toy.events(np.random.default_rng(2), 150, error=0.02, samples=50)
    masses = [np.median(one.mass_1 * one.mass_ratio) for one in events]
    listed = {"name": [f"e{at:03d}" for at in range(150)], "gps": 1e9 + 100 * np.arange(150)}
    pd.DataFrame(listed | {"far": 0.01, "mass_2_source": masses}).to_csv(tmp_path / "list.csv")
    kept = [one for one, mass in zip(events, masses, strict=True) if mass >= 10]
    assert 50 < len(kept) < 130
    points = {"alpha": [2.5] * 3, "lamb": [0] * 3, "mmin": (edges := [5, 7, 9.5])}
    gw = {"priors": {"mmin": {"uniform": [2, 10]}}, "event_table": "list.csv", "min_mass": 10}
    found = loglike(points, FOUND, events, **gw)["log_likelihood"]

    def weigh(low):
        return lambda t: toy.density(t, low=low) * (t.mass_1 * t.mass_ratio > 10) / t.prior

    np.testing.assert_allclose(found, [by_hand(weigh(low), kept) for low in edges], atol=0.02)
    assert found[2] - found[0] < 2


def aligned(rng, kind, largest, size):
    if kind == "uniform_aligned":
        return rng.uniform(-largest, largest, (2, size))
    return rng.uniform(0, largest, (2, size)) * rng.uniform(-1, 1, (2, size))


def with_spins(table, kind, largest, form):
    spins, ratio = aligned(np.random.default_rng(5), kind, largest, len(table)), table.mass_ratio
    if form == "chi_eff":
        return table.assign(chi_eff=(spins[0] + ratio * spins[1]) / (1 + ratio))
    if form == "tilts":
        angles = {f"tilt_{i + 1}": np.where(one > 0, 0, np.pi) for i, one in enumerate(spins)}
        return table.assign(a_1=abs(spins[0]), a_2=abs(spins[1]), **angles)
    return table.assign(spin1z=spins[0], spin2z=spins[1])


@pytest.mark.parametrize(
    ("kind", "largest", "form"),
    [
        ("isotropic", 1, "components"),
        ("isotropic", 0.6, "chi_eff"),
        ("uniform_aligned", 0.8, "chi_eff"),
        ("uniform_aligned", 1, "tilts"),
        ("included", 1, "components"),
    ],
)
def test_samples_of_a_spin_prior_weigh_any_distribution_of_chi_eff_alike(kind, largest, form, read):
    """Their mean weight is the integral of that distribution, which is 1."""
    table = EVERY.drop(columns="snr").assign(total_generated=10 * SIZE, prior=1.0)
    table = with_spins(table, kind.replace("included", "uniform_aligned"), largest, form)
    table["prior"] /= 4 if kind == "included" else 1
    stated = kind if largest == 1 else {kind: largest}
    keys = {"spin_prior": stated, "injection_spin_prior": stated}
    catalogue = read(table, [table], ["mass_1", "chi_eff"], **keys)
    for item in (catalogue.events[0], catalogue.injections[0]):
        samples = Conversion(["chi_eff"], {}).convert(store.load(item["path"]))
        for mean, width in ((0, 0.08), (0.1, 0.08)):
            weights = stats.norm.pdf(samples["chi_eff"], mean, width) / samples["prior"]
            assert weights.mean() == pytest.approx(1, abs=4 * stats.sem(weights))
            assert stats.sem(weights) < 0.03


def write_gwinferno(path, events, found, ratio):
    def params(table):
        table = table[[*COLUMNS, "chi_eff"]]
        if ratio:
            return table
        return table.assign(
            mass_2=table.mass_1 * table.mass_ratio, prior=table.prior / table.mass_1
        ).drop(columns="mass_ratio")

    labels = {"param": list(params(found))}
    samples = xr.DataArray(
        [params(one).T for one in events],
        labels | {"event": [f"GW19010{at + 1}" for at in range(len(events))]},
        ["event", "param", "samples"],
    )
    injections = xr.DataArray(params(found).T.values, labels, ["param", "injection"])
    totals = {"total_generated": SIZE, "analysis_time": 1.0}
    groups = {"pe_data": xr.Dataset({"posteriors": samples})}
    groups["inj_data"] = xr.Dataset({"injections": injections}, attrs=totals)
    xr.DataTree.from_dict(groups).to_netcdf(path)


@pytest.mark.parametrize("layout", ["tables", "gwinferno", "gwinferno, in mass_2"])
def test_a_catalogue_in_chi_eff_gives_the_likelihood_by_hand(layout, loglike, tmp_path):
    rng = np.random.default_rng(3)
    events = [one.assign(chi_eff=rng.normal(0.1, 0.1, len(one))) for one in EVENTS]
    events = [one.assign(prior=one.prior * (1 + one.chi_eff) / 2) for one in events]
    found = FOUND.assign(chi_eff=rng.uniform(-1, 1, len(FOUND)), prior=FOUND.prior / 2)
    gw = {"spin_prior": "included", "injection_spin_prior": "included"}
    if layout != "tables":
        write_gwinferno(tmp_path / "both.h5", events, found, ratio=layout == "gwinferno")
        gw = {"events": "both.h5", "injections": "both.h5"}
    point = {"alpha": [2.5], "lamb": [0], "mu_chi_eff": [0.05], "sigma_chi_eff": [0.15]}
    values = loglike(point, found, events, spin="chi_eff", **gw)

    def weigh(table):
        return toy.density(table) * stats.norm.pdf(table.chi_eff, 0.05, 0.15) / table.prior

    assert values["log_likelihood"][0] == pytest.approx(by_hand(weigh, events, found), abs=1e-3)


def measured(event):
    table, _ = with_distances(event, astropy.cosmology.Planck15)
    mass = table.mass_1 * (1 + table.redshift)
    own = {"m1": mass, "m2": mass * table.mass_ratio, "dist": table.luminosity_distance}
    return pd.DataFrame(own | {"logl": 0.0})


@pytest.mark.parametrize(
    ("event", "needs", "gw", "message"),
    [
        (EVENTS[0].assign(chi_eff=0.1), [], {}, "chi_eff and no tilts.*`gw.spin_prior: included`"),
        (EVENTS[0].assign(chi_eff=0.1), ["a_1"], {"spin_prior": "included"}, "`gw.spin: chi_eff`"),
        (EVENTS[0].assign(a_1=0.1), ["a_2"], {}, "`a_2` is missing; it has mass_1, .* a_1. Add it"),
        (EVENTS[0].assign(chi_eff=0.1), ["chi_p"], {"spin_prior": "isotropic"}, "`chi_p` is miss"),
        (EVENTS[0].assign(chi_eff=0.9), [], {"spin_prior": {"isotropic": 0.5}}, "beyond the larg"),
        (
            measured(EVENTS[0]).assign(spin_1z=0.1, spin_2z=0.2),
            ["chi_eff"],
            {"sampling_prior": "euclidean"},
            "Set `gw.spin_prior`.* are m1, m2, dist, logl, spin_1z, spin_2z.$",
        ),
        (
            measured(EVENTS[0]).assign(chi_eff=0.1),
            ["chi_eff"],
            {"sampling_prior": "euclidean", "spin_prior": "included"},
            "no `prior` column is read",
        ),
    ],
)
def test_a_refusal_about_spins_gives_sound_advice(event, needs, gw, message, read):
    with pytest.raises(InputError, match=message) as refusal:
        read(FOUND, [event], needs, **gw)
    assert "spin: none" not in str(refusal.value)


def test_the_separate_chains_of_a_pesummary_file_are_one_sample(tmp_path):
    table = measured(EVENTS[0])
    with h5py.File(tmp_path / "GW190101.h5", "w") as file:
        for at in range(2):
            file[f"one/mcmc_chains/chain_{at}"] = table[at::2].to_records(index=False)
    settings = config_of(tmp_path, FOUND, events="GW*.h5", sampling_prior="euclidean").gw
    (event,) = read_catalogue(settings, [], store.Store([tmp_path / "converted"])).events
    masses = store.load(event["path"])["mass_1"]
    np.testing.assert_allclose(np.sort(masses), np.sort(EVENTS[0].mass_1), rtol=1e-5)


def test_copies_of_an_event_in_one_file_are_a_reason_for_distrust(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        for name, one in zip("abc", [*EVENTS[:2], EVENTS[0][::-1]], strict=True):
            file[name] = one.to_records(index=False)
    settings = config_of(tmp_path, FOUND, events="all.h5").gw
    (reason,) = read_catalogue(settings, [], store.Store([tmp_path / "converted"])).reasons
    assert "count twice: c of a" in reason


def test_aligned_injections_as_released_are_read_once_the_config_says_so(read, tmp_path):
    table = with_spins(FOUND, "uniform_aligned", 1, "components")
    columns = {"mass1_source": table.mass_1, "mass2_source": table.mass_1 * table.mass_ratio}
    columns |= {"sampling_pdf": table.prior / table.mass_1 / 4, "ifar_gstlal": 10 + table.prior}
    with h5py.File(tmp_path / "o3a.h5", "w") as file:
        file.create_group("injections").update(
            columns | dict(table[["redshift", "spin1z", "spin2z"]])
        )
        file.attrs.update(total_generated=SIZE, analysis_time_s=3e7)
    with pytest.raises(InputError, match=r"`gw\.injection_spin_prior: included`"):
        read(FOUND, injections="o3a.h5")
    released = found_of(read(FOUND, injections="o3a.h5", injection_spin_prior="included"))
    plain = found_of(read(table.assign(prior=table.prior / 4), injection_spin_prior="included"))
    np.testing.assert_allclose(released, plain)


def test_injections_from_a_run_without_events_are_refused_if_chance_cannot_explain_it(read):
    table = FOUND.assign(gps_time=np.resize([1.245e9, 1.375e9], len(FOUND)))
    events = [one.assign(geocent_time=1.245e9) for one in toy.events(np.random.default_rng(4), 9)]
    assert "also cover O4a" in read(table, events[:3]).notes[-1]
    with pytest.raises(InputError, match="O4a, from which there is no event, though 50%"):
        read(table, events)
    assert read(table, events, accept_other_runs=True).reasons == []
