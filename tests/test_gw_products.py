"""What a GW analysis gives besides its posterior, on a small simulated catalogue."""

import filecmp
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import arviz as az
import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import release_files as files
from astropy.cosmology import Planck15
from popsummary.popresult import PopulationResult
from scipy import integrate, stats

import shardwise
from benchmarks.common import moment_errors
from shardwise import cli
from shardwise.inference.importance.surrogate import Surrogate
from shardwise.io.config import Prior
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.models.gw.prior.priors import Priors
from shardwise.models.gw.review import inspection, priors
from shardwise.models.gw.simulation.simulate import TRUTH
from shardwise.models.outcome import scalar_columns
from shardwise.numerics import predictive
from shardwise.products import writing
from shardwise.products.gw.overlay import overlay
from shardwise.products.latex import as_latex, interval
from shardwise.workflow.stages.compare import bayes_factor
from shardwise.workflow.status import verdict_lines

EVENTS, FOUND, GENERATED = files.simulated(events=20, samples=300, injections=8000)
EVENTS["a<b>'$(x)"] = EVENTS.pop("GW200120_120000")
FREE = ("alpha", "lamb", "mpp")
FIXED = {
    name: value
    for name, value in TRUTH.items()
    if name not in FREE and "chi" not in name and "spin" not in name
}


def run(folder, name, found=FOUND, gw=(), **settings):
    files.write_injections(
        folder / f"{name}.h5", found, GENERATED * len(found) / len(FOUND), "plain"
    )
    given = {"events": folder / "events.nc", "injections": folder / f"{name}.h5", "spin": "none"}
    config = {
        "output": folder / name,
        "shards": 2,
        "products": False,
        "priors": FIXED,
        "gw": given | {"max_variance": 50} | dict(gw),
    }
    return shardwise.run(config | settings, progress=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    files.write_catalogue(folder / "events.nc", EVENTS)
    return folder


@pytest.fixture(scope="module")
def whole(folder):
    # The errors are then for the catalogues' draws alone, which are as many as the peer can afford.
    with mock.patch.object(inspection, "_WEIGHED_DRAWS", 512):
        return run(folder, "whole", gw={"min_event_ess": 5}, products=True)


def weights(samples, p):
    """The model again, in NumPy, for one parameter point."""
    m = np.linspace(5, 100, 4000)

    def taper(m):
        x = np.clip((m - 5) / 4, 1e-9, 1 - 1e-9)
        return 0.5 + 0.5 * np.tanh((1 / (1 - x) - 1 / x) / 2)

    def primary(x):
        power = x ** -p["alpha"] * (x < 80) / np.trapezoid(m ** -p["alpha"] * (m < 80), m)
        return (0.95 * power + 0.05 * stats.norm.pdf(x, p["mpp"], 4)) * taper(x) * (x < 100)

    m1, m2, z = samples.mass_1, samples.mass_1 * samples.mass_ratio, samples.redshift
    below = (
        np.interp(m1, m, integrate.cumulative_trapezoid(m**1.5 * taper(m), m, initial=0)) + 1e-300
    )
    masses = primary(m1) / np.trapezoid(primary(m), m) * m1 * m2**1.5 * taper(m2) / below
    volume = np.interp(z, GRID, VOLUME) * (1 + z) ** (p["lamb"] - 1) * (z < 2.3)
    return np.array(masses * volume / 4 / samples.prior)  # per unit rate at z = 0


GRID = np.linspace(0, 2.3, 2000)
VOLUME = 4 * np.pi * Planck15.differential_comoving_volume(GRID).to_value("Gpc3 / sr")


def test_rates_event_samples_and_sample_sizes_match_a_direct_computation(whole):
    assert whole.trusted, whole.reasons
    events, posterior = whole.draws["events"], whole.posterior.isel(chain=0).to_dataframe()
    points = posterior.iloc[events["catalogue"].values[::4]].to_dict("records")
    sensitive = np.array([2.0 * weights(FOUND, p).sum() / GENERATED for p in points])
    counts = whole.draws["rates"]["rate"][0, events["catalogue"].values[::4]] * sensitive
    assert stats.kstest(counts, stats.gamma(20).cdf).pvalue > 0.001
    rates = whole.draws["rates"].to_dataset().isel(chain=0)
    np.testing.assert_allclose(rates.reference_rate / rates.rate, 1.2**posterior.lamb, rtol=1e-3)

    name = "GW200103_120000"
    own = np.array([weights(EVENTS[name], p) for p in points])
    ess = events["ess"].sel(event=name, draw=events["catalogue"].values[::4])
    np.testing.assert_allclose(ess, own.sum(axis=1) ** 2 / (own**2).sum(axis=1), rtol=0.01)
    found = np.mean([(w := weights(FOUND, p)) / w.sum() for p in points], axis=0)
    cases = [
        (EVENTS[name], (own.T / own.sum(axis=1)).mean(axis=1), events.sel(event=name)),
        (FOUND, found, whole.draws["predicted"]),
    ]
    for samples, shares, drawn in cases:
        for column in ("mass_1", "redshift"):
            mean, values = (
                shares @ samples[column],
                drawn[column].values.reshape(512, -1)[::4].mean(axis=1),  # at the same draws
            )
            assert abs(values.mean() - mean) < 4 * stats.sem(values)
    least = whole.draws["sample_stats"]["least_event_ess"][0]
    np.testing.assert_allclose(least, events["ess"].min("event"), rtol=1e-3)
    assert least.min() >= 5


def test_the_information_lost_is_that_of_population_error(whole):
    from population_error.statistics import error_statistics_from_weights

    posterior = whole.posterior.isel(chain=0).to_dataframe()
    points = posterior.iloc[whole.draws["events"]["catalogue"].values].to_dict("records")
    events = pd.concat(EVENTS.values())
    given = [np.array([weights(one, p) for p in points]) for one in (FOUND, events)]
    given[1] = given[1].reshape(len(points), len(EVENTS), -1)
    with jax.enable_x64(True):
        # Its `error_statistics` takes the precision without the correction, and the accuracy with.
        plain, corrected = (
            error_statistics_from_weights(*map(jax.numpy.array, given), GENERATED, one)
            for one in (False, True)
        )
    lost = whole.summary["monte_carlo"]["information_lost"]
    assert lost["precision"] == pytest.approx(plain["precision_statistic"], rel=0.02)
    assert lost["accuracy"] == pytest.approx(corrected["accuracy_statistic"], rel=0.05)

    # The evidence's error, by the bootstrap over injections and each event's samples.
    rng, changes = np.random.default_rng(0), []
    for _ in range(300):
        found, own = (
            np.vecdot(one, rng.poisson(size=one.shape[1:])) / one.sum(axis=-1) for one in given
        )
        changes.append(np.log(np.mean(own.prod(axis=1) / found ** len(EVENTS))))
    error = whole.summary["log_evidence_monte_carlo_error"]
    assert error == pytest.approx(np.std(changes), rel=0.15)
    assert f"(sampling) +/- {error:.2f}" in verdict_lines(whole.folder)[0]
    assert whole.summary["caveats"] == []


def test_chains_keep_a_cut_exact_and_the_verdict_says_that_it_removes_most(whole, folder):
    variance = whole.draws["sample_stats"]["variance"].values.ravel()
    cut = float(np.quantile(variance, 0.3))
    found = [
        run(folder, method, gw={"max_variance": cut}, refinement={"method": method})
        for method in ("importance", "hmc")
    ]
    for result in found:
        assert result.trusted, result.reasons
        assert result.draws["sample_stats"]["variance"].max() <= cut
        said = re.search(r"removes at least (\d+)%", verdict_lines(result.folder)[1])
        assert 10 < int(said[1]) < 75  # of 70%, since chains go only a little way beyond a cut
    weighted, chains, uncut = (scalar_columns(one.posterior) for one in (*found, whole))
    assert max(moment_errors(chains, weighted)) < 4 * (2 / 2000) ** 0.5
    assert max(moment_errors(uncut, weighted)) > 0.3


def test_an_event_left_out_and_then_added_from_the_earlier_run(whole, folder):
    predicted = whole.draws["events"]["leave_one_out_shift"]
    name = str(np.abs(predicted).max("parameter").idxmax().item())
    without = run(folder, "without", gw={"exclude": name, "min_event_ess": 5})
    again = run(folder, "again", gw={"min_event_ess": 5}, start_from=folder / "without")
    assert again.trusted
    assert "replace them when you add events" in " ".join(again.summary["notes"])
    assert "sample" not in again.summary["cpu_seconds_by_stage"]
    first = again.summary["round_history"][0]
    assert first["ess"] > first["draws"] / 2, (
        "with no shards sampled, only the earlier run can help"
    )
    for parameter in FREE:
        own = whole.posterior[parameter]
        moved = [
            float((other.posterior[parameter].mean() - own.mean()) / own.std())
            for other in (without, again)
        ]
        assert moved == pytest.approx(
            [float(predicted.sel(event=name, parameter=parameter)), 0], abs=0.1
        )

    members = {"whole": whole.summary, "without": without.summary, "again": again.summary}
    assert (
        "events or their samples differ"
        in bayes_factor(GWModel, {name: members[name] for name in ("without", "whole")})["note"]
    )
    same = bayes_factor(GWModel, {name: members[name] for name in ("again", "whole")})
    assert abs(same["log_bayes_factor"]) < 4 * same["sampling_error"] <= 4 * same["error"] < 0.2
    with pytest.raises(shardwise.InputError, match="other parameters or priors"):
        run(
            folder,
            "other",
            priors=FIXED | {"alpha": {"uniform": [0, 5]}},
            start_from=folder / "whole",
        )


def test_a_surrogate_that_misleads_costs_draws_and_not_accuracy(whole, folder, monkeypatch):
    honest = Surrogate.__call__
    monkeypatch.setattr(Surrogate, "__call__", lambda self, x: honest(self, x) - 30 * x[:, 0])
    misled = run(folder, "misled", gw={"min_event_ess": 5})
    assert misled.trusted, misled.reasons
    assert misled.summary["likelihood_evaluations"] > whole.summary["likelihood_evaluations"]
    mean, sd = moment_errors(*(scalar_columns(one.posterior) for one in (misled, whole)))
    assert max(mean, sd) < 0.1


def test_starved_injections_are_not_trusted_and_it_says_how_many_are_needed(whole, folder):
    starved = run(folder, "starved", FOUND[:60], target_ess=500, max_rounds=3)
    assert not starved.trusted
    assert any("There are too few injections: use about" in one for one in starved.reasons)
    assert (
        "injections differ"
        in bayes_factor(GWModel, {"a": starved.summary, "b": whole.summary})["note"]
    )


def test_an_event_with_one_sample_in_the_population_is_untrusted_in_plain_words(tmp_path):
    name, samples = next(iter(EVENTS.items()))
    lone = samples.assign(mass_1=np.where(np.arange(len(samples)), 500.0, 30.0), mass_ratio=0.9)
    files.write_catalogue(tmp_path / "events.nc", EVENTS | {name: lone})
    (reason,) = [
        one
        for one in run(tmp_path, "lone", target_ess=500, max_rounds=3).reasons
        if "too few event samples" in one
    ]
    assert f"a single one stands for {name}" in reason


def test_the_files_open_with_the_fields_own_tools(whole):
    assert set(az.from_netcdf(whole.folder / "posterior.nc")["posterior"].data_vars) == set(FREE)
    result = PopulationResult(str(whole.folder / "popsummary.h5"), verbose=False)
    np.testing.assert_array_equal(
        result.get_hyperparameter_samples(hyperparameters="alpha").ravel(),
        whole.posterior["alpha"][0],
    )
    assert (
        result.get_reweighted_event_samples().shape
        == result.get_reweighted_injections().shape
        == (20, 1, 512, 3)
    )
    masses, curves = result.get_rates_on_grids("mass_1")
    with h5py.File(result.fname) as file:
        rows = file["posterior/rates_on_grids/mass_1"].attrs["hyperparameter_sample_idx_map"]
    totals = result.get_hyperparameter_samples(hyperparameters="reference_rate")[rows, 0]
    np.testing.assert_allclose(np.trapezoid(curves, masses[0]), totals, rtol=0.02)

    assert len(pd.read_csv(whole.folder / "events.csv")) == 20
    report = (whole.folder / "report.html").read_text()
    assert "<b>" not in report
    assert all(
        words in report
        for words in ("gw.max_variance: 50", "gw.min_event_ess: 5", "The causes there")
    )
    assert (whole.folder / "distributions.pdf").read_bytes().startswith(b"%PDF")


def test_the_predictive_check_notices_a_wrong_population():
    rng = np.random.default_rng(0)
    predicted, events = rng.normal(size=(300, 40)), stats.norm.ppf(np.linspace(0.02, 0.98, 40))
    assert predictive.p_value(events + 0.1 * rng.normal(size=(300, 40)), predicted) > 0.1
    assert predictive.p_value(events + 1 + 0.1 * rng.normal(size=(300, 40)), predicted) < 0.01


def test_the_flow_sampler_gives_the_same_posterior_in_both_stages(whole, folder):
    settings = {"sampler": "flow", "sampling": {"chains": 4, "warmup": 60, "draws": 60}}
    settings |= {"refinement": {"method": "flow", "chains": 8, "warmup": 200}, "target_ess": 1000}
    chains = run(folder, "chains", gw={"min_event_ess": 5}, **settings)
    assert chains.trusted, chains.reasons
    found, expected = (scalar_columns(result.posterior) for result in (chains, whole))
    assert max(moment_errors(found, expected)) < 4 / chains.summary["ess"] ** 0.5
    assert chains.draws["sample_stats"]["least_event_ess"].min() >= 5
    assert chains.draws["rates"]["rate"].shape == chains.posterior["alpha"].shape
    assert "energy" in chains.draws["sample_stats"]
    writing.write(chains.folder / "posterior.nc", [chains.folder / "popsummary.h5"])
    with h5py.File(chains.folder / "popsummary.h5") as file:
        assert {"energy", "diverging", "variance"} & {*file.attrs["hyperparameters"]} == {
            "variance"
        }
    factor = bayes_factor(GWModel, {"a": chains.summary, "b": whole.summary})
    assert abs(factor["log_bayes_factor"]) < 4 * factor["sampling_error"]


def test_popsummary_is_read_as_the_lvks_scripts_read_theirs(folder, whole, tmp_path, capsys):
    """They take each row of `mass_1` for that draw's dR/dm₁ at z = 0."""
    local = run(folder, "local", gw={"reference_redshift": 0}, start_from=str(whole.folder))
    writing.write(local.folder / "posterior.nc", [local.folder / "popsummary.h5"])
    with h5py.File(local.folder / "popsummary.h5") as file:
        draws = dict(
            zip(
                file.attrs["hyperparameters"],
                file["posterior/hyperparameter_samples"][()].T,
                strict=True,
            )
        )
        grids = {
            n: (g["positions"][0], g["rates"][()])
            for n, g in file["posterior/rates_on_grids"].items()
        }
        assert file.attrs["reference_redshift"] == 0
    assert {len(rates) for _, rates in grids.values()} == {local.posterior.sizes["draw"]}
    assert set(draws["mmax"]) == {FIXED["mmax"]}
    for name in ("mass_1", "mass_2"):
        np.testing.assert_allclose(np.trapezoid(*grids[name][::-1]), draws["rate"], rtol=0.02)
    z, rates = grids["redshift"]
    np.testing.assert_allclose(
        rates, draws["rate"][:, None] * (1 + z) ** draws["lamb"][:, None], rtol=1e-3
    )

    published = shutil.copy(local.folder / "popsummary.h5", tmp_path / "theirs.h5")
    with h5py.File(published, "a") as file:
        del file.attrs["reference_redshift"], file.attrs["caveats"]
        for group in file["posterior/rates_on_grids"].values():
            group.attrs.clear()
    words = ["plot", str(tmp_path / "both.pdf"), f"_mine $a$={whole.folder}", f"LVK={published}"]
    assert cli.main(words) == cli.main(words) == 0
    assert "No reference redshift is stated in LVK" in capsys.readouterr().out
    figure, _ = overlay({"_mine $a$": whole.folder, "LVK": published})
    labels = [text.get_text().strip() for text in figure.legends[0].get_texts()]
    assert labels == [r"_mine \$a\$ (z = 0.2)", "LVK (z not stated)"]
    masses = figure.axes[0]
    assert masses.get_xscale() == "log"
    np.testing.assert_allclose(masses.lines[1].get_ydata(), np.median(grids["mass_1"][1], axis=0))


def test_the_secondary_mass_and_the_derived_quantities_are_those_of_the_model(whole):
    found = whole.draws["distributions"].isel(catalogue=7)
    point = {n: whole.posterior[n].values[0, found["catalogue"].item()] for n in FREE}
    first = np.geomspace(found["mass_2"].values, 100, 1500, axis=1)
    ratio = first[:, :1] / first
    grid = {"mass_1": first, "mass_ratio": ratio, "redshift": 0.2, "prior": first}
    marginal = np.trapezoid(weights(SimpleNamespace(**grid), point), first)
    expected = marginal / np.trapezoid(marginal, found["mass_2"])
    np.testing.assert_allclose(found["p_mass_2"], expected, rtol=0.03, atol=0.01 * expected.max())

    table = pd.read_csv(whole.folder / "parameters.csv", index_col=0)
    assert table.loc["alpha", "prior"] == "uniform(-4, 12)"
    assert table.loc["alpha", "prior_q95"] == pytest.approx(11.2, abs=0.4)
    assert table.loc["alpha", "median"] == pytest.approx(whole.posterior["alpha"].median())
    assert (table.loc["mmax", "prior"], table.loc["mmax", "median"]) == ("fixed", FIXED["mmax"])
    density = whole.draws["distributions"]["p_mass_1"]
    below = density.cumulative_integrate("mass_1")
    heaviest = [np.interp(0.99, row, density["mass_1"]) for row in below.values]
    assert table.loc["mass_1_percentile_99", "median"] == pytest.approx(
        np.median(heaviest), rel=0.02
    )
    light = (
        below.interp(mass_1=20) * whole.draws["rates"]["reference_rate"][0, density["catalogue"]]
    )
    assert table.loc["rate_mass_1_5_to_20", "mean"] == pytest.approx(light.mean().item(), rel=0.01)
    assert r"$\alpha$ & {uniform(-4, 12)} & $" in (whole.folder / "parameters.tex").read_text()


def test_names_stay_text_in_latex():
    assert as_latex("[a_b] \\input{x} 5% $&#~^") == (
        r"{[a\_b] \textbackslash{}input\{x\} 5\% \$\&\#\textasciitilde{}\textasciicircum{}}"
    )
    assert interval({"q05": 2.911, "median": 3.4, "q95": 4.02}) == "$3.40^{+0.62}_{-0.49}$"


@pytest.mark.parametrize("name", ["distributions", "joint", "predictive", "corner"])
def test_figures_are_vectors_with_truetype_fonts(whole, name):
    content = (whole.folder / f"{name}.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content
    assert b"/Subtype /Image" not in content
    pages = 2 if name == "corner" else 1  # the masses, and the redshift
    assert len(re.findall(rb"/Type /Page\b", content)) == pages


def test_arviz_leaves_out_one_event_at_a_time(whole):
    tree = az.from_netcdf(whole.folder / "posterior.nc")
    each = tree["log_likelihood"]["events"]
    np.testing.assert_allclose(each.sum("event"), tree["sample_stats"]["log_likelihood"], atol=2e-3)
    point, name = {n: whole.posterior[n].values[0, 5] for n in FREE}, "GW200103_120000"
    ratio = weights(EVENTS[name], point).mean() / (weights(FOUND, point).sum() / GENERATED)
    assert each.sel(event=name)[0, 5] == pytest.approx(np.log(ratio), abs=0.01)
    theirs = az.loo(tree)
    assert theirs.n_data_points == 20
    assert theirs.elpd == pytest.approx(whole.summary["loo"]["elpd"], abs=1e-4)


def test_a_uniform_prior_is_stored_without_its_jacobian(whole):
    np.testing.assert_allclose(whole.draws["log_prior"]["alpha"], -np.log(16))
    assert az.psense(whole.draws, group="likelihood")["alpha"] > 0.05


def test_the_log_prior_of_every_form_is_scipys_given_the_parameters_before_it():
    each = {
        "top": {"uniform": [3, 10]},
        "below": {"uniform": [1, "top"]},
        "even": {"log_uniform": [0.1, "top"]},
        "rising": {"power_law": ["top - 2", 0, 4]},
        "falling": {"power_law": [-2.5, 1, "top"]},
        "near": {"normal": ["below", 0.3]},
        "far": {"truncated_normal": [0, "below", 20, 25]},
    }
    prior = JointPrior(Priors({name: Prior(**one) for name, one in each.items()}, []))
    points = np.random.default_rng(0).normal(size=(50, len(each)))
    values = prior.from_normal(points)
    top, below = values["top"], values["below"]
    theirs = {
        "top": stats.uniform(3, 7),
        "below": stats.uniform(1, top - 1),
        "even": stats.loguniform(0.1, top),
        "rising": stats.powerlaw(top - 1, scale=4),
        "falling": stats.truncpareto(1.5, top),
        "near": stats.norm(below, 0.3),
        "far": stats.truncnorm(20 / below, 25 / below, scale=below),
    }
    found = priors.log_densities(prior, points, values)
    for name, one in theirs.items():
        np.testing.assert_allclose(found[name], one.logpdf(values[name]), atol=1e-8)


def test_every_product_comes_again_from_the_posterior_alone_and_without_jax(whole, tmp_path):
    posterior = Path(shutil.copy(whole.folder / "posterior.nc", tmp_path))
    script = (
        "import sys, pathlib; sys.modules['jax'] = None; from shardwise.products import writing; "
        "p = pathlib.Path(sys.argv[1]); writing.write(p, [p.parent / n for n in writing.names(p)])"
    )
    subprocess.run([sys.executable, "-c", script, posterior], check=True)
    assert len(list(tmp_path.iterdir())) == 10
    for name in ("events.csv", "parameters.tex", "report.html"):
        assert (tmp_path / name).read_text() == (whole.folder / name).read_text()


def test_the_figures_are_the_same_beside_gwpy_and_a_style_of_the_users(whole, tmp_path):
    posterior = Path(shutil.copy(whole.folder / "posterior.nc", tmp_path))
    script = """
import sys, pathlib, gwpy.plot, matplotlib.figure
from shardwise.products import writing

matplotlib.rcParams["savefig.bbox"] = "tight"
writing.write(pathlib.Path(sys.argv[1]), [pathlib.Path("report.html")])
axes = matplotlib.figure.Figure().add_subplot(xscale="log")
print(type(axes).__module__, type(axes.xaxis.get_major_formatter()).__module__)
print(matplotlib.rcParams["savefig.bbox"])
"""
    after = subprocess.check_output([sys.executable, "-c", script, posterior], cwd=tmp_path)
    assert filecmp.cmp(tmp_path / "report.html", whole.folder / "report.html", shallow=False)
    assert after.split() == [b"gwpy.plot.axes", b"gwpy.plot.log", b"tight"]
