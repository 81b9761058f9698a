"""Injections that leave out a part of the population, against the full set's detected fraction."""

import numpy as np
import pytest
import toy_survey as toy
from scipy.special import ndtri
from scipy.stats import qmc

import shardwise
from shardwise import InputError, runtime
from shardwise.core.draws import Draws
from shardwise.io import storage
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.coverage import effect
from shardwise.models.gw.likelihood import trial
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.reading import store
from shardwise.models.kinds import model_of
from shardwise.workflow.check import make_plan
from shardwise.workflow.stages.compare import bayes_factor

SIZE, EVENTS = 100_000, 50
MODEL = {"spin": "none", "z_max": 1, "mass": "truncated_power_law"}


def found(seed, error=0.2, reach=0.4):
    every = toy.injections(np.random.default_rng(seed), SIZE, error, reach, spins=True)
    return every[every.snr > 10].drop(columns="snr").assign(total_generated=SIZE, analysis_time=1)


def config_of(folder, events, **files):
    toy.write(folder, events, **files)
    gw = MODEL | {"events": "e*.csv", "injections": [f"{name}.csv" for name in files]}
    priors = {"beta": 1, "mmin": 5, "mmax": 80}
    return {
        "output": str(folder / "out"),
        "shards": 1,
        "products": False,
        "gw": gw,
        "priors": priors,
    }


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "check", lambda density, *_: trial.Findings(density))
    return lambda events, **files: make_plan(
        parse_config(config_of(tmp_path, events, **files), tmp_path, "config")
    )


def test_thinning_leaves_no_hole_in_injections_that_follow_sobols_sequence(tmp_path):
    unit = qmc.Sobol(2, scramble=False).random(2**14).T
    paths = [tmp_path / f"{at}.npz" for at in range(2)]
    for path, own in zip(paths, np.hsplit(unit, 2), strict=True):
        table = np.vstack([own, np.ones(2**13)])
        storage.save(path, {"table": table}, {"columns": ["a_1", "a_2", "prior"]})
    some = store.load_some(paths, 1000)
    assert 1000 <= len(some["prior"]) <= 2000
    counts = np.histogram2d(some["a_1"], some["a_2"], 4, [(0, 1)] * 2, weights=1 / some["prior"])[0]
    np.testing.assert_allclose(counts, 2**14 / 16, rtol=0.3)


def event_at(mass, **columns):
    (event,) = toy.events(np.random.default_rng(0), 1, error=0.03)
    scaled = event.assign(mass_1=mass * event.mass_1 / event.mass_1.mean(), mass_ratio=0.9)
    return scaled.assign(redshift=0.15 * event.redshift / event.redshift.mean(), **columns)


def assessed(plan_of, sets, events=EVENTS):
    """The outcome at draws of a made-up posterior, and the share that is really missing."""
    alpha, lamb = np.random.default_rng(1).normal([2.5, 0], [0.2, 1], (256, 2)).T

    def detected(table):
        sums = [np.sum(toy.density(table, a, 1, b) / table.prior) for a, b in zip(alpha, lamb)]  # noqa: B905
        return np.array(sums) / 4 / SIZE / len(sets)

    kept = {name: table.query(cut) for name, (table, cut) in sets.items()}
    selection = sum(map(detected, kept.values()))
    missing = sum(detected(table) for table, _ in sets.values()) / selection - 1
    plan = plan_of([event_at(12)], **kept)
    facts = plan.description.facts | {"events": plan.description.facts["events"] * events}
    points, zeros = ndtri(np.column_stack([(alpha + 4) / 16, (lamb + 10) / 20])), np.zeros(256)
    final = Draws(points, zeros, zeros, {"selection": selection, "variance": zeros}, np.arange(256))
    with runtime.double_precision():
        likelihood = model_of(plan).likelihood
        return effect.assess(facts, likelihood, final, {"alpha": alpha, "lamb": lamb}), missing


@pytest.mark.parametrize(
    ("cut", "named"),
    [
        ("mass_1 < 60", "`mass_1` above 60. About"),
        ("mass_1 * mass_ratio > 7", "`mass_2` below 7"),
        ("mass_1 * (1 + redshift) < 80", "`mass_1_detector` above 80"),
        ("redshift < 0.4", "`redshift` above 0.4"),
        ("mass_1 < 40 or mass_1 > 55", "`mass_1` between 40 and 55"),
        ("mass_1 < 25 or mass_ratio > 0.7", "with `mass_"),
        ("a_2 < 0.8", "makes the rate too high"),
    ],
)
def test_what_is_missing_is_measured_and_named(cut, named, plan_of):
    outcome, missing = assessed(plan_of, {"o3": (found(2), cut)})
    (reason,) = outcome.reasons
    assert named in reason
    assert outcome.summary["coverage"]["missing"] == pytest.approx(missing.mean(), rel=0.35)


@pytest.mark.parametrize("error", [0, 0.2])
def test_a_region_where_next_to_nothing_is_detected_is_harmless(error, plan_of):
    """Over a third of the population lies beyond the cut. The horizon may be sharp."""
    outcome, missing = assessed(plan_of, {"o3": (found(3, error, 0.25), "redshift < 0.7")})
    assert EVENTS * missing.std() < effect.MOST_SHIFT / 2
    assert outcome.reasons == []


@pytest.mark.parametrize(("cut", "is_real"), [("mass_1 > 0", False), ("mass_1 < 60", True)])
def test_a_gap_among_thinned_injections_counts_only_if_more_have_it(
    cut, is_real, plan_of, monkeypatch
):
    monkeypatch.setattr(effect, "_FOUND_AT_FIRST", 2000)
    outcome, missing = assessed(plan_of, {"o3": (found(2), cut)}, events=300)
    assert bool(outcome.reasons) == is_real == bool(missing.any())


def test_one_file_cannot_cover_for_another(plan_of):
    sets = {"o3": (found(4), "mass_1 > 0"), "o4": (found(5), "mass_1 < 40")}
    outcome, missing = assessed(plan_of, sets)
    assert "o4.csv has none at `mass_1` above 40" in outcome.reasons[0]
    assert outcome.summary["coverage"]["missing"] == pytest.approx(missing.mean(), rel=0.2)


def test_an_event_that_noise_carries_past_the_populations_own_end_is_no_fault(plan_of):
    plan = plan_of([event_at(20), event_at(84.5)], o3=found(6))
    assert plan.description.facts["uncovered"] == []


OWN = """
import numpyro, numpyro.distributions as dist
from shardwise import populations as pop

def population(dataset, predicted=0.0):
    beta = numpyro.sample("beta", dist.Uniform(-0.5, 4))
    numpyro.sample("y", dist.Normal(predicted, 1), obs=0.0)
    m, q = dataset["mass_1"], dataset["mass_ratio"]
    return pop.power_law(m, -2.5, 5, 80) + pop.power_law(q, beta, 5 / m, 1)
"""


def test_a_gap_gives_distrust_and_a_bayes_factor_only_where_it_cancels(tmp_path):
    events = toy.events(np.random.default_rng(8), 10, error=0.03, reach=0.4)
    events.append(event_at(30).assign(mass_ratio=0.2))
    content = config_of(tmp_path, events, o3=found(9).query("mass_1 * mass_ratio > 8"))
    (tmp_path / "own.py").write_text(OWN)
    gw = {"events": str(tmp_path / "e*.csv"), "injections": str(tmp_path / "o3.csv"), "z_max": 1}
    changes = {"same": {}, "misses": {"predicted": 5}}
    content |= {"priors": {}, "gw": gw | {"population": f"{tmp_path}/own.py:population"}}
    analyses = {name: {"gw": {"arguments": {"population": one}}} for name, one in changes.items()}
    summary = shardwise.run(content | {"analyses": analyses}, progress=False).summary
    assert len(summary["reasons"]) == 2
    assert all("`mass_2` below 8" in one and "e010" in one for one in summary["reasons"])
    (pair,) = summary["bayes_factors"]
    assert pair["log_bayes_factor"] == pytest.approx(-12.5, abs=0.05)
    assert "cancels" in pair["note"]

    one, other = (shardwise.load(tmp_path / "out" / name).summary for name in changes)
    assert not any("`mass_2` below 8" in note for note in one["notes"]), "it is said twice"
    log_prior = shardwise.load(tmp_path / "out/same").draws["log_prior"]
    np.testing.assert_allclose(log_prior.to_dataset().to_dataarray(), -np.log(4.5))
    unlike = {"log_evidence_excess": one["coverage"]["log_evidence_excess"] + 0.2}
    for change in ({"coverage": one["coverage"] | unlike}, {"reasons": ["A chain is stuck."]}):
        assert "log_bayes_factor" not in bayes_factor(GWModel, {"a": one | change, "b": other})


def test_an_event_outside_the_injections_of_its_run_is_refused_at_the_check(plan_of):
    o3, o4 = found(6).assign(gps_time=1.245e9), found(7).assign(gps_time=1.375e9)
    o4 = o4.query("mass_1 < 40")
    plan_of([event_at(60, geocent_time=1.245e9), event_at(39.5)], o3=o3, o4=o4)
    with pytest.raises(InputError, match=r"o4.csv: .* `mass_1` above 40, where 1 event.*: e000"):
        plan_of([event_at(60, geocent_time=1.375e9), event_at(20)], o3=o3, o4=o4)
