"""Ordinary NumPyro models: what is accepted, what is refused, and that shards add up."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, factor, plate, sample
from numpyro.infer.util import log_density, potential_energy
from scipy import stats

import shardwise
from shardwise.io import storage
from shardwise.io.config.loading import IN_MEMORY, parse_config
from shardwise.models.kinds import model_of
from shardwise.models.sites import unpacked
from shardwise.pools.worker import LocalPool, Worker
from shardwise.program.compiled import UNOPTIMISED
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood, write_log_likelihood

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(0.5, 2, 103),
        "y": RNG.normal(size=103),
        "g": np.append(RNG.integers(4, size=102), 4),  # the last level is in one row only
        "town": RNG.choice(["Oslo", "Bern", "Graz"], 103),
    }
)


def plan_of(function, tmp_path, table=TABLE, **settings):
    table.to_csv(tmp_path / "rows.csv", index=False)
    content = {"output": "out", "model": IN_MEMORY, "data": "rows.csv"} | settings
    return make_plan(parse_config(content, tmp_path, "test"), {"model": function})


def supports(x, y):
    scale = sample("scale", dist.HalfNormal())
    inner = sample("inner", dist.Uniform(0, scale))
    share = sample("share", dist.Dirichlet(jnp.ones(3)))
    matrix = sample("matrix", dist.Normal().expand([2, 3]))
    order = dist.TransformedDistribution(
        dist.Normal().expand([2]), dist.transforms.OrderedTransform()
    )
    cuts = sample("cuts", order)
    root = sample("root", dist.LKJCholesky(2))
    corr = sample("corr", dist.LKJ(2))
    mean = deterministic("mean", matrix @ share + cuts)
    deterministic("residual", y - mean[0])
    factor("penalty", -(inner**2))
    sample("pair", dist.MultivariateNormal(mean, scale_tril=root), obs=jnp.stack([x, y], -1))
    sample("x", dist.LogNormal(corr[0, 1], scale), obs=x)
    factor("summed", -jnp.sum(jnp.sqrt(x * scale)))


def concrete(g, x, y):
    effect = sample("effect", dist.Normal().expand([len(np.unique(g))]))
    sample("y", dist.Normal(effect[g] + np.log(x)), obs=y)


def centred_in_groups(g, x, y):
    means = jax.ops.segment_sum(x, g, 5) / jnp.maximum(
        jax.ops.segment_sum(jnp.ones_like(x), g, 5), 1
    )
    sample("y", dist.Normal(sample("b", dist.Normal()) * (x - means[g])), obs=y)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (supports, {}),
        (supports, {"stratify_by": "town"}),
        (concrete, {}),
        (centred_in_groups, {"group_by": "g"}),
    ],
)
def test_shards_add_up_to_numpyros_own_density_and_gradient(model, settings, tmp_path):
    plan = plan_of(model, tmp_path, **settings)
    kind = model_of(plan)
    kind.split()
    with jax.enable_x64(True):
        pool, layout = LocalPool(Worker(kind, plan.shards)), kind.rows.program.layout
        data = {name: TABLE[name].to_numpy() for name in kind.rows.binding.columns}

        def theirs(x):
            return -potential_energy(model, (), data, unpacked(layout.free, x))

        x = np.random.default_rng(1).normal(0, 0.5, layout.dimension)
        ours = pool.evaluate(x[None], gradients=1)
        value, gradient = jax.jit(jax.value_and_grad(theirs), compiler_options=UNOPTIMISED)(x)
    np.testing.assert_allclose(ours.uncut[0], value, rtol=1e-9)
    np.testing.assert_allclose(ours.gradients[0], gradient, rtol=1e-9)
    if model is supports:
        shards = [kind.rows.load(*storage.load(plan.shard_file(k))) for k in range(plan.shards)]
        assert len({str(jax.tree.map(np.shape, shard)) for shard in shards}) == 1
        assert layout.derived == ["mean"]
        assert "residual" in plan.description.notes[0]


def test_enumerated_latents_are_summed_out_and_a_prior_factor_counts_once(tmp_path):
    def model(y):
        mu = sample("mu", dist.Normal())
        factor("penalty", -(mu**2))
        with plate("rows", len(y)):
            sample("y", dist.Normal(mu * sample("on", dist.Bernoulli(0.3))), obs=y)

    plan = plan_of(model, tmp_path)
    found = log_likelihood(plan, {"mu": np.array([0.8])})["log_likelihood"]
    expected = np.log(0.3 * stats.norm.pdf(TABLE.y, 0.8) + 0.7 * stats.norm.pdf(TABLE.y)).sum()
    assert found == pytest.approx(expected)
    assert plan.description.facts["layout"]["prior"] == ["mu", "penalty"]


def test_codes_levels_constants_and_row_counts(tmp_path):
    def model(town, y, towns, n, scales):
        effect = sample("effect", dist.Normal().expand([towns]))
        with plate("rows", n):
            sample("y", dist.Normal(effect[town], jnp.asarray(scales)[town]), obs=y)

    arguments = {
        "towns": {"levels": "town"},
        "n": {"rows": True},
        "scales": {"value": [1, 2, "3e0"]},
    }
    plan = plan_of(model, tmp_path, arguments=arguments, group_by="town", shards=3)
    (tmp_path / "points.csv").write_text("effect[1];effect[2];effect[3];note\n0,5;1;-1;=1+1\n")
    write_log_likelihood(plan, tmp_path / "points.csv", tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv")
    codes = TABLE.town.map({"Bern": 0, "Graz": 1, "Oslo": 2}).to_numpy()
    given = {"town": codes, "y": TABLE.y.to_numpy(), "towns": 3, "n": 103, "scales": [1, 2, 3]}
    effect = jnp.array([0.5, 1, -1])
    joint = log_density(model, (), given, {"effect": effect})[0]
    assert out.log_likelihood[0] == pytest.approx(
        float(joint) - stats.norm.logpdf(np.array(effect)).sum(), rel=1e-5
    )
    assert out.note[0] == "'=1+1"
    assert plan.description.summary["levels"] == {"town": ["Bern", "Graz", "Oslo"]}


def standardises(x, y):
    sample("obs", dist.Normal(sample("b", dist.Normal()) * (x - x.mean()) / x.std()), obs=y)


def standardises_with_numpy(x, y):
    sample("obs", dist.Normal(sample("b", dist.Normal()) * (np.array(x) - np.mean(x))), obs=y)


def latent_per_row(y):
    with plate("rows", len(y)):
        sample("obs", dist.Normal(sample("z", dist.Normal())), obs=y)


def latent_per_row_for_a_column(x, y, w=None):
    sample("w", dist.Normal(sample("b", dist.Normal()) * x), obs=w)
    sample("obs", dist.Normal(x), obs=y)


def autoregressive(y):
    sample("obs", dist.Normal(sample("rho", dist.Normal()) * y[:-1]), obs=y[1:])


def prior_from_data(y):
    sample("obs", dist.Normal(sample("mu", dist.Normal(y.mean()))), obs=y)


def mixed_factor(y):
    mu = sample("mu", dist.Normal())
    factor("both", -(mu**2) - jnp.sum((y - mu) ** 2))


def global_switch(y):
    mu = sample("mu", dist.Normal()) * sample("switch", dist.Bernoulli(0.5))
    with plate("rows", len(y)):
        sample("obs", dist.Normal(mu), obs=y)


def nowhere_finite(y):
    sample("obs", dist.Exponential(sample("rate", dist.HalfNormal())), obs=y)


def too_many(g, y):
    sample("obs", dist.Normal(sample("effect", dist.Normal().expand([200_000]))[g]), obs=y)


def index_past_the_end(g, y):
    sample("obs", dist.Normal(sample("effect", dist.Normal().expand([4]))[g]), obs=y)


def subsamples(y):
    mu = sample("mu", dist.Normal())
    with plate("rows", len(y), subsample_size=3):
        sample("obs", dist.Normal(mu), obs=numpyro.subsample(y, 0))


def raises(y):
    raise RuntimeError("oops")


X, Y = TABLE.x.to_numpy(), TABLE.y.to_numpy()
AS_WRITTEN = stats.norm.logpdf


@pytest.mark.parametrize(
    ("model", "point", "expected", "shards"),
    [
        (standardises, {"b": 2}, AS_WRITTEN(Y, 2 * stats.zscore(X)).sum(), 4),
        (standardises_with_numpy, {"b": 2}, AS_WRITTEN(Y, 2 * (X - X.mean())).sum(), 4),
        (latent_per_row, {"z": X}, AS_WRITTEN(Y, X).sum(), 1),
        (autoregressive, {"rho": 2}, AS_WRITTEN(Y[1:], 2 * Y[:-1]).sum(), 4),
        (prior_from_data, {"mu": 2}, AS_WRITTEN(Y, 2).sum(), 4),
        (mixed_factor, {"mu": 2}, -4 - np.sum((Y - 2) ** 2), 4),
        (
            global_switch,
            {"mu": 0.1},
            np.logaddexp(AS_WRITTEN(Y).sum(), AS_WRITTEN(Y, 0.1).sum()) - np.log(2),
            1,
        ),
    ],
)
def test_models_that_are_no_plain_sum_have_their_own_likelihood(
    model, point, expected, shards, tmp_path
):
    plan = plan_of(model, tmp_path, shards="auto")
    found = log_likelihood(plan, {name: np.array([one], float) for name, one in point.items()})
    assert (found["log_likelihood"], plan.shards) == (pytest.approx(expected), shards)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (global_switch, "site 'switch'.*one value per row.*`shards: auto` or 1"),
        (latent_per_row_for_a_column, "site 'w' has one value per row.*No column fills.* w"),
        (nowhere_finite, "zero or NaN at every point.*site 'obs'"),
        (too_many, "200,000 parameters.*'effect'.*one group alone"),
        (index_past_the_end, "out-of-bounds.*count from 0"),
        (subsamples, "plate 'rows' subsamples"),
        (raises, r"test_models.py, line \d+: RuntimeError: oops"),
    ],
)
def test_models_that_would_give_a_wrong_answer_are_refused(model, message, tmp_path):
    with pytest.raises(shardwise.InputError, match=message):
        plan_of(model, tmp_path, shards=2)


def test_more_shards_than_rows_or_groups(tmp_path):
    with pytest.raises(shardwise.InputError, match="only 103 rows"):
        plan_of(concrete, tmp_path, shards=104)
    with pytest.raises(shardwise.InputError, match="only 3 groups in 'town'"):
        plan_of(concrete, tmp_path, shards=4, group_by="town")


def location(y):
    sample("y", dist.Normal(sample("mu", dist.Normal())), obs=y)


def test_nan_inside_the_posterior_is_reported_with_shard_site_and_values(capfd):
    def model(y):
        mu = sample("mu", dist.Normal())
        factor("fragile", -0.5 * (y - mu) ** 2 + 0 * jnp.sqrt(mu - TABLE.y.mean()))

    result = shardwise.fit(model, TABLE, shards=2)
    assert not result.trusted
    assert "Warning: In round 1 the likelihood was not a number" in capfd.readouterr().err
    assert "in shard 0, site 'fragile' is NaN at mu = " in " ".join(result.reasons)


@pytest.mark.parametrize(
    "settings", [{}, {"shard_prior": "fractionated", "combiner": "semiparametric"}]
)
def test_a_conflicting_shard_is_a_warning_and_the_posterior_is_still_exact(settings):
    group = np.repeat([0, 1, 2], 100)
    y = np.random.default_rng(2).normal(3.0 * (group == 2))
    data = {"y": y, "group": group}
    result = shardwise.fit(location, data, group_by="group", progress=False, **settings)
    assert result.trusted
    assert any("conflict with the rest" in warning for warning in result.summary["warnings"])
    assert result.posterior["mu"].mean() == pytest.approx(y.sum() / 301, abs=0.05 / 301**0.5)
    assert result.posterior["mu"].std() == pytest.approx(301**-0.5, rel=0.04)


@pytest.mark.parametrize("settings", [{}, {"mode": "each", "group_by": "town"}])
def test_a_model_that_needs_concrete_arrays_runs_to_its_closed_form(settings):
    result = shardwise.fit(concrete, TABLE, shards=2, progress=False, **settings)
    assert result.trusted
    rows = TABLE[TABLE.town == "Bern"] if settings else TABLE
    draws = result.posterior["effect"].sel({"dataset": "Bern"} if settings else {})
    precision = 1 + np.bincount(rows.g, minlength=5)
    mean = np.bincount(rows.g, rows.y - np.log(rows.x), 5) / precision
    assert np.all(np.abs(draws.mean(["chain", "draw"]) - mean) < 0.1 / np.sqrt(precision))


def test_each_change_renews_the_stages_that_depend_on_it_and_no_others(tmp_path):
    (tmp_path / "helper_of_model.py").write_text("SCALE = 1.0\n")
    source = (
        "import numpyro, numpyro.distributions as dist\nfrom helper_of_model import SCALE\n"
        "def model(y):\n"
        "    numpyro.sample('y', dist.Normal(numpyro.sample('mu', dist.Normal()), SCALE), obs=y)\n"
    )
    (tmp_path / "model.py").write_text(source)

    def keys(table=TABLE, **settings):
        return plan_of(None, tmp_path, table, **{"model": "model.py:model"} | settings).keys

    def first_changed(new):
        return next((stage for stage in new if new[stage] != old[stage]), None)

    old = keys()
    assert first_changed(keys(cluster={"cores": 3, "partition": "long"})) is None
    assert first_changed(keys(target_ess=5000)) == "results"
    assert first_changed(keys(combiner="gaussian")) == "rounds"
    assert first_changed(keys(sampling={"warmup": 50})) == "samples"
    assert first_changed(keys(seed=2)) == "shards"
    assert first_changed(keys(TABLE.assign(y=TABLE.y + 1e-9))) == "shards"
    (tmp_path / "helper_of_model.py").write_text("SCALE = 2.00\n")
    assert first_changed(keys()) == "samples"
