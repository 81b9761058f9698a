"""Many parameters and many rows, the choice between refiners, and sabotage of the chains."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import factor, plate, sample
from scipy import stats

import shardwise
from benchmarks import harness, large_models, models, truths
from benchmarks.common import moment_errors
from shardwise.models.outcome import scalar_columns


def fit(model, data, **settings):
    """With every site among the global parameters, as it is written."""
    return shardwise.fit(model, data, progress=False, effects={"method": "global"}, **settings)


def crossed(school, rater, y, schools, raters):
    """Centred school effects about a common mean, and non-centred rater effects."""
    mean = sample("mean", dist.Normal(0, 5))
    with plate("schools", schools):
        level = sample("level", dist.Normal(mean, 0.7))
    bias = 0.5 * sample("z", dist.Normal(0, 1).expand([raters]))
    sample("y", dist.Normal(level[school] + bias[rater], 1), obs=y)


def crossed_case(schools, raters, rows):
    """With the exact mean and sd of each parameter."""
    rng = np.random.default_rng(0)
    school, rater = np.arange(rows) % schools, rng.integers(raters, size=rows)
    y = rng.normal(rng.normal(2, 0.7, schools)[school] + rng.normal(0, 0.5, raters)[rater])
    size = 1 + schools + raters
    design = np.eye(size)[1 + school] + 0.5 * np.eye(size)[1 + schools + rater]
    prior = np.eye(size)
    prior[1 : 1 + schools, 0] = -1
    prior /= np.array([5] + [0.7] * schools + [1] * raters)[:, None]
    covariance = np.linalg.inv(design.T @ design + prior.T @ prior)
    arguments = {"schools": {"value": schools}, "raters": {"value": raters}}
    data = {"school": school, "rater": rater, "y": y}
    return data, arguments, covariance @ design.T @ y, np.sqrt(np.diag(covariance))


def scores(draws, mean, sd):
    columns = np.array(list(scalar_columns(draws).values()))
    return (columns.mean(axis=1) - mean) / sd, columns.std(axis=1) / sd - 1


def test_crossed_effects_past_the_dense_limit_match_the_closed_form(tmp_path):
    data, arguments, mean, sd = crossed_case(600, 20, 3000)
    settings = {"arguments": arguments, "group_by": "school", "target_ess": 1000}
    result = fit(crossed, data, output=tmp_path / "first", **settings)
    again = fit(crossed, data, start_from=tmp_path / "first", seed=2, **settings)
    for one in (result, again):
        assert one.trusted, one.reasons
        assert one.summary["method"] == "hmc"
        assert one.summary["least_ess"] >= 1000
        assert np.abs(scores(one.posterior, mean, sd)).max() < 4.5 / 1000**0.5
    assert result.summary["log_evidence"] is None
    assert any("no evidence" in note for note in result.summary["notes"])
    assert len(result.summary["parameters"]) == 621
    assert (tmp_path / "first/report.html").read_text().count("<td>level[") == 10


def test_the_merge_takes_a_groups_parameters_from_its_own_shard():
    def model(group, y):
        effect = sample("effect", dist.Normal(sample("mean", dist.Normal(0, 5)), 1).expand([24]))
        sample("y", dist.Normal(effect[group], 1), obs=y)

    group = np.arange(48) % 24
    y = np.random.default_rng(0).normal(np.linspace(-3, 3, 24)[group])
    result = fit(model, {"group": group, "y": y}, group_by="group", shards=4)
    merged, final = (result.draws[one]["effect"][0] for one in ("consensus", "posterior"))
    assert result.trusted, result.reasons
    # Counting the other shards' draws, which follow the prior, would halve the means.
    assert np.polyfit(final.mean("draw"), merged.mean("draw"), 1)[0] == pytest.approx(1, abs=0.12)
    assert not any("conflict" in warning for warning in result.summary["warnings"])


def test_without_the_correction_a_large_table_is_explored_on_a_part_and_refined_in_tiles():
    data, *_ = truths.conjugate_data(np.random.default_rng(0), rows=100_003)
    order = np.argsort(data["y"])
    result = fit(
        models.conjugate, {name: one[order] for name, one in data.items()}, subsample=False
    )
    marginals, log_evidence = truths.conjugate_answer(**data)
    summary = result.summary
    assert result.trusted, result.reasons
    assert result.draws["consensus"].sizes["draw"] == 16 * 10
    assert max(moment_errors(scalar_columns(result.posterior), marginals)) < 4 / 1000**0.5
    assert abs(summary["log_evidence"] - log_evidence) < 4 * summary["log_evidence_error"]


def test_chains_take_over_where_importance_sampling_stalls_and_an_explicit_method_is_obeyed():
    data, _ = large_models.horseshoe_data(np.random.default_rng(1), rows=200)
    # At the default acceptance about 1% of a horseshoe's steps diverge, which is the limit.
    settings = {"shards": 2, "target_ess": 1000, "refinement": {"target_acceptance": 0.95}}
    result = fit(large_models.horseshoe, data, **settings)
    assert result.trusted, result.reasons
    assert result.summary["method"] == "hmc"
    assert any(note.startswith("Chains took over") for note in result.summary["notes"])
    reference = truths.full_data_nuts(large_models.horseshoe, data, 8000, sites=["beta", "noise"])
    assert moment_errors(scalar_columns(result.posterior), reference)[0] < 4.5 / 1000**0.5

    settings |= {"refinement": {"method": "importance"}, "max_rounds": 3, "draws_per_round": 2000}
    obeyed = fit(large_models.horseshoe, data, **settings)
    assert (obeyed.summary["method"], obeyed.trusted) == ("importance", False)


@pytest.mark.parametrize("groups", [8, 400])
def test_a_centred_funnel_names_the_site_to_rewrite(groups):
    def model(group, y):
        tau = sample("tau", dist.HalfNormal(1))
        effect = sample("effect", dist.Normal(0, tau).expand([groups]))
        sample("y", dist.Normal(effect[group], 3), obs=y)

    data = {"group": np.arange(groups), "y": np.random.default_rng(0).normal(0, 3, groups)}
    settings = {"max_rounds": 2, "draws_per_round": 8000, "loo": False}
    result = fit(model, data, shards=1, refinement={"method": "hmc", "chains": 16}, **settings)
    assert not result.trusted
    assert any("'tau'" in one and "spread of 'effect'" in one for one in result.reasons)


def test_chains_cut_short_are_not_trusted():
    data, arguments, *_ = crossed_case(400, 5, 800)
    result = fit(crossed, data, arguments=arguments, shards=1, max_rounds=1, draws_per_round=640)
    assert not result.trusted
    assert "`max_rounds: 1`" in result.reasons[0]


@pytest.mark.parametrize(("method", "rounds"), [("auto", 20), ("flow", 20), ("hmc", 2)])
def test_a_narrow_distant_mode_that_a_shards_chain_saw_is_kept_or_reported(method, rounds):
    def model(y):
        x = sample("x", dist.Normal(0, 10).expand([4]))
        narrow = dist.Normal(9, 0.05).log_prob(x).sum() + 1.6  # which makes up for the prior
        factor("modes", jnp.logaddexp(dist.Normal(0, 1).log_prob(x).sum(), narrow))
        sample("y", dist.Normal(sample("mu", dist.Normal()), 1), obs=y)

    # One start in the narrow mode's basin would be luck, so the shards' chains are led there.
    def starts(rng, log_density, space, chains, *_):
        points = rng.normal(size=(chains, 5))
        points[:2, :4] = 9 + points[:2, :4] / 20
        return points, log_density(points)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardwise.workflow.stages.sample.find_starts", starts)
        settings = {"shards": 2, "refinement": {"method": method}}
        result = fit(model, {"y": np.zeros(20)}, max_rounds=rounds, **settings)
    masses = stats.norm.pdf([0, 9], 0, np.hypot(10, [1, 0.05])) ** 4 * [1, np.exp(1.6)]
    share = float((result.posterior["x"][..., 0] > 6).mean())
    if method == "hmc":  # whose chains cannot cross
        assert any("R-hat" in reason for reason in result.reasons)
    else:
        assert result.trusted, result.reasons
        assert share == pytest.approx(masses[1] / masses.sum(), abs=0.04)


def test_initial_values_choose_the_mode_that_the_shards_chains_start_in():
    def model(y):
        sample("y", dist.Normal(sample("mu", dist.Uniform(-5, 5)) ** 2, 1), obs=y)

    sampling = {"initial_values": {"mu": -3}, "target_acceptance": 0.9}
    for sampler in ("hmc", "nuts"):
        settings = {"sampler": sampler, "sampling": sampling, "shards": 1, "max_rounds": 1}
        consensus = fit(model, {"y": np.full(200, 9.0)}, **settings).draws["consensus"]
        assert np.abs(consensus["mu"] + 3).max() < 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampling": {"initial_values": {"maen": 1}}}, "Did you mean 'mean'"),
        ({"refinement": {"initial_values": {"z": [1, 2]}}}, r"'z' a number, or .* shape \(5,\)"),
        ({"refinement": {"initial_values": {"mean": float("inf")}}}, "inside its support"),
        ({"refinement": {"method": "importance"}}, "406 parameters.*at most 300"),
        ({"cluster": {"rounds": "queued"}}, "`cluster.rounds: queued` takes at most 300"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    data, arguments, *_ = crossed_case(400, 5, 800)
    with pytest.raises(shardwise.InputError, match=message):
        fit(crossed, data, arguments=arguments, **settings)


def test_chains_give_the_same_draws_in_one_process_and_in_two(tmp_path):
    refinement = {"method": "hmc", "warmup": 100}
    settings = {"refinement": refinement, "products": False}
    shardwise.run(harness.write_regression(tmp_path / "one", **settings), progress=False)
    config = harness.write_regression(tmp_path / "two", cluster={"tasks": 2}, **settings)
    status, output = harness.command("run", config, cwd=tmp_path)
    assert status == 0, output
    assert harness.same_result(tmp_path / "one/out", tmp_path / "two/out")
    marginals, log_evidence = truths.conjugate_answer(**harness.regression_data())
    result = shardwise.load(tmp_path / "two/out")
    summary = result.summary
    assert max(moment_errors(scalar_columns(result.posterior), marginals)) < 4 / 2000**0.5
    assert abs(summary["log_evidence"] - log_evidence) < 4 * summary["log_evidence_error"] < 0.1
