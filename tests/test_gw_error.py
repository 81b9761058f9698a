"""Cuts, Monte Carlo error and leave-one-out, against a posterior that NumPy computes on a grid."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import release_files as files
from astropy.cosmology import Planck15

import shardwise
from shardwise.core.draws import Draws
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.review import cuts, influence
from shardwise.products.gw.overlay import overlay
from shardwise.workflow.stages.compare import bayes_factor
from shardwise.workflow.status import verdict_lines

pytestmark = pytest.mark.filterwarnings("ignore:Keeping empty pdf files")
TRUTH = {"alpha": 2.0, "mmin": 5.0, "mmax": 40.0, "lam": 0.0, "delta_m": 0.0, "lamb": 0.0}
EVENTS, FOUND, GENERATED = files.simulated(events=40, samples=100, injections=4000, truth=TRUTH)
HEAVY = next(iter(EVENTS))
# It alone sets `mmax`, whose error would be near the limit with as few samples as the others have.
_heavy = files.simulated(events=40, samples=500, injections=4000, truth=TRUTH)[0][HEAVY]
EVENTS[HEAVY] = _heavy.assign(mass_1=_heavy.mass_1 * 65 / _heavy.mass_1.median())
PRIORS = {"alpha": 2, "mmin": 5, "lamb": 0, "beta": {"uniform": [0, 8]}}
PRIORS["mmax"] = {"uniform": [30, 90]}
BRIEF = {"target_ess": 500, "max_rounds": 3}
AXES = {"beta": np.arange(0.1, 8, 0.2)[:, None], "mmax": np.arange(30.25, 90, 0.5)[None]}


def run(folder, name, found=FOUND, gw=(), events=EVENTS, **settings):
    """The result, and the text of each figure that it saved."""
    files.write_catalogue(folder / f"{name}.nc", events)
    generated = GENERATED * len(found) / len(FOUND)
    files.write_injections(folder / f"{name}.h5", found, generated, "plain")
    given = {"events": folder / f"{name}.nc", "injections": folder / f"{name}.h5"}
    given |= {"mass": "truncated_power_law", "spin": "none"} | dict(gw)
    config = {"output": folder / name, "shards": 2, "priors": PRIORS, "gw": given}
    config["products"] = name in ("default", "stated")
    with mock.patch("matplotlib.backends.backend_pdf.PdfPages.savefig") as saving:
        result = shardwise.run(config | settings, progress=False)
    figures = [call.args[0] for call in saving.call_args_list]
    return result, [" ".join(text.get_text() for text in one.texts) for one in figures]


def factors(samples):
    """The weights are the first, by (beta, sample), times the second, by (sample, mmax)."""
    m, q, z = (samples[name].to_numpy() for name in ("mass_1", "mass_ratio", "redshift"))
    grid, power = np.linspace(0, 2.3, 300), AXES["beta"] + 1
    volume = np.interp(z, grid, Planck15.differential_comoving_volume(grid).value, right=0)
    ratio = np.where(m * q > 5, power * q ** (power - 1) / (1 - (5 / m) ** power), 0)
    inside = (m[:, None] < AXES["mmax"]).astype(float)
    return ratio * volume / (1 + z) / m**2 / samples.prior.to_numpy(), inside


SETS = {name: factors(one) for name, one in (EVENTS | {"found": FOUND}).items()}


@np.errstate(all="ignore")
def likelihood(sets, redrawn=(), rng=None):
    """On the grid. The sets that are `redrawn` are resampled, as the bootstrap does."""
    logs = {}
    for name, (weights, inside) in sets.items():
        counts = rng.poisson(size=len(inside)) if name in redrawn else 1
        logs[name] = np.log((weights * counts) @ inside)
    found = logs.pop("found")
    return np.nan_to_num(np.exp(sum(logs.values()) - len(logs) * (found + 3)))


@np.errstate(all="ignore")
def variance(sets):
    inverse = {name: (w**2 @ inside) / (w @ inside) ** 2 for name, (w, inside) in sets.items()}
    of_selection = inverse.pop("found")
    of_events = sum(one - 1 / len(EVENTS[name]) for name, one in inverse.items())
    return of_events + len(inverse) ** 2 * of_selection


def moments(grid):
    """The means and the standard deviations."""
    powers = [[np.sum(grid * axis**k) / grid.sum() for axis in AXES.values()] for k in (1, 2)]
    return np.array(powers[0]), np.sqrt(powers[1] - np.square(powers[0]))


EXACT = likelihood(SETS)
MEANS, WIDTHS = moments(EXACT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("error")


@pytest.fixture(scope="module")
def default(folder):
    return run(folder, "default")[0]


def test_the_default_cut_leaves_the_posterior_whole_where_a_cut_at_one_would_not(default):
    assert EXACT[variance(SETS) > 1].sum() > 0.3 * EXACT.sum()
    assert default.trusted, default.reasons
    assert default.summary["caveats"] == []
    assert default.summary["rounds"] <= 6, "the posterior peaks at the edge that one event holds"
    draws = default.posterior.to_dataframe()[list(AXES)]
    np.testing.assert_allclose((draws.mean() - MEANS) / WIDTHS, 0, atol=0.08)
    np.testing.assert_allclose(draws.std(), WIDTHS, rtol=0.06)


@pytest.mark.parametrize("source", ["events", "injections"])
def test_each_part_of_the_error_is_the_bootstraps(default, source):
    rng, redrawn = np.random.default_rng(0), list(EVENTS) if source == "events" else ["found"]
    means = [moments(likelihood(SETS, redrawn, rng))[0] for _ in range(200)]
    stated = default.summary["monte_carlo"][f"from_{source}"]
    np.testing.assert_allclose([stated[n] for n in AXES], np.std(means, axis=0) / WIDTHS, rtol=0.3)


def test_the_error_stands_beside_each_estimate(default):
    error = default.summary["monte_carlo"]["error"]["beta"]
    table = pd.read_csv(default.folder / "parameters.csv", index_col=0)
    assert table.loc["beta", "monte_carlo_error"] == pytest.approx(error)
    assert re.search(rf"beta.* & {error:.2f} ", (default.folder / "parameters.tex").read_text())
    assert f"<td>{error:.2f}</td>" in (default.folder / "report.html").read_text()


def test_the_error_of_a_hard_edge_is_flagged_and_no_other(default):
    assert default.summary["monte_carlo"]["hard_edges"] == ["mmax"]
    assert re.search(r"max.* \(edge\)", (default.folder / "parameters.tex").read_text())


def test_a_shift_is_that_of_a_refit_and_the_event_that_holds_an_edge_has_none(default):
    refits = {
        name: (moments(likelihood({n: one for n, one in SETS.items() if n != name}))[0] - MEANS)
        / WIDTHS
        for name in EVENTS
    }
    assert refits[HEAVY][1] < -2
    table = pd.read_csv(default.folder / "events.csv", index_col=0)
    assert list(table.index[table.leave_one_out_shift.isna()]) == [HEAVY]
    shifts = default.draws["events"]["leave_one_out_shift"].sel(parameter=list(AXES))
    for name in set(EVENTS) - {HEAVY}:
        np.testing.assert_allclose(shifts.sel(event=name), refits[name], atol=0.05)


def test_a_stated_cut_is_obeyed_and_named_beside_every_number(default, folder):
    cut = round(float(default.draws["sample_stats"]["variance"].quantile(0.7)), 2)
    result, figures = run(folder, "stated", gw={"max_variance": cut})
    assert result.trusted, result.reasons
    assert result.draws["sample_stats"]["variance"].max() <= cut
    inside = variance(SETS) <= cut
    (caveat,) = result.summary["caveats"]
    words = re.search(r"removes at least (\d+)%", caveat)
    assert int(words[1]) == pytest.approx(100 * EXACT[~inside].sum() / EXACT.sum(), abs=6)

    factor = bayes_factor(GWModel, {"stated": result.summary, "default": default.summary})
    figure = overlay({"stated": result.folder, "default": default.folder})[0]
    latex = (result.folder / "parameters.tex").read_text().replace(r"\%", "%")
    assert len(figures) >= 4
    terminal = verdict_lines(result.folder)[1]
    for text in (terminal, factor["note"], latex, figure.texts[-1].get_text(), *figures):
        assert words[0] in " ".join(text.split()) or "No two columns" in text

    rng = np.random.default_rng(0)
    grids = (likelihood(SETS, SETS, rng) for _ in range(200))
    scatter = np.std([np.log(one[inside].sum() / one.sum()) for one in grids])
    assert factor["monte_carlo_error"] == pytest.approx(scatter, rel=0.3)


def test_a_posterior_that_our_cut_shapes_is_untrusted_and_its_parameter_is_named(folder):
    # Few injections are left at the unequal masses that a low `beta` needs.
    chances = np.clip(FOUND.mass_ratio / 0.9, 0, 1) ** 6 / 2
    kept = np.random.default_rng(0).random(len(FOUND)) < chances
    found = FOUND.assign(prior=FOUND.prior * chances)[kept]
    sets = SETS | {"found": factors(found)}
    grid = likelihood(sets)
    assert 0.1 < grid[variance(sets) > 10].sum() / grid.sum() < 0.9
    (reason,) = [
        one for one in run(folder, "shaped", found, **BRIEF)[0].reasons if "be freed" in one
    ]
    assert "at low values of 'beta'" in reason


def test_too_few_injections_are_untrusted_with_any_seed_and_it_says_how_many_are_needed(folder):
    errors = []
    for seed in (1, 2):
        result, _ = run(folder, "few", FOUND[:150], {"max_variance": 1000}, seed=seed, max_rounds=3)
        (reason,) = [one for one in result.reasons if "Monte Carlo error of" in one]
        assert re.search(r"too few injections: use about \d+ times as many", reason)
        errors.append(result.summary["monte_carlo"]["error"]["beta"])
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_a_density_that_rounds_to_zero_next_to_the_posterior_is_a_cut_too(folder):
    """The heavy event is thirteen widths from a peak that the others hold in place."""
    rng, samples = np.random.default_rng(0), EVENTS[HEAVY][:100].assign(mass_ratio=0.9)
    events = {name: samples.assign(mass_1=rng.normal(30, 0.5, 100)) for name in EVENTS}
    events[HEAVY] = samples.assign(mass_1=rng.normal(58, 0.1, 100))
    priors = TRUTH | {"beta": 1, "lam": 1, "sigpp": 2, "mpp": {"uniform": [25, 40]}}
    gw = {"mass": "power_law_peak"}
    result, _ = run(folder, "faint", FOUND, gw, events, priors=priors, **BRIEF)
    (reason,) = [one for one in result.reasons if "rounds to zero" in one]
    assert f"thin at {HEAVY} that" in reason
    assert "`gw.precision: float64`" in reason


@pytest.mark.parametrize(
    ("beyond", "expected"),
    [(lambda x: 30.0 * (x > 5.9) - 20, 0.0), (lambda x: -2 + 0 * x, 0.14)],
    ids=["a false peak", "a plateau"],
)
def test_a_cut_bites_the_posterior_and_not_a_false_peak(beyond, expected):
    """The variance leaps past the cut at 3. Beyond, the plateau has 3 e⁻² beside √2π within."""
    x = np.linspace(-6, 6, 4000)
    heights = np.where(x < 3, -(x**2) / 2, beyond(x))
    within = np.where(x < 3, heights, -np.inf)
    chosen = np.random.default_rng(0).choice(len(x), 2000, p=np.exp(within) / np.exp(within).sum())
    draws = Draws(x[:, None], within, within, {"log_likelihood": heights}, chosen, 1, heights)
    found = cuts.shares(draws, np.where(x < 3, 0.1, 5.0))
    assert found["removed"] > 0.1
    assert found["bite"] == pytest.approx(expected, abs=0.005)


def test_the_bias_is_the_mean_offset_from_a_closed_form():
    """Normal measurements of a normal population of unknown width, with 80 samples of each."""
    rng, events, size = np.random.default_rng(0), 200, 80
    widths, seen = np.linspace(0.6, 1.5, 91), rng.normal(0, 2**0.5, (events, 1))

    def posterior(logs):
        return np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()

    exact = posterior(np.sum(-(seen**2) / (1 + widths**2) - np.log(1 + widths**2), axis=0) / 2)
    spread = np.sqrt(exact @ widths**2 - (exact @ widths) ** 2)
    facts, real, stated = {"events": [{"size": size}] * events, "generated": 1}, [], []
    for _ in range(100):
        samples = rng.normal(seen, 1, (events, size))[..., None]
        weights = np.exp(-((samples / widths) ** 2) / 2) / widths
        own = posterior(np.log(weights.sum(axis=1)).sum(axis=0))
        at = np.searchsorted(own.cumsum(), (np.arange(100) + 0.5) / 100)
        shares, draws = (weights / weights.sum(axis=1, keepdims=True))[..., at], {"w": widths[at]}
        basis, labels = influence.basis(draws), np.zeros((events, size), int)
        total = influence.sums(shares, np.arange(events), labels, events + 1, basis)
        total |= {name: total[name][None, :events] for name in influence.BY_EVENT}
        errors = influence.Errors.of(total, basis, facts)
        parts = errors.of_means(influence.scores(draws), np.zeros(len(at)), np.ones(len(at)))
        stated.append([one["events"][0] * widths[at].std() / spread for one in parts])
        real.append((own - exact) @ widths / spread)
    assert np.mean(real) > 5 * np.std(real) / len(real) ** 0.5
    np.testing.assert_allclose(np.mean(stated, axis=0), [np.std(real), np.mean(real)], rtol=0.3)


def test_a_result_of_an_earlier_release_is_still_compared():
    stored = Path(__file__).parent / "stored/0.6.0/gw/result"
    summary = shardwise.load(stored).summary
    worse = summary | {"log_evidence": summary["log_evidence"] - 2}
    factor = bayes_factor(GWModel, {"a": summary, "b": worse})
    assert factor["log_bayes_factor"] == pytest.approx(2)
    assert factor["error"] > summary["log_evidence_monte_carlo_error"]
