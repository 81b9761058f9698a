"""Priors whose numbers depend on other parameters, against bilby and closed forms."""

import bilby
import jax
import numpy as np
import pytest
from scipy import stats

from shardwise import InputError, runtime
from shardwise.io.config.loading import parse_config
from shardwise.models.gw import components
from shardwise.models.gw.prior import prior_choice
from shardwise.models.gw.prior.priors import Priors

CONDITIONS = '''
import numpy as np

def below_first(reference_params, mlow_1):
    """As in GWTC-4.0."""
    return dict(minimum=reference_params["minimum"], maximum=mlow_1)

def near(reference, alpha_1, mlow_2):
    width = reference["sigma"] * mlow_2
    return {"mu": np.minimum(alpha_1, 6) - 1, "sigma": width / 10}

def sloped(reference, beta):
    return dict(alpha=reference["alpha"] ** 2 - beta)

def branching(reference, mlow_1):
    if mlow_1 > 5:
        return dict(maximum=5)
    return dict(maximum=mlow_1)
'''


def resolved(folder, priors=(), **gw):
    gw = {"simulate": {}, "mass": "broken_power_law_two_peaks", "spin": "none"} | gw
    config = parse_config({"output": "out", "gw": gw, "priors": dict(priors)}, folder, "config")
    return prior_choice.resolve(components.chosen(config.gw), config)


def draw(prior, size=40_000):
    values = prior.from_normal(np.random.default_rng(0).normal(size=(size, len(prior.free))))
    return {name: one[prior.allow(values)] for name, one in values.items()}


def test_a_conditional_range_keeps_its_parent_flat_and_the_default_is_the_triangle(tmp_path):
    prior, notes = resolved(tmp_path, {"mlow_2": {"uniform": [3, "mlow_1"]}})
    assert notes == ["The prior of `mlow_2` is conditional on mlow_1: uniform (3.0, mlow_1)."]
    assert prior.bounds["mlow_2"] == (3, 10)
    values = draw(Priors.from_json(prior.to_json()))
    first, second = ((values[name] - 3) / 7 for name in ("mlow_1", "mlow_2"))
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert stats.kstest(second, lambda x: x - x * np.log(x)).pvalue > 0.001
    triangle = (draw(resolved(tmp_path)[0])["mlow_1"] - 3) / 7
    assert stats.kstest(triangle, lambda x: x**2).pvalue > 0.001


def test_a_file_that_bilby_wrote_maps_quantiles_as_bilby_does(tmp_path, monkeypatch):
    (tmp_path / "my_conditions.py").write_text(CONDITIONS)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        import my_conditions as own
    kinds = bilby.core.prior
    theirs = kinds.ConditionalPriorDict(
        {
            "mlow_1": kinds.Uniform(3, 10),
            "alpha_1": kinds.Uniform(0, 8),
            "beta": kinds.Uniform(0, 4),
            "mlow_2": kinds.ConditionalUniform(own.below_first, minimum=3, maximum=10),
            "alpha_2": kinds.ConditionalTruncatedGaussian(
                own.near, mu=0, sigma=3, minimum=-1, maximum=7
            ),
            "mpp_1": kinds.ConditionalPowerLaw(own.sloped, alpha=-1, minimum=5, maximum=20),
        }
    )
    theirs.to_file(str(tmp_path), "x")
    ours = resolved(tmp_path, prior_file="x.prior")[0]
    points = np.random.default_rng(0).normal(size=(20, len(ours.free)))
    with runtime.double_precision():
        traced = jax.jit(jax.vmap(ours.from_normal))(points)
    for at, point in enumerate(points):
        quantiles = dict(zip(ours.free, stats.norm.cdf(point), strict=True))
        right = theirs.rescale(list(theirs), [quantiles[name] for name in theirs])
        np.testing.assert_allclose([ours.from_normal(point)[name] for name in theirs], right)
        np.testing.assert_allclose([traced[name][at] for name in theirs], right)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"mlow_2": {"uniform": [3, "mlow1"]}}, "no parameter 'mlow1'. Did you mean 'mlow_1'"),
        ({"mlow_2": {"uniform": [4, "mlow_1"]}}, "lower bound must come first.*at mlow_1 = 3"),
        ({"beta": {"normal": [1, "alpha_1 / 20"]}}, "deviation must be positive.*alpha_1 = -"),
        ({"beta": {"uniform": [-1, "alpha_1 ** 0.5"]}}, "must be finite"),
        ({"mlow_2": {"uniform": ["mlow_1 - 3", 10]}}, "keep it between 0.5 and 100"),
        ({"mlow_2": {"uniform": [3, "open('x')"]}}, "neither a number nor an expression"),
        ({"mlow_2": {"uniform": [3, "mlow_1 < 4"]}}, "neither a number nor an expression"),
        ({"mlow_2": {"uniform": [3, float("inf")]}}, "must be a finite number"),
        ({"mlow_2": {"uniform": [3, "mlow_1"]}, "mlow_1": {"uniform": ["mlow_2", 9]}}, "circle"),
    ],
)
def test_a_condition_that_is_no_distribution_is_refused(priors, message, tmp_path):
    with pytest.raises(InputError, match=message):
        resolved(tmp_path, priors)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("rules.branching", "does more than return a dict"),
        ("rules.absent", "defines no function 'absent'"),
        ("nowhere.f", "neither beside the prior file nor installed"),
    ],
)
def test_a_condition_that_cannot_be_read_can_be_given_in_the_config(function, message, tmp_path):
    (tmp_path / "rules.py").write_text(CONDITIONS)
    line = f"mlow_2 = ConditionalUniform(condition_func={function}, minimum=3, maximum=10)"
    (tmp_path / "x.prior").write_text(line)
    with pytest.raises(InputError, match=f"line 1: .*{message}.*under `priors`"):
        resolved(tmp_path, prior_file="x.prior")
    prior = resolved(tmp_path, {"mlow_2": {"uniform": [2, "mlow_1"]}}, prior_file="x.prior")[0]
    assert prior.bounds["mlow_2"] == (2, 10)
