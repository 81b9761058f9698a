"""The model that is fitted is the one that was written, whatever the order and types of rows."""

import re

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import yaml
from numpyro import factor, handlers, plate, sample
from numpyro.infer.reparam import LocScaleReparam
from scipy import special, stats
from test_models import TABLE, plan_of

import shardwise
from benchmarks import composed, harness
from shardwise.workflow.loglike import log_likelihood

NOISE = np.array([1.0, 0.3, 2.0])
TYPED = TABLE.assign(
    flag=TABLE.y > 0,
    other=TABLE.x > 1,
    batch=TABLE.g.astype(float),
    dose=np.resize(["5 mg", "10 mg", "25 mg"], len(TABLE)),
    day=np.resize(["3/2/2024", "14/2/2024", "1/3/2024"], len(TABLE)),
)
SENSOR = np.repeat([0, 1, 2], 400)
READINGS = pd.DataFrame(
    {
        "sensor": np.array(["north", "roof", "yard"])[SENSOR],
        "y": np.random.default_rng(0).normal(4, NOISE[SENSOR]),
    }
)
SENSORS = """
import pathlib
import jax.numpy as jnp, numpy as np
from numpyro import distributions as dist, sample

NOISE = np.loadtxt(pathlib.Path(__file__).parent / "noise.txt")

def looked_up(sensor, y):
    sample("y", dist.Normal(sample("level", dist.Normal(0, 5)), jnp.array(NOISE)[sensor]), obs=y)

def site_by_site(sensor, y):
    level = sample("level", dist.Normal(0, 5))
    for at in range(3):
        sample(f"y{at}", dist.Normal(level, NOISE[at]).mask(sensor == at), obs=y)
"""


def write_sensors(folder, model, **settings):
    READINGS.to_csv(folder / "rows.csv", index=False)
    np.savetxt(folder / "noise.txt", NOISE)
    (folder / "model.py").write_text(SENSORS)
    config = {"output": "out", "model": f"model.py:{model}", "data": "rows.csv"} | settings
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def assert_exact_level(result, noise):
    y, sd = READINGS.y, noise[SENSOR]
    precision = 1 / 25 + np.sum(sd**-2.0)
    exact = stats.norm(np.sum(y / sd**2) / precision, precision**-0.5)
    assert result.posterior["level"].mean() == pytest.approx(exact.mean(), abs=0.11 * exact.std())
    assert result.posterior["level"].std() == pytest.approx(exact.std(), rel=0.06)
    joint = stats.norm.logpdf(y, 4, sd).sum() + stats.norm.logpdf(4, 0, 5)
    assert result.summary["log_evidence"] == pytest.approx(joint - exact.logpdf(4), abs=0.05)


@pytest.mark.parametrize("seed", range(3000, 3064, 4))
def test_a_composed_model_is_refused_or_matches_numpyro_and_no_sum_is_refused(seed, tmp_path):
    outcome, description = composed.run_case(seed, tmp_path)
    assert outcome not in composed.FAULTS, description


def test_a_sorted_table_keeps_every_site_and_the_run_shows_its_arguments(tmp_path, capfd):
    config, codes = write_sensors(tmp_path, "site_by_site"), "0 = north, 1 = roof, 2 = yard"
    shown = ["1,200 rows", f"sensor: codes of 3 levels, {codes}", "y: float, -"]
    shardwise.check(config)
    checked = capfd.readouterr().out
    status, output = harness.command("run", config, cwd=tmp_path)
    assert status == 0, output
    assert all(line in checked and line in output for line in shown), (checked, output)
    assert codes in (tmp_path / "out/report.html").read_text()
    assert_exact_level(result := shardwise.load(tmp_path / "out"), NOISE)
    assert result.summary["audit"]["against"] == "the whole table"
    assert result.summary["audit"]["largest_difference"] < 1e-8


def test_a_changed_side_file_makes_the_result_stale_even_within_one_process(tmp_path):
    config = write_sensors(tmp_path, "looked_up", shards=2, products=False)
    for noise in (NOISE, NOISE[::-1] * [1, 3, 1]):
        np.savetxt(tmp_path / "noise.txt", noise)
        assert_exact_level(shardwise.run(config, progress=False), noise)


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


def threshold(x, y, ends):
    sample("y", dist.Normal(jnp.tanh(x - sample("edge", dist.Uniform(*ends)))), obs=y)


def test_a_prior_from_data_is_that_of_the_whole_table():
    def model(x, y):
        threshold(x, y, (x.min(), x.max()))

    ends, result = (
        [TABLE.x.min(), TABLE.x.max()],
        shardwise.fit(model, TABLE, shards=2, progress=False),
    )
    grid = np.linspace(*ends, 2001)
    logs = stats.norm.logpdf(TABLE.y, np.tanh(TABLE.x.values - grid[:, None])).sum(axis=1)
    mean = special.softmax(logs) @ grid
    sd = np.sqrt(special.softmax(logs) @ (grid - mean) ** 2)
    assert result.trusted
    assert result.posterior["edge"].mean() == pytest.approx(mean, abs=0.1 * sd)
    evidence = special.logsumexp(logs, b=1 / len(grid))
    assert result.summary["log_evidence"] == pytest.approx(evidence, abs=0.05)


def lifetimes_by_where(x, flag):
    rate = sample("rate", dist.HalfNormal())
    factor("all", jnp.where(~flag, jnp.log(rate), 0) - rate * x)


def lifetimes_by_masks(x, flag):
    rate = sample("rate", dist.HalfNormal())
    with handlers.mask(mask=~flag):
        sample("ended", dist.Exponential(rate), obs=x)
    with handlers.mask(mask=flag):
        factor("running", -rate * x)


@pytest.mark.parametrize("model", [lifetimes_by_where, lifetimes_by_masks])
def test_booleans_are_booleans(model, tmp_path):
    rates = np.array([0.5, 2])
    found = log_likelihood(plan_of(model, tmp_path, TYPED), {"rate": rates})["log_likelihood"]
    np.testing.assert_allclose(found, (~TYPED.flag).sum() * np.log(rates) - rates * TYPED.x.sum())


def test_the_sites_of_a_reparameterised_model_are_those_of_its_handler(tmp_path):
    @handlers.reparam(config={"level": LocScaleReparam(0)})
    def model(y):
        sample("y", dist.Normal(sample("level", dist.Normal(1, 3))), obs=y)

    found = log_likelihood(plan_of(model, tmp_path), {"level_decentered": np.array([0.5])})
    assert found["log_likelihood"] == pytest.approx(stats.norm.logpdf(TABLE.y, 2.5).sum())


def test_an_outcomes_order_is_the_stored_or_the_stated_one_and_names_the_shards(tmp_path):
    def model(x, size):
        cuts = jnp.array([-1.0, 1.0])
        sample("size", dist.OrderedLogistic(sample("b", dist.Normal()) * x, cuts), obs=size)

    order, ranks = ["small", "medium", "large"], TABLE.g.to_numpy() % 3
    table = TABLE.assign(size=pd.Categorical.from_codes(ranks, order, ordered=True))
    table.to_parquet(tmp_path / "rows.parquet")
    below = special.expit(np.array([[-np.inf], [-1], [1], [np.inf]]) - 0.7 * TABLE.x.values)
    expected = np.log(np.diff(below, axis=0)[ranks, np.arange(len(ranks))]).sum()
    keys = set()
    for settings, slope in [
        ({"data": "rows.parquet"}, 0.7),
        ({"arguments": {"size": {"codes": "size", "order": order}}}, 0.7),
        ({"arguments": {"size": {"codes": "size", "order": order[::-1]}}}, -0.7),
    ]:
        plan = plan_of(model, tmp_path, table, **settings)
        found = log_likelihood(plan, {"b": np.array([slope])})["log_likelihood"]
        assert found == pytest.approx(expected)
        keys.add(plan.keys["shards"])
    assert len(keys) == 3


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
        (lambda dose, y: observe(y, dose), "'dose'.*mg.*unit"),
        (lambda day, y: observe(y, day), "'day'.*since"),
        (lambda dose, y: observe(y, np.log(np.asarray(dose) + 1)), "'dose'.*mg"),
        (lambda dose, y: observe(y, NOISE[dose] + jnp.asarray(dose)), "'dose'.*mg"),
        (lambda flag, y: observe(y, jnp.ones(2)[flag] * jnp.where(~flag, 1, 2)), "`flag == 0`"),
        (lambda flag, y: observe(y, np.ones(2)[flag] * np.where(~flag, 1, 2)), "`flag == 0`"),
        (prior_by_class, "site 'mu' depends on a discrete latent"),
    ],
)
def test_refusals(model, message, tmp_path):
    with pytest.raises(shardwise.InputError, match=message):
        plan_of(model, tmp_path, TYPED)


def assert_mean(plan, table, mean, **others):
    """That the shards add up to the likelihood of `observe` on the whole table."""
    found = log_likelihood(plan, {"b": np.array([0.7])} | others)["log_likelihood"]
    assert found == pytest.approx(stats.norm.logpdf(table.y, 0.7 * mean).sum())
    assert plan.shards > 1


def test_a_model_that_differs_on_a_part_of_the_table_runs_on_the_whole(tmp_path):
    by_row = plan_of(lambda y: observe(y, TABLE.x.to_numpy()), tmp_path)
    assert_mean(by_row, TABLE, TABLE.x)
    assert_mean(plan_of(lambda y: observe(y, 3 if len(y) > 100 else 2), tmp_path), TABLE, 3)
    assert_mean(plan_of(sometimes_a_parameter, tmp_path), TABLE, 2, extra=np.array([2.0]))


def test_a_maximum_that_all_groups_but_one_share_is_that_of_the_table(tmp_path):
    table = pd.DataFrame({"g": np.repeat(np.arange(9), [20] * 8 + [3]), "y": 0.5, "dose": 5})
    table.loc[0, "dose"], table.loc[table.g == 8, "dose"] = 1, 2
    plan = plan_of(lambda dose, y: observe(y, dose / dose.max()), tmp_path, table, group_by="g")
    assert_mean(plan, table, table.dose / 5)


def class_mean(rare, x):
    return (rare * x).sum() / (rare.sum() + 1e-300)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "mean",
    [
        lambda k, x: (k == 1) * class_mean(k == 1, x),
        lambda k, x: (k == 1) * class_mean(np.asarray(k) == 1, x),
        lambda k, x: np.roll(k == 1, 1),
    ],
)
def test_a_link_that_only_two_rows_show_is_kept_wherever_they_are(mean, seed, tmp_path):
    k = np.random.default_rng(seed).permutation([1, 1, *[0] * 50, *[2] * 51])
    plan = plan_of(lambda k, x, y: observe(y, mean(k, x)), tmp_path, TABLE.assign(k=k))
    assert_mean(plan, TABLE, mean(k, TABLE.x.to_numpy()))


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
