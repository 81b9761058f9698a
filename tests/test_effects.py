"""Group effects on their shards: integrated out or sampled, against answers by NumPy and SciPy."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import deterministic, plate, sample
from scipy import integrate, special, stats

import shardwise
from benchmarks import group_models, group_truths
from shardwise.errors import InputError
from shardwise.models.table.effects.residents import Residents
from shardwise.numerics import quadrature
from shardwise.pools.worker import Worker

GROUPS = 24
ARGUMENTS = {"group": {"codes": "group"}, "groups": {"levels": "group"}}


def fit(model, data, **settings):
    defaults = {"arguments": ARGUMENTS, "shards": 2, "progress": False, "products": False}
    return shardwise.fit(model, data, **defaults | settings)


def assert_moments(found, mean, sd, ess=2000):
    assert np.abs((found[0] - mean) / sd).max() < 4.5 / ess**0.5
    assert np.abs(found[1] / sd - 1).max() < 5.5 / ess**0.5


def moments(result, *names):
    samples = result.get_samples()
    draws = np.hstack([samples[name].reshape(len(samples[name]), -1) for name in names])
    return draws.mean(axis=0), draws.std(axis=0)


@cache
def binary_case():
    """Groups of 1 to 12 rows, with labels."""
    rng = np.random.default_rng(1)
    group = rng.permutation(np.repeat(np.arange(GROUPS), np.arange(GROUPS) // 2 + 1))
    x = rng.normal(size=len(group))
    y = rng.binomial(1, special.expit(0.8 * x + rng.normal(0, 1.5, GROUPS)[group]))
    columns = {"group": group, "x": x, "y": y}
    return columns | {"group": [f"g{at:02}" for at in group]}, group_truths.of_few_groups(columns)


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    output = tmp_path_factory.mktemp("binary")
    return fit(group_models.binary, binary_case()[0], output=output, products=True)


def test_integrated_effects_have_the_posterior_and_evidence_of_the_model_as_written(binary):
    evidence, mean, sd = binary_case()[1]
    summary, effects = binary.summary, binary.draws["effects"]
    assert binary.trusted, binary.reasons
    assert list(binary.posterior) == ["beta", "tau", "effect"]
    assert list(binary.draws["consensus"]) == ["beta", "tau"]
    assert_moments(moments(binary, "beta", "tau", "effect"), mean, sd)
    assert_moments((effects.effect_mean.values, effects.effect_sd.values), mean[3:], sd[3:])
    assert effects.effect_mean.groups[3] == "g03"
    assert abs(summary["log_evidence"] - evidence) < 4 * summary["log_evidence_error"] + 0.01
    assert 0 < summary["approximation"]["error"] < summary["approximation"]["limit"]
    assert summary["audit"]["largest_difference"] < 1e-9
    assert "effect[g03]" in (binary.folder / "report.html").read_text()


def test_the_effects_are_drawn_jointly_with_the_rest(binary):
    """Each row's stored likelihood is that of the stored draw."""
    data, draws = binary_case()[0], binary.get_samples()
    group = [int(label[1:]) for label in data["group"]]
    logits = draws["beta"][:, :1] + draws["beta"][:, 1:] * data["x"] + draws["effect"][:, group]
    expected = stats.bernoulli.logpmf(data["y"], special.expit(logits))
    np.testing.assert_allclose(binary.draws["log_likelihood"]["y"][0], expected, atol=1e-5)
    assert np.corrcoef(draws["tau"], draws["effect"].std(axis=1))[0, 1] > 0.7
    assert set(binary.draws["log_prior"]) == {"beta", "tau", "effect"}
    assert binary.draws["posterior_predictive"]["y"].shape[-1] == len(group)


def test_a_new_group_gets_one_effect_from_the_distribution_of_all(binary):
    rows = {"group": ["g23", "new", "new", "other"], "x": np.zeros(4)}
    with pytest.warns(UserWarning, match="groups that the fit did not"):
        y = binary.predict(rows)["y"].values
    draws, z = binary.get_samples(), np.random.default_rng(0).normal(size=(200, 1))
    chances = special.expit(draws["beta"][:, 0] + draws["tau"] * z)
    known = special.expit(draws["beta"][:, 0] + draws["effect"][:, 23]).mean()
    found = [y[:, 0].mean(), y[:, 1].mean(), np.mean(y[:, 1] * y[:, 2]), np.mean(y[:, 1] * y[:, 3])]
    expected = [known, chances.mean(), np.mean(chances**2), np.mean(chances.mean(axis=0) ** 2)]
    assert expected[2] - expected[3] > 0.05
    np.testing.assert_allclose(found, expected, atol=0.04)
    with pytest.raises(InputError, match="no level 'G23'"):
        binary.predict({"group": ["G23"], "x": [0.0]})


def test_too_many_effects_leave_their_moments_and_too_coarse_a_rule_is_raised(monkeypatch):
    monkeypatch.setattr("shardwise.workflow.stages.attempts.Attempts._first_level", lambda *_: 0)
    data, (_, mean, sd) = binary_case()
    result = fit(group_models.binary, data, effects={"max_values": 1000})
    assert result.trusted, result.reasons
    assert result.summary["approximation"]["nodes"] > 7
    assert list(result.posterior) == ["beta", "tau"]
    assert_moments(moments(result, "beta", "tau"), mean[:3], sd[:3])
    effects = result.draws["effects"]
    assert_moments((effects.effect_mean.values, effects.effect_sd.values), mean[3:], sd[3:])
    with pytest.raises(InputError, match=r"effects\.max_values"):
        result.predict({"group": ["g01"], "x": [0.0]})


def test_where_no_rule_is_fine_enough_the_result_is_untrusted(monkeypatch):
    rules = quadrature.ladder(1)
    monkeypatch.setattr(quadrature, "ladder", lambda _: [rules[0], rules[0], rules[1]])
    result = fit(group_models.binary, binary_case()[0], loo=False)
    assert "No rule of up to 7 nodes" in " ".join(result.reasons)


def centred(group, y, groups):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))
    with plate("schools", groups):
        level = sample("level", dist.Normal(mu, tau))
        deterministic("gap", level - mu)
    sample("y", dist.Normal(level[group], 1), obs=y)


@cache
def neck_case(sizes):
    """Groups that hardly differ. Given the scale all is normal, so that alone is on a grid."""
    rng, sizes = np.random.default_rng(2), np.array(sizes)
    group = np.repeat(np.arange(len(sizes)), sizes)
    y = rng.normal(1 + rng.normal(0, 0.15, len(sizes))[group])
    means, taus = np.bincount(group, y) / sizes, (np.arange(3000) + 0.5) / 1000
    variance = taus[:, None] ** 2 + 1 / sizes
    precision = 1 / 25 + np.sum(1 / variance, axis=1)
    mu = np.sum(means / variance, axis=1) / precision
    height = stats.halfnorm.logpdf(taus) + stats.norm.logpdf(mu, 0, 5) - np.log(precision) / 2
    weights = special.softmax(height + stats.norm.logpdf(means, mu[:, None], variance**0.5).sum(1))
    pull = 1 / sizes / variance
    first = np.column_stack([mu, taus, means + pull * (mu[:, None] - means)])
    spread = pull * taus[:, None] ** 2 + pull**2 / precision[:, None]
    second = first**2 + np.column_stack([1 / precision, 0 * taus, spread])
    mean, neck = weights @ first, np.interp(0.05, np.cumsum(weights), taus)
    return {"group": group, "y": y}, mean, np.sqrt(weights @ second - mean**2), neck


@pytest.mark.parametrize(
    ("sizes", "method", "said"),
    [
        ((6,) * 20, "auto", "integrated out"),
        ((6,) * 20, "sample", "sampled"),
        ((2, 3, 5, 40, 300, 900), "auto", ""),
    ],
)
def test_a_centred_hierarchy_has_its_neck(sizes, method, said):
    data, mean, sd, neck = neck_case(sizes)
    result = fit(centred, data, effects={"method": method}, loo=False)
    assert result.trusted, result.reasons
    assert any(f"are {said} on the shards" in one for one in result.summary["notes"]) == bool(said)
    assert_moments(moments(result, "mu", "tau", "level"), mean, sd, ess=1500)
    draws = result.get_samples()
    assert abs(np.mean(draws["tau"] < neck) - 0.05) < 0.02
    np.testing.assert_allclose(draws["gap"], draws["level"] - draws["mu"][:, None], atol=1e-12)
    np.testing.assert_allclose(result.draws["effects"].level_mean, draws["level"].mean(axis=0))


def test_leaving_a_group_out_gives_its_density_under_the_others():
    data = neck_case((6,) * 20)[0]
    result = fit(centred, data, loo="groups")

    def evidence(rows):
        same = np.equal.outer(data["group"][rows], data["group"][rows])

        def at(tau):
            covariance = 25 + tau**2 * same + np.eye(len(same))
            found = stats.multivariate_normal.logpdf(data["y"][rows], cov=covariance)
            return np.exp(found + 1.4 * len(same)) * stats.halfnorm.pdf(tau)

        return np.log(integrate.quad(at, 0, 3)[0]) - 1.4 * len(same)

    whole = evidence(data["group"] >= 0)
    assert abs(result.summary["log_evidence"] - whole) < 0.04
    assert (result.summary["loo"]["unit"], result.summary["loo"]["observations"]) == ("group", 20)
    expected = [whole - evidence(data["group"] != one) for one in (0, 7, 19)]
    np.testing.assert_allclose(
        result.draws["loo"].elpd.sel(group=["0", "7", "19"]), expected, atol=0.05
    )


def test_sampled_effects_never_travel_and_resume_to_the_same_draws(tmp_path, monkeypatch):
    data, sizes, answer, refresh = neck_case((6,) * 20)[0], set(), Worker.answer, Residents._refresh
    settings = {"effects": {"method": "sample"}, "loo": False, "target_ess": 200}

    def watched(self, request, shards):
        for arrays, meta in answer(self, request, shards):
            if request.arrays.get("action") in (None, "refresh"):
                sizes.update(one.shape[1:] for one in [*request.arrays.values(), *arrays.values()])
            yield arrays, meta

    def interrupted(self, index, shard, asked):
        if asked["step"] == 235:
            raise KeyboardInterrupt
        return refresh(self, index, shard, asked)

    monkeypatch.setenv("SHARDWISE_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Residents, "_refresh", interrupted)
        fit(centred, data, output=tmp_path, **settings)
    steps = []
    with monkeypatch.context() as patch:
        patch.setattr(Residents, "_refresh", lambda *x: steps.append(x[3]["step"]) or refresh(*x))
        resumed = fit(centred, data, output=tmp_path, **settings)
    assert min(steps) == 230
    monkeypatch.setattr(Worker, "answer", watched)
    assert fit(centred, data, **settings).posterior.equals(resumed.posterior)
    assert sizes == {(), (2,)}  # for each chain a number, or one for each global parameter


def squared(group, y, groups):
    """The data give the size of each effect, and only its prior the sign."""
    noise = sample("noise", dist.HalfNormal(1))
    effect = sample("effect", dist.Normal(0.3, 1).expand([groups]))
    sample("y", dist.Normal(effect[group] ** 2, noise), obs=y)


@pytest.mark.parametrize(
    ("noise", "method", "is_trusted"),
    [(0.7, "quadrature", True), (0.01, "quadrature", False), (0.01, "sample", True)],
)
def test_groups_with_two_modes_end_right_or_untrusted(noise, method, is_trusted):
    rng, group = np.random.default_rng(3), np.arange(80) % 10
    y = rng.normal(np.linspace(0.8, 1.8, 10)[group] ** 2, noise)
    settings = {"effects": {"method": method}, "loo": False, "target_ess": 500}
    result = fit(squared, {"group": group, "y": y}, **settings)
    assert result.trusted == is_trusted, result.reasons
    if not is_trusted:
        assert "separate modes in 10 group(s)" in " ".join(result.reasons)
        return
    grid, noises = np.linspace(-3, 3, 12_001), noise * np.linspace(0.6, 1.6, 60)
    squares = np.array([np.sum((y[group == one, None] - grid**2) ** 2, 0) for one in range(10)])
    joint = (
        np.array([-squares / (2 * s**2) - 8 * np.log(s) for s in noises]) - (grid - 0.3) ** 2 / 2
    )
    weights = special.softmax(special.logsumexp(joint, axis=2).sum(axis=1) - noises**2 / 2)
    negative = weights @ special.softmax(joint, axis=2)[..., grid < 0].sum(axis=2)
    found = np.mean(result.get_samples()["effect"] < 0, axis=0)
    assert np.abs(found - negative).max() < 4.5 * (0.25 / 500) ** 0.5


def test_a_latent_for_each_row():
    columns = group_models.counts_data(np.random.default_rng(4), 120)[0]
    evidence, mean, sd = group_truths.of_few_groups(columns)
    result = fit(group_models.counts, columns, arguments={})
    assert result.trusted, result.reasons
    assert_moments(moments(result, "beta", "tau", "effect"), mean, sd, ess=1500)
    assert abs(result.summary["log_evidence"] - evidence) < 0.05
    assert result.summary["loo"]["unreliable"] == 0  # the row's own latent is integrated out
    draws, y = result.get_samples(), result.predict({"x": np.zeros(50)})["y"].values
    assert abs(y.mean() / np.exp(draws["beta"][:, 0] + draws["tau"] ** 2 / 2).mean() - 1) < 0.02


def nested(pupil, room, t, y):
    """Each pupil has an intercept and a slope with a covariance, and each room a level."""
    mean = sample("mean", dist.Normal(0, 3))
    level = sample("level", dist.Normal(mean, 0.7).expand([310]))
    covariance = jnp.array([[0.5, 0.2], [0.2, 0.3]])
    own = sample("own", dist.MultivariateNormal(jnp.zeros(2), covariance).expand([465]))
    sample("y", dist.Normal(level[room] + own[pupil, 0] + own[pupil, 1] * t, 1), obs=y)


def test_nested_vector_effects_match_the_closed_form():
    rng, pupil = np.random.default_rng(5), np.arange(1395) % 465
    room, t, y = pupil % 310, rng.normal(size=1395), rng.normal(1, 1.5, 1395)
    of_pupil = np.eye(465)[pupil][..., None] * np.column_stack([0 * t + 1, t])[:, None]
    design = np.hstack([np.zeros((1395, 1)), np.eye(310)[room], of_pupil.reshape(1395, -1)])
    prior = np.zeros((1241, 1241))
    prior[:311, :311] = 9 + np.diag([0] + [0.49] * 310)
    prior[311:, 311:] = np.kron(np.eye(465), [[0.5, 0.2], [0.2, 0.3]])
    covariance = np.linalg.inv(design.T @ design + np.linalg.inv(prior))
    data = {"pupil": pupil, "room": room, "t": t, "y": y}
    result = fit(nested, data, arguments={}, loo=False, target_ess=500)
    assert result.trusted, result.reasons
    assert list(result.draws["consensus"]) == ["mean"]
    truth = covariance @ design.T @ y, np.sqrt(np.diag(covariance))
    assert_moments(moments(result, "mean", "level", "own"), *truth, ess=500)


def test_settings_that_the_effects_rule_out_are_refused():
    data = neck_case((6,) * 20)[0]
    sampled = {"effects": {"method": "sample"}}
    for settings, message in [
        (sampled | {"refinement": {"method": "importance"}}, "does not allow"),
        (sampled | {"loo": "groups"}, "these are sampled"),
        ({"effects": {"method": "global"}, "loo": "groups"}, "needs a site whose elements"),
    ]:
        with pytest.raises(InputError, match=message):
            shardwise.check(centred, data, arguments=ARGUMENTS, **settings)


@given(st.floats(-0.5, 0.5), st.floats(0.7, 1.4), st.integers(1, 2))
def test_each_finer_rule_integrates_a_misplaced_normal_density(shift, scale, dimension):
    for rule, most in zip(quadrature.ladder(dimension)[2:5], (1e-3, 1e-4, 1e-6), strict=True):
        nodes, stretch = quadrature.bent(rule.steps, rule.bend)
        found = np.exp(np.sum(stats.norm.logpdf(nodes, shift, scale) + stretch, 1) + rule.log_cell)
        assert abs(found.sum() - 1) < most
