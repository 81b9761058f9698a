"""A corrected subsample stands for a large table only where its measured error is negligible."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import shardwise
from benchmarks import group_models, group_truths, models, truths
from shardwise.pools.worker import Worker

ROWS = 70_000


def fit(model, data, **settings):
    return shardwise.fit(model, data, progress=False, products=False, loo=False, **settings)


def errors(result, mean, sd):
    found = np.array([[one["mean"], one["sd"]] for one in result.summary["parameters"].values()])
    return np.abs([(found[: len(mean), 0] - mean) / sd, found[: len(mean), 1] / sd - 1]).max()


def rates(flag, y):
    base, effect = sample("base", dist.Normal(0, 3)), sample("effect", dist.Normal(0, 3))
    sample("y", dist.Bernoulli(logits=base + effect * flag), obs=y)


@pytest.mark.parametrize("flagged", [ROWS // 2, 9])
def test_a_covariate_that_nine_rows_have_makes_it_use_all(flagged, monkeypatch):
    flag, asked, evaluate = (np.arange(ROWS) < flagged) * 1.0, [], Worker._evaluate
    y = (np.random.default_rng(0).random(ROWS) < np.where(flag, 0.9, 0.3)) * 1
    monkeypatch.setattr(
        Worker, "_evaluate", lambda *x: asked.append(len(x[1]["points"])) or evaluate(*x)
    )
    result = fit(rates, {"flag": flag, "y": y})
    assert result.trusted, result.reasons

    middle = special.logit(y[flagged:].mean())
    base = middle + np.linspace(-0.07, 0.07, 201)[:, None]
    effect = np.linspace(-3, 18, 20_001)
    height = stats.norm.logpdf(base, 0, 3) + stats.norm.logpdf(effect, 0, 3)
    for logit, own in ((base, y[flagged:]), (base + effect, y[:flagged])):
        height = height + own.sum() * logit - len(own) * np.logaddexp(0, logit)
    weights, points = special.softmax(height).ravel(), np.broadcast_arrays(base, effect)
    mean, square = (np.reshape(points, (2, -1)) ** power @ weights for power in (1, 2))
    assert errors(result, mean, np.sqrt(square - mean**2)) < 0.1
    evidence = special.logsumexp(height) + np.log(0.14 / 200 * 21 / 20_000)
    assert abs(result.summary["log_evidence"] - evidence) < 0.05
    if flagged == 9:
        assert "approximation" not in result.summary
        assert sum(asked) > 2000
    else:
        assert result.summary["approximation"]["share_of_data"] < 1 / 8
        assert sum(asked) < 100


def test_a_few_gross_outliers_end_right():
    data = truths.conjugate_data(np.random.default_rng(1), rows=ROWS)[0]
    data["y"][[5, 40_000, 69_000]] += [3000, -2000, 500]
    result, (marginals, evidence) = fit(models.conjugate, data), truths.conjugate_answer(**data)
    assert result.trusted, result.reasons
    for name, truth in marginals.items():
        found = result.summary["parameters"][name]
        assert abs(found["mean"] - truth.mean()) < 0.1 * truth.std()
        assert abs(found["sd"] / truth.std() - 1) < 0.08
    assert abs(result.summary["log_evidence"] - evidence) < 0.05


def test_a_subsample_of_groups():
    columns, constants = group_models.binary_data(np.random.default_rng(2), 24_000, each=6)
    result = fit(
        group_models.binary, columns | constants, target_ess=500, effects={"max_values": 0}
    )
    assert result.trusted, result.reasons
    assert result.summary["approximation"]["share_of_data"] < 1 / 8
    start = [one["mean"] for one in result.summary["parameters"].values()]
    assert errors(result, *np.transpose(list(group_truths.of_many_groups(columns, start)))) < 0.2
    joint, z = group_truths.log_joint(columns, start[:2], start[2])
    expected = special.softmax(joint, axis=1) @ (start[2] * z)
    assert np.abs(result.draws["effects"].effect_mean - expected).max() < 0.03
