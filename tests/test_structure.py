"""The model that is fitted is the one that was written, whatever the order and types of rows."""

import re
import shutil

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import yaml
from numpyro import factor, plate, sample
from scipy import stats
from test_models import TABLE, plan_of

import shardwise
from benchmarks import composed, harness
from shardwise.io.config.loading import load_config
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

NOISE = np.array([1.0, 0.3, 2.0])
TYPED = TABLE.assign(
    flag=TABLE.y > 0,
    other=TABLE.x > 1,
    batch=TABLE.g.astype(float),
    dose=np.resize(["5 mg", "10 mg", "25 mg"], len(TABLE)),
)


@pytest.fixture
def case(real_data, tmp_path):
    return lambda name: shutil.copytree(real_data.parent / "cases" / name, tmp_path / name)


def plan_in(folder, config="config.yaml"):
    return make_plan(load_config(folder / config))


@pytest.mark.parametrize("seed", range(3000, 3064, 4))
def test_a_composed_model_is_refused_or_matches_numpyro_and_no_sum_is_refused(seed, tmp_path):
    outcome, description = composed.run_case(seed, tmp_path)
    assert outcome not in composed.FAULTS, description


def test_a_sorted_table_keeps_every_site_and_the_run_shows_its_arguments(case):
    folder = case("sorted_table")
    shown = ["1,500 rows", "instrument: codes of 3 levels, 0 = A, 1 = B, 2 = C", "y: float, -"]
    for command in ("check", "run"):
        status, output = harness.command(command, "config.yaml", cwd=folder)
        assert status == 0, output
        assert all(line in output for line in shown), output
    assert "0 = A, 1 = B, 2 = C" in (folder / "results/report.html").read_text()
    result = shardwise.load(folder / "results")
    assert result.posterior["mu"].mean() == pytest.approx(0.9986, abs=0.0005)
    assert result.posterior["mu"].std() == pytest.approx(0.0045, rel=0.06)
    assert result.summary["log_evidence"] == pytest.approx(-1650.06, abs=0.05)
    assert result.summary["audit"]["against"] == "the whole table"
    assert result.summary["audit"]["largest_difference"] < 1e-8


def test_a_changed_side_file_makes_the_result_stale_even_within_one_process(case):
    folder = case("side_file")
    spreads = []
    for _ in range(2):
        spreads.append(shardwise.run(folder / "config.yaml", progress=False).posterior["mu"].std())
        (folder / "noise.txt").write_text("2.0 0.1 2.0\n")
    assert spreads[0] != pytest.approx(0.0045, rel=0.5)
    assert spreads[1] == pytest.approx(0.0045, rel=0.06)


@pytest.mark.parametrize("look_up", [jnp.take, lambda side, row: side[np.asarray(row)]])
def test_a_side_value_that_one_row_of_many_reads_is_in_the_key(look_up, tmp_path):
    """The row is in no sample of the table, and its value is not an extreme one."""
    size = 200_000
    side, table = np.ones(size), pd.DataFrame({"row": np.arange(size), "y": 0.5})

    def model(row, y):
        sample("y", dist.Normal(sample("mu", dist.Normal()), look_up(side, row)), obs=y)

    before = plan_of(model, tmp_path, table).keys
    assert plan_of(model, tmp_path, table).keys == before
    side[np.argmax(np.random.default_rng(0).random(size))] = 2  # the last to be drawn
    assert plan_of(model, tmp_path, table).keys["samples"] != before["samples"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("prior_from_data", "prior of site 'ed50' depends on the data.*constants"),
        ("text_as_numbers", "'x'.*mg.*unit"),
        ("dates", "'x'.*since"),
    ],
)
def test_cases_that_are_refused(name, message, case):
    with pytest.raises(shardwise.InputError, match=message):
        plan_in(case(name))


def test_the_remedy_for_a_prior_from_data_gives_the_right_posterior(case):
    def model(dose, y, ends):
        ed50 = sample("ed50", dist.Uniform(*ends))
        sample("y", dist.Normal(1 / (1 + jnp.exp(ed50 - dose)), 0.3), obs=y)

    table = pd.read_csv(case("prior_from_data") / "rows.csv")
    ends = {"ends": {"value": [float(table.dose.min()), float(table.dose.max())]}}
    result = shardwise.fit(model, table, arguments=ends, shards=2, progress=False)
    assert result.trusted
    assert result.posterior["ed50"].mean() == pytest.approx(7.140, abs=0.008)
    assert result.summary["log_evidence"] == pytest.approx(-270.98, abs=0.05)


@pytest.mark.parametrize("config", ["config.yaml", "masks.yaml"])
def test_booleans_are_booleans(config, case):
    found = log_likelihood(plan_in(case("true_false_column"), config), {"rate": np.array([0.5, 1])})
    np.testing.assert_allclose(found["log_likelihood"], [-319.9645, -415.3494], atol=1e-4)


def observe(y, mean):
    sample("y", dist.Normal(sample("b", dist.Normal()) * mean), obs=y)


def in_place(x, y):
    x = np.asarray(x)
    x /= 10
    observe(y, x)


@pytest.mark.parametrize(
    ("model", "mean", "shown"),
    [
        (lambda flag, y: observe(y, jnp.array([1, 3])[flag]), 1 + 2 * TYPED.flag, "from booleans"),
        (lambda batch, y: observe(y, jnp.arange(5)[batch]), TYPED.g, "from whole floats"),
        (lambda batch, y: observe(y, (batch + 1) ** -1), 1 / (TYPED.g + 1), "float, 0 to 4"),
        (
            lambda flag, other, y: observe(y, jnp.where(~other, jnp.array([1, 3])[flag], 0)),
            ~TYPED.other * (1 + 2 * TYPED.flag),
            "boolean, False to True",
        ),
        (lambda dose, y: observe(y, jnp.array([1, 1, 1])[dose]), 1, "codes of 3 levels"),
        (lambda dose, y: observe(y, np.ones(3)[dose]), 1, "codes of 3 levels"),
        (in_place, TYPED.x / 10, "float"),
    ],
)
def test_each_argument_has_its_own_type_unless_it_indexes(model, mean, shown, tmp_path):
    plan = plan_of(model, tmp_path, TYPED)
    found = log_likelihood(plan, {"b": np.array([0.7])})["log_likelihood"]
    assert found == pytest.approx(stats.norm.logpdf(TYPED.y, 0.7 * mean).sum())
    assert shown in " ".join(plan.description.arguments.values())
    assert not plan.description.warnings


def sometimes_a_parameter(y):
    observe(y, sample("extra", dist.Normal()) if np.asarray(y).max() == TABLE.y.max() else 1.0)


def prior_by_class(y):
    mu = sample("mu", dist.Normal(sample("kind", dist.Bernoulli(0.5)) * 3.0))
    with plate("rows", len(y)):
        sample("y", dist.Normal(mu), obs=y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda dose, y: observe(y, dose), "'dose'.*mg"),
        (lambda dose, y: observe(y, np.log(np.asarray(dose) + 1)), "'dose'.*mg"),
        (lambda dose, y: observe(y, NOISE[dose] + jnp.asarray(dose)), "'dose'.*mg"),
        (lambda flag, y: observe(y, jnp.ones(2)[flag] * jnp.where(~flag, 1, 2)), "`flag == 0`"),
        (lambda flag, y: observe(y, np.ones(2)[flag] * np.where(~flag, 1, 2)), "`flag == 0`"),
        (lambda y: observe(y, TABLE.x.to_numpy()), "must run on any part.*as a column"),
        (lambda y: observe(y, 1 if len(y) > 100 else 2), "site 'y'.*not the sum"),
        (sometimes_a_parameter, "'extra' exists for some rows"),
        (prior_by_class, "site 'mu' depends on a discrete latent"),
    ],
)
def test_refusals(model, message, tmp_path):
    with pytest.raises(shardwise.InputError, match=message):
        plan_of(model, tmp_path, TYPED)


def test_a_maximum_that_all_groups_but_one_share_is_refused(tmp_path):
    table = pd.DataFrame({"g": np.repeat(np.arange(9), [20] * 8 + [3]), "y": 0.5, "dose": 5})
    table.loc[0, "dose"], table.loc[table.g == 8, "dose"] = 1, 2
    with pytest.raises(shardwise.InputError, match=r"site 'y'.*not the sum"):
        plan_of(lambda dose, y: observe(y, dose / dose.max()), tmp_path, table, group_by="g")


def class_mean(rare, x):
    return (rare * x).sum() / (rare.sum() + 1e-300)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "model",
    [
        lambda k, x, y: observe(y, (k == 1) * class_mean(k == 1, x)),
        lambda k, x, y: observe(y, (k == 1) * class_mean(np.asarray(k) == 1, x)),
        lambda k, x, y: observe(y, np.roll(k == 1, 1)),
    ],
)
def test_a_link_that_only_two_rows_show_is_refused_wherever_they_are(model, seed, tmp_path):
    k = np.random.default_rng(seed).permutation([1, 1, *[0] * 50, *[2] * 51])
    with pytest.raises(shardwise.InputError, match=r"site 'y'.*not the sum"):
        plan_of(model, tmp_path, TABLE.assign(k=k))


def test_a_site_that_is_nan_for_half_the_prior_is_named(tmp_path):
    def model(y):
        factor("root", -((y - jnp.sqrt(sample("b", dist.Normal()))) ** 2))

    [warning] = plan_of(model, tmp_path, TYPED).description.warnings
    assert re.search(r"Site 'root' is NaN at \d\d of 128 draws.*b = -", warning)


def idle(x, y):
    scale, _ = sample("scale", dist.HalfNormal()), sample("spare", dist.Normal())
    sample("spare_child", dist.Normal(sample("spare_parent", dist.Normal())))
    slopes = sample("slopes", dist.Normal(0, scale).expand([2]))  # one is reached through `scale`
    terms = sample("terms", dist.Normal().expand([3]))
    start = sample("start", dist.Normal(1000, 100))
    sample("y", dist.Normal(slopes[0] * x + terms[0] + terms[2] * (x * 900 > start)), obs=y)


def test_parameters_that_no_row_reaches_are_named_and_no_others(tmp_path):
    [note] = plan_of(idle, tmp_path).description.notes
    assert "reaches 'spare', 'spare_parent', 'spare_child', 'terms[1]', directly" in note


def test_check_prints_a_warning(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "model.py").write_text(
        "from numpyro import sample, distributions as dist\n"
        "def model(y):\n"
        "    sample('y', dist.Normal(0, sample('sd', dist.Normal()) ** 0.5), obs=y)\n"
    )
    config = {"output": "out", "model": "model.py:model", "data": "rows.csv"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    status, output = harness.command("check", "config.yaml", cwd=tmp_path)
    assert status == 0
    assert "Warning: Site 'y' is NaN at" in output
