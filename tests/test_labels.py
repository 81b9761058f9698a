"""A model that reads labels gives what NumPyro gives on those labels, or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from scipy import stats
from test_models import plan_of

import shardwise
from shardwise.workflow.loglike import log_likelihood

RNG = np.random.default_rng(5)
SIZE = 90
ROWS = pd.DataFrame(
    {
        "arm": RNG.choice(["placebo", "drug", "both"], SIZE),
        "smoker": RNG.choice(["yes", "no"], SIZE),
        "grade": RNG.choice(["low", "medium", "high"], SIZE),
        "home": RNG.choice(["Ajax", "Brann", "Celtic"], SIZE),
        "away": RNG.choice(["Brann", "Celtic", "Derry"], SIZE),
        "stars": RNG.integers(1, 4, SIZE),
        "event": RNG.integers(2, size=SIZE),
        "old": RNG.random(SIZE) < 0.5,
        "ill": RNG.random(SIZE) < 0.5,
        "y": RNG.normal(size=SIZE).round(3),
    }
)
GRADES = {"grade": {"codes": "grade", "order": ["low", "medium", "high"]}}
RANK = ROWS.grade.map({"low": 0, "medium": 1, "high": 2})
ARM = ROWS.arm.map({"both": 0, "drug": 1, "placebo": 2})
TEAMS = {"Ajax": 0, "Brann": 1, "Celtic": 2, "Derry": 3}
IS_DRUG, WEIGHTS = ROWS.arm == "drug", np.array([1.0, 3.0, -2.0])


def observe(y, mean):
    sample("y", dist.Normal(sample("b", dist.Normal()) * mean), obs=y)


def masked(arm, y):
    b = sample("b", dist.Normal())
    for label, weight in zip(["both", "drug", "placebo"], WEIGHTS, strict=True):
        with handlers.mask(mask=arm == label):
            sample(f"y_{label}", dist.Normal(b * weight), obs=y)


def is_treated(arm):
    return arm != "placebo"


READERS = {
    "equal": (lambda arm, y: observe(y, arm == "drug"), IS_DRUG),
    "reversed": (lambda arm, y: observe(y, np.str_("drug") == arm), IS_DRUG),
    "in a helper": (lambda arm, y: observe(y, is_treated(arm)), ROWS.arm != "placebo"),
    "where": (lambda arm, y: observe(y, jnp.where(arm == "drug", 2, 1)), 1 + IS_DRUG),
    "numpy where": (lambda arm, y: observe(y, np.where(arm == "drug", 2, 1)), 1 + IS_DRUG),
    "np.isin": (lambda arm, y: observe(y, np.isin(arm, ["drug", "both"])), ARM < 2),
    "isin": (lambda arm, y: observe(y, arm.isin({"drug", "both"})), ARM < 2),
    "as an array": (lambda arm, y: observe(y, np.asarray(arm) == "drug"), IS_DRUG),
    "as a series": (lambda arm, y: observe(y, pd.Series(arm).eq("drug").to_numpy()), IS_DRUG),
    "in a loop": (lambda arm, y: observe(y, jnp.array([a == "drug" for a in arm])), IS_DRUG),
    "by a prefix": (lambda arm, y: observe(y, jnp.array([a[0] == "d" for a in arm])), IS_DRUG),
    "in a dict": (
        lambda arm, y: observe(y, jnp.array([{"drug": 1.0}.get(a, 0.0) for a in arm])),
        IS_DRUG,
    ),
    "one-hot": (
        lambda arm, y: observe(
            y, (arm[:, None] == np.array(["both", "drug", "placebo"])) @ WEIGHTS
        ),
        WEIGHTS[ARM],
    ),
    "masks": (masked, WEIGHTS[ARM]),
    "and an index": (
        lambda arm, y: observe(y, jnp.asarray(WEIGHTS)[arm] + (arm == "drug")),
        WEIGHTS[ARM] + IS_DRUG,
    ),
    "in a frame": (lambda df: observe(df.y.values, (df.arm == "drug").to_numpy()), IS_DRUG),
    "yes and no": (lambda smoker, y: observe(y, smoker == "yes"), ROWS.smoker == "yes"),
    "yes in a frame": (
        lambda df: observe(df.y.values, (df["smoker"] == "yes").to_numpy()),
        ROWS.smoker == "yes",
    ),
    "two columns": (lambda home, away, y: observe(y, home == away), ROWS.home == ROWS.away),
    "no such label": (lambda arm, y: observe(y, 1 + (arm == "surgery")), 1),
}


def likelihood(model, tmp_path, **settings):
    plan = plan_of(model, tmp_path, ROWS, **settings)
    return log_likelihood(plan, {"b": np.array([0.7])})["log_likelihood"][0]


def expected(mean):
    return pytest.approx(stats.norm.logpdf(ROWS.y, 0.7 * np.asarray(mean, float)).sum())


@pytest.mark.parametrize("name", READERS)
def test_a_comparison_with_a_label_is_that_of_the_text(name, tmp_path):
    model, mean = READERS[name]
    assert likelihood(model, tmp_path) == expected(mean)


def test_two_columns_that_index_one_parameter_share_their_codes(tmp_path):
    def model(home, away, y):
        skill = sample("b", dist.Normal().expand([4]))
        sample("y", dist.Normal(skill[home] - skill[away]), obs=y)

    skill = np.array([0.1, 0.5, -0.4, 0.9])
    found = log_likelihood(plan_of(model, tmp_path, ROWS), {"b": skill[None]})["log_likelihood"]
    mean = skill[ROWS.home.map(TEAMS)] - skill[ROWS.away.map(TEAMS)]
    assert found[0] == pytest.approx(stats.norm.logpdf(ROWS.y, mean).sum())


def ordinal(grade):
    sample("grade", dist.OrderedLogistic(sample("b", dist.Normal()), np.arange(2.0)), obs=grade)


ORDERED = {
    "arithmetic": (lambda grade, y: observe(y, grade), RANK),
    "numpy arithmetic": (lambda grade, y: observe(y, np.log1p(grade)), np.log1p(RANK)),
    "a threshold": (lambda grade, y: observe(y, grade >= 1), RANK >= 1),
    "a numpy threshold": (lambda grade, y: observe(y, np.where(grade > 1, 1, 0)), RANK > 1),
    "a threshold by label": (lambda grade, y: observe(y, grade >= "medium"), RANK >= 1),
    "a threshold as an index": (
        lambda grade, y: observe(y, jnp.array([1, 4])[(grade > 0) * 1]),
        1 + 3 * (RANK > 0),
    ),
    "a look-up and a copy": (
        lambda grade, y: observe(y, WEIGHTS[grade] + (np.asarray(grade) > 0)),
        WEIGHTS[RANK] + (RANK > 0),
    ),
    "the next level": (lambda grade, y: observe(y, jnp.arange(4)[grade + 1]), RANK + 1),
    "an index and arithmetic": (
        lambda grade, y: observe(y, WEIGHTS[grade] + grade),
        WEIGHTS[RANK] + RANK,
    ),
    "codes in a frame": (lambda df: observe(df.y.values, df.grade.cat.codes.to_numpy()), RANK),
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_use_of_the_order_is_refused_until_it_is_stated(name, tmp_path):
    model, mean = ORDERED[name]
    with pytest.raises(shardwise.InputError, match=r"column 'grade'.*order: \["):
        plan_of(model, tmp_path, ROWS)
    assert likelihood(model, tmp_path, arguments=GRADES) == expected(mean)


def test_a_threshold_on_a_copy_is_seen_within_a_subset(tmp_path):
    def model(grade, y):
        some = grade == 2
        observe(y[some], (np.asarray(grade) > 0)[some])

    with pytest.raises(shardwise.InputError, match=r"column 'grade'.*order: \["):
        plan_of(model, tmp_path, ROWS)


def test_an_ordinal_outcome_needs_an_order_unless_its_labels_count(tmp_path):
    with pytest.raises(shardwise.InputError, match=r"site 'grade' ranks.*order: \["):
        plan_of(ordinal, tmp_path, ROWS)
    chances = np.diff([0, *stats.logistic.cdf(np.arange(2.0) - 0.7), 1])
    for arguments, ranks in ((GRADES, RANK), ({"grade": {"codes": "stars"}}, ROWS.stars - 1)):
        found = likelihood(ordinal, tmp_path, arguments=arguments)
        assert found == pytest.approx(np.log(chances[ranks]).sum())


def test_codes_may_be_the_outcome_of_an_unordered_distribution(tmp_path):
    def model(arm):
        sample("arm", dist.Categorical(logits=sample("b", dist.Normal()) * WEIGHTS), obs=arm)

    chances = np.exp(0.7 * WEIGHTS) / np.exp(0.7 * WEIGHTS).sum()
    assert likelihood(model, tmp_path) == pytest.approx(np.log(chances[ARM]).sum())


@pytest.mark.parametrize(
    ("model", "mean"),
    [
        (lambda arm, y: observe(y, jax.nn.one_hot(arm, 3) @ WEIGHTS), WEIGHTS[ARM]),
        (lambda arm, y: observe(y, WEIGHTS[arm]), WEIGHTS[ARM]),
        (lambda arm, y: observe(y, WEIGHTS[arm] + (arm == 1)), WEIGHTS[ARM] + IS_DRUG),
        (lambda arm, y: observe(y, np.eye(3)[arm] @ WEIGHTS), WEIGHTS[ARM]),
        (lambda old, ill, y: observe(y, old | ill), ROWS.old | ROWS.ill),
        (lambda old, ill, y: observe(y, 1 * old + ill), 1 * ROWS.old + ROWS.ill),
        (lambda old, y: observe(y, ~old), ~ROWS.old),
        (lambda event, y: observe(y, ~(event == 1)), ROWS.event == 0),
        (lambda event, y: observe(y, ~np.asarray(event, bool)), ROWS.event == 0),
    ],
)
def test_uses_that_no_code_decides_are_not_refused(model, mean, tmp_path):
    assert likelihood(model, tmp_path) == expected(mean)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda event, y: observe(y, jnp.where(~event, 1, 2)), "`event == 0`"),
        (lambda event, y: observe(y, np.where(~event, 1, 2)), "`event == 0`"),
        (lambda df: observe(df.y.values, np.where(~df.event, 1, 2)), "event.*== 0`"),
        (lambda old, ill, y: observe(y, old + ill), r"True \+ True is 1"),
        (lambda old, ill, y: observe(y, np.asarray(old) + np.asarray(ill)), r"True \+ True is 1"),
        (lambda arm, y: observe(y, arm == "Drug"), "'Drug', which the table spells 'drug'"),
        (
            lambda arm, y: observe(y, WEIGHTS[arm] * (np.asarray(arm) == "drug")),
            "Compare the argument itself",
        ),
        (lambda arm, y: observe(y, jnp.asarray(arm) == "drug"), "drug"),
        (lambda stars, y: observe(y, stars * (stars == "2")), "compare it with a number"),
    ],
)
def test_refusals(model, message, tmp_path):
    with pytest.raises(shardwise.InputError, match=message):
        plan_of(model, tmp_path, ROWS)


def test_an_effect_behind_a_comparison_is_fitted_and_predicted():
    def model(arm, y):
        sample("y", dist.Normal(sample("b", dist.Normal(0, 5)) * (arm == "drug")), obs=y)

    table = ROWS.assign(y=ROWS.y + 2 * IS_DRUG)
    result = shardwise.fit(model, table, shards=2, progress=False)
    precision = IS_DRUG.sum() + 1 / 25
    mean, sd = table.y[IS_DRUG].sum() / precision, precision**-0.5
    assert result.trusted
    assert result.posterior["b"].mean() == pytest.approx(mean, abs=0.1 * sd)
    assert result.posterior["b"].std() == pytest.approx(sd, rel=0.06)
    predicted = result.predict({"arm": ["placebo", "drug"]})["y"].mean("draw")
    np.testing.assert_allclose(predicted, [0, mean], atol=0.1)
