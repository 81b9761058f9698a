"""The correction of the events' logarithms, against a closed form."""

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import special, stats

import shardwise
from benchmarks import gw_bias
from shardwise import cli
from shardwise.io import storage
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.likelihood import bias


def test_a_fit_is_corrected_and_counts_what_its_halves_show_to_be_left(tmp_path):
    rng, widths = np.random.default_rng(0), np.linspace(0.1, 0.3, 41)
    config, seen, logs = gw_bias.write(tmp_path, rng, 400, 32)
    exact = stats.norm.logpdf(seen[:, None], 3, np.hypot(widths, 0.2)).sum(axis=0)
    mean, sd = gw_bias.moments(widths, exact)

    def estimates(logs):
        weights = np.exp(-(((logs[..., None] - 3) / widths) ** 2) / 2) / widths
        variance = weights.var(axis=1, ddof=1) / logs.shape[1] / weights.mean(axis=1) ** 2
        plain = np.log(weights.mean(axis=1)).sum(axis=0)
        return plain, plain + np.sum(variance / 2 + variance**2 / 4, axis=0)

    def offsets(logs):
        return [(gw_bias.moments(widths, one)[0] - mean) / sd for one in estimates(logs)]

    again = [offsets(rng.normal(seen[:, None], 0.2, logs.shape)) for _ in range(60)]
    plain, corrected = np.mean(again, axis=0)
    assert abs(corrected) < plain / 2

    result = shardwise.run(config | {"shards": 1}, progress=False)
    errors, (plain, corrected) = result.summary["monte_carlo"], offsets(logs)
    draws = result.posterior["width"].values.ravel()
    assert (draws.mean() - mean) / sd == pytest.approx(corrected, abs=0.1)
    moved = errors["correction"]["width"] * draws.std() / sd
    assert moved == pytest.approx(corrected - plain, rel=0.3)
    masses = storage.load(next(tmp_path.glob("out/work/shards-*/shard-0.npz")))[0]["mass_1"]
    dealt = np.log(masses[: logs.size]).reshape(logs.shape)
    left = np.mean([estimates(dealt[:, at::2])[1] for at in (0, 1)], axis=0) - estimates(dealt)[1]
    shift = np.cov(np.interp(draws, widths, left), draws)[0, 1] / draws.std()
    assert errors["bias"]["width"] == pytest.approx(shift, abs=0.1)
    assert 0.2 < abs(shift) < errors["error"]["width"]
    assert any("corrected for the bias" in note for note in result.summary["notes"])

    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(result.summary["config"]))
    (tmp_path / "points.csv").write_text("width\n0.18\n0.22\n")
    assert (
        cli.main(["loglike", *map(str, [file, tmp_path / "points.csv", tmp_path / "l.csv"])]) == 0
    )
    each = [np.log(stats.norm.pdf(logs, 3, width).mean(axis=1)).sum() for width in (0.18, 0.22)]
    found = pd.read_csv(tmp_path / "l.csv").log_likelihood
    np.testing.assert_allclose(np.diff(found), np.diff(each), atol=0.2)


@pytest.mark.parametrize("width", [1.0, 0.5])
def test_the_remainder_is_about_the_bias_that_is_left_among_100000_objects(width):
    rng = np.random.default_rng(0)
    seen = rng.normal(0, np.hypot(1, width), 100_000)
    weights = np.exp(-((rng.normal(seen[:, None], 1, (2, len(seen), 16)) / width) ** 2) / 2)
    exact = stats.norm.logpdf(seen, 0, np.hypot(1, width)) + np.log(width * np.sqrt(2 * np.pi))
    first, second = weights.sum(axis=2), (weights**2).sum(axis=2)
    ratios = first.sum(axis=0) / 32 / np.exp(exact)
    plain = np.sum(np.log(ratios) - (ratios - 1))  # the second has no bias, and most of the noise
    left = plain + bias.correction(first.sum(axis=0), second.sum(axis=0), np.array(32)).sum()
    halves = np.log(first), first**2 / second, np.full((2, len(seen)), 16)
    assert abs(left) < abs(plain) / 2
    assert 0.8 < bias.remainder(*halves) / left < 3


def test_at_a_hard_edge_it_is_close_to_the_unbiased_logarithm_of_a_count():
    inside = np.arange(2.0, 50)
    found = np.log(inside) + bias.correction(inside, inside, np.array(10_000))
    assert np.all(np.abs(found - special.digamma(inside + 1)) < 0.34 / inside**2 + 1e-4)


def test_auto_corrects_a_large_or_thinned_catalogue_only():
    def is_corrected(events, samples, **given):
        return bias.is_corrected(GravitationalWaves(simulate={}, **given), [samples] * events)

    assert not any(is_corrected(*one) for one in ((69, 1000), (20, 100), (5000, 5000)))
    assert all(is_corrected(*one) for one in ((69, 100), (1000, 1000), (10_000, 1000)))
    assert is_corrected(69, 1000, correct_bias=True)
    assert not is_corrected(10_000, 1000, correct_bias=False)
