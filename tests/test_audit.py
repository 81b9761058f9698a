"""With the checks before a run switched off, the audit alone must catch a wrong density."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from test_models import plan_of

import shardwise
from shardwise.core.draws import Draws
from shardwise.io.tables import deal
from shardwise.io.tables.label_arrays import Levels
from shardwise.models.kinds import model_of
from shardwise.models.table.checks import probes, roles, sizes
from shardwise.workflow.loglike import log_likelihood
from shardwise.workflow.plan import Plan

RNG = np.random.default_rng(0)
SORTED = pd.DataFrame({"instrument": np.repeat(list("ABC"), 500), "y": RNG.normal(1, 0.1, 1500)})
DOSES = pd.DataFrame({"dose": [0, *RNG.integers(4, 8, 998), 20], "y": RNG.normal(0.3, 0.3, 1000)})
DOSES = DOSES.iloc[RNG.permutation(1000)]
QUIET = {"shards": 2, "products": False, "loo": False, "progress": False}


def sorted_table(instrument, y):
    mu = sample("mu", dist.Normal(0, 10))
    for code, noise in enumerate([2.0, 0.1, 2.0]):
        with handlers.mask(mask=instrument == code):
            sample(f"y_{code}", dist.Normal(mu, noise), obs=y)


def prior_from_data(dose, y):
    ed50 = sample("ed50", dist.Uniform(dose.min(), dose.max()))
    sample("y", dist.Normal(1 / (1 + jnp.exp(ed50 - dose)), 0.3), obs=y)


def centred(dose, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * (dose - dose.mean())), obs=y)


def location(y):
    sample("y", dist.Normal(sample("mu", dist.Normal())), obs=y)


def as_if_large(output, model):
    plan = replace(Plan.load(output), functions={"model": model})
    plan.description.facts["rows_at_once"] = 200
    kept = shardwise.load(output).draws["restart"]
    points, log_target = kept["points"].values, kept["log_target"].values
    draws = Draws(points, np.zeros(len(points)), log_target, {}, np.arange(len(points)))
    return model_of(plan).audit(draws)


@pytest.fixture
def unchecked(monkeypatch):
    """Nothing is refused, and a site that the first rows do not reach is taken for prior."""
    assign = roles.assign

    def careless(file, traced, *facts):
        layout = assign(file, traced, *facts).layout
        lost = [name for name in traced.structure.observed if name in ("y_1", "y_2")]
        return roles.Roles(replace(layout, prior=[*layout.prior, *lost]), [], [], [])

    monkeypatch.setattr(roles, "assign", careless)
    monkeypatch.setattr(sizes, "noticed", lambda *_: [])
    monkeypatch.setattr(probes.Probe, "not_adding", lambda *_: [])


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize(
    ("model", "table", "sites"),
    [
        (sorted_table, SORTED, "'y_1' and 'y_2'"),
        (prior_from_data, DOSES, "'ed50'"),
        (centred, DOSES, "'y'"),
    ],
)
def test_a_wrong_density_is_untrusted_and_its_site_named(model, table, sites, tmp_path):
    result = shardwise.fit(model, table, output=tmp_path, **QUIET)
    assert not result.trusted
    assert "On the whole table" in result.reasons[0]
    assert f"because of site {sites}" in result.reasons[0]
    [reason] = as_if_large(tmp_path, model).reasons
    assert "On the rows dealt anew" in reason
    assert f"because of site {sites}" in reason


@pytest.mark.usefixtures("unchecked")
def test_padding_that_changes_an_independent_fit_is_caught():
    table = DOSES[:50].assign(name=np.repeat(["short", "long"], [20, 30]))
    result = shardwise.fit(centred, table, mode="each", group_by="name", shards=1, progress=False)
    assert "rows of dataset short" in result.reasons[0]
    assert "because of site 'y'" in result.reasons[0]


def coarse_if_few(y):
    sample("y", dist.Normal(sample("mu", dist.Normal(0, 10)), 4 if len(y) == 6 else 1), obs=y)


LABS = DOSES[:45].assign(lab=np.repeat(list("abcde"), [3, 5, 6, 12, 19]))
EACH = {"mode": "each", "group_by": "lab", "shards": 2, "progress": False}


def test_a_dataset_sees_its_own_length():
    result = shardwise.fit(coarse_if_few, LABS, **EACH)
    assert result.trusted
    exact = (np.array([3, 5, 6 / 16, 12, 19]) + 0.01) ** -0.5
    np.testing.assert_allclose(result.posterior["mu"].std(["chain", "draw"]), exact, rtol=0.1)


@pytest.mark.usefixtures("unchecked")
def test_every_size_of_dataset_is_audited():
    assert "rows of dataset c" in shardwise.fit(coarse_if_few, LABS, **EACH).reasons[0]


def test_labels_that_we_compare_wrongly_are_caught(monkeypatch):
    def model(instrument, y):
        sample("y", dist.Normal(sample("b", dist.Normal()) * (instrument == "B")), obs=y)

    codes_of = Levels.codes_of
    monkeypatch.setattr(Levels, "codes_of", lambda *given: codes_of(*given) + 1)
    result = shardwise.fit(model, SORTED[400:1200], **QUIET)
    assert "because of site 'y'" in result.reasons[0]


def without_echoes(t, y):
    gap = np.asarray(t)[:, None] - np.asarray(t)
    is_echo = ((gap > 0) & (gap < 0.5)).any(axis=1)
    sample("y", dist.Normal(sample("mu", dist.Normal())).mask(~is_echo), obs=y)


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("at_once", [1000, 100])
def test_loglike_is_audited(at_once, tmp_path):
    table = DOSES[:300].assign(t=np.arange(300) - 0.8 * (np.arange(300) % 30 == 1))
    plan = plan_of(without_echoes, tmp_path, table, shards=3)
    plan.description.facts["rows_at_once"] = at_once
    with pytest.raises(shardwise.InputError, match=r"not the sum over its shards.*site 'y'"):
        log_likelihood(plan, {"mu": np.array([0.0, 1.0])})


def test_a_row_that_the_shards_lost_is_caught(monkeypatch, tmp_path):
    pieces = deal.pieces
    monkeypatch.setattr(deal, "pieces", lambda *a: ((f, rows[1:]) for f, rows in pieces(*a)))
    result = shardwise.fit(location, SORTED, output=tmp_path, **QUIET)
    assert "because of site 'y'" in result.reasons[0]
    assert "because of site 'y'" in as_if_large(tmp_path, location).reasons[0]


def centred_by_instrument(instrument, y):
    counts = jnp.maximum(jnp.bincount(instrument, length=3), 1)
    means = jnp.zeros(3).at[instrument].add(y) / counts
    sample("y", dist.Normal(means[instrument], sample("sd", dist.HalfNormal())), obs=y)


def test_a_right_density_passes_with_whole_groups_dealt_anew(tmp_path):
    model = centred_by_instrument
    assert shardwise.fit(model, SORTED, group_by="instrument", output=tmp_path, **QUIET).trusted
    outcome = as_if_large(tmp_path, model)
    assert not outcome.reasons
    assert outcome.summary["audit"]["against"] == "the rows dealt anew"
    assert outcome.summary["audit"]["largest_difference"] < 1e-8
