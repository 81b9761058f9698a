"""The verdict, on proposals and chains whose faults are known."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from jax.scipy.special import gammaln
from numpyro.infer.reparam import CircularReparam, LocScaleReparam
from scipy import stats

import shardwise
from benchmarks import tail_targets
from benchmarks.retries import Fixed, Formula, refined, standard_normal, trusted_share
from shardwise.core.draws import Draws
from shardwise.inference import bounds, merging, verdict
from shardwise.inference.checks import neck, reach
from shardwise.inference.importance.pooling import first_to_count
from shardwise.inference.importance.refiner import Importance
from shardwise.inference.proposal import Proposal
from shardwise.inference.regions import Region
from shardwise.inference.state import Round, counted, log_weights_of
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture

CHAINS = {"refinement": {"method": "flow", "chains": 8, "warmup": 100}, "target_ess": 400}


def normal(scale, centre=0.0):
    return Mixture.of([Gaussian(np.array([centre]), np.array([[scale]]))], 1e7)


def rounds_of(*settings, seed=0):
    """Each is a proposal, a number of draws, and the logarithm of the target's mass."""
    rng, history = np.random.default_rng(seed), []
    for part, size, log_mass in settings:
        query = Proposal({"one": (1.0, part)}).query(rng, size, history)
        query = replace(query, counts_from=first_to_count(history, query, 2000))
        pool = Formula(lambda x, log_mass=log_mass: standard_normal(x) + log_mass)
        history.append(Round(query, pool.evaluate(query.points, query.log_proposal), []))
    return history


def objections(history, target=100):
    return " ".join(verdict.of_weights(history, verdict.Criteria(target, [])).objections)


@pytest.mark.parametrize("family", ["normal", "exponential"])
def test_retrying_does_not_wear_down_the_verdict_on_a_heavy_tail(family):
    assert trusted_share(family, 0.75, range(30), target=300, draws=1500) < 0.1
    assert trusted_share(family, 0.3, range(20), target=300, draws=1500) > 0.9


def test_too_few_draws_are_blamed_on_a_parameter_only_if_it_has_the_fewest():
    """A wide proposal favours the tails, so a mean is more precise than the weights suggest."""
    for scale, named in ((2.0, "the weighted draws"), (0.85, "x[0]")):
        found = verdict.of_weights(rounds_of((normal(scale), 4000, 0)), verdict.Criteria(9000, []))
        assert (found.ess < found.least_ess) == (scale > 1)
        assert f"of {named} is {min(found.ess, found.least_ess):,.0f}," in found.objections[0]


def test_a_heavy_weight_stays_in_the_pool_until_the_proposal_has_changed():
    history, _ = refined(Formula(standard_normal), normal(1), 0, fixed=normal(0.5), draws=2000)
    efficiencies = [one.ess / one.size for one in history]
    assert min(efficiencies) < 0.2 * max(efficiencies)
    assert [one.query.counts_from for one in history] == [0] * 20
    better = rounds_of((normal(0.3), 8000, 0), (normal(1.2), 2000, 0), (normal(1.1), 2000, 0))
    assert [one.query.counts_from for one in better] == [0, 1, 1]


def test_the_target_applies_to_the_noisiest_parameter():
    history = rounds_of((normal(0.87), 1200, 0), (normal(0.87), 1200, 0))
    found = verdict.of_weights(history, verdict.Criteria(2000, []))
    assert found.least_ess < 2000 < found.ess
    assert "size of x[0] is 1," in objections(history, 2000)


def test_pareto_k_is_plain_and_bounded_weights_pass_whatever_it_is():
    rng = np.random.default_rng(0)
    ripples = np.append(rng.uniform(0, 1e-3, 7900), rng.uniform(0, 0.3, 100))
    assert weights.pareto_k(ripples) == pytest.approx(array_stats.psislw(-ripples)[1], abs=0.01)
    assert weights.pareto_k(ripples) > 1
    assert verdict.has_light_tail(ripples)
    assert not verdict.has_light_tail(20 * ripples)


def test_the_evidence_needs_two_sets_of_rounds_that_agree():
    good = normal(1.3), 4000, 0
    assert "No two sets of rounds" in objections(rounds_of(good))
    assert objections(rounds_of(good, good)) == ""
    assert "log-evidence moved by +0.1" in objections(rounds_of(good, (*good[:2], 0.1)))
    # Rounds that agree on less do not make up for one that found more.
    assert "log-evidence moved" in objections(rounds_of((normal(9), 40_000, 0.1), good, good, good))


@pytest.mark.parametrize("size", [300, 1000, 3000])
def test_a_loss_of_half_the_mass_never_passes_however_few_the_effective_draws(size):
    for seed in range(100):
        history = rounds_of((normal(14), size, 0), (normal(1.3), 4000, np.log(0.5)), seed=seed)
        assert "evidence" in objections(history)


def test_chains_that_step_around_a_nan_are_not_trusted():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        centre = jnp.where(jnp.abs(mu - 0.1) < 0.02, jnp.nan, mu)
        numpyro.sample("y", dist.Normal(centre, 1, validate_args=False), obs=y)

    result = shardwise.fit(model, {"y": np.zeros(99)}, shards=1, progress=False, **CHAINS)
    [reason] = result.reasons
    assert "site 'y' is NaN at mu = 0." in reason
    assert result.summary["r_hat"] < 1.05


@pytest.mark.parametrize("method", ["hmc", "flow"])
def test_chains_that_all_start_in_one_of_two_modes_are_not_trusted(method):
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 3)) ** 2), obs=y)

    settings = CHAINS | {"shards": 2, "progress": False}
    settings["refinement"] = CHAINS["refinement"] | {"method": method, "initial_values": {"mu": 3}}
    result = shardwise.fit(model, {"y": np.full(200, 9.0)}, **settings)
    assert (result.posterior["mu"] > 0).all()
    assert result.summary["r_hat"] < 1.05  # which alone would have passed it
    [reason] = result.reasons
    assert reason.startswith(("About 49%", "About 50%", "About 51%"))
    assert "a mode that the shards visited" in reason
    assert "'mu'" in reason


def fit(model, data, **settings):
    return shardwise.fit(model, data, **{"shards": 2, "progress": False, "loo": False} | settings)


def directly(pool):
    return lambda _, points, gradients=0: pool.evaluate(points, None, gradients)


def horn(x):
    """A standard normal along the first axis, which bends and narrows across the second."""
    across = stats.norm.logpdf(x[:, 1], x[:, 0] ** 2 / 2, np.exp(-x[:, 0].clip(-9, 9)))
    return stats.norm.logpdf(np.delete(x, 1, axis=1)).sum(axis=1) + across


def horn_draws(rng, dimension, end=np.inf):
    x = rng.normal(size=(3000, dimension))
    x[:, 1] = x[:, 0] ** 2 / 2 + np.exp(-x[:, 0]) * x[:, 1]
    x = x[(x[:, 0] < end) & (x[:, -1] < 1)]
    return Draws(x, np.zeros(len(x)), horn(x), {}, np.arange(len(x)))


@pytest.mark.parametrize("dimension", [3, 12])
def test_markov_steps_find_a_narrow_end_that_the_draws_lack_and_respect_a_cut(dimension):
    evaluate = directly(Formula(horn, excess=lambda x: x[:, -1] - 1))
    limit = verdict.Criteria(2000, []).most_missed
    for rng in map(np.random.default_rng, range(5)):
        whole = reach.search(rng, horn_draws(rng, dimension), 2000, evaluate)
        assert whole is None or whole.share < limit
        short = reach.search(rng, horn_draws(rng, dimension, stats.norm.isf(0.03)), 2000, evaluate)
        assert (short.axis, short.is_upper) == (0, True)
        assert limit < short.share < 0.035


class WithoutTheEnd:
    """The horn itself, less its last 3%. Every weight is the same."""

    def sample(self, rng, size):
        x = rng.normal(size=(size, 2))
        x[:, 0] = stats.norm.ppf(rng.uniform(0, 0.97, size))
        return np.column_stack([x[:, 0], x[:, 0] ** 2 / 2 + np.exp(-x[:, 0]) * x[:, 1]])

    def log_density(self, x):
        return np.where(x[:, 0] < stats.norm.ppf(0.97), horn(x) - np.log(0.97), -np.inf)


def test_a_run_with_perfect_weights_and_a_missing_end_goes_on_to_find_it(monkeypatch):
    start = Mixture.of([Gaussian(np.zeros(2), np.eye(2))], 5)
    history, found = refined(Formula(horn), start, 0, fixed=WithoutTheEnd(), rounds=2, draws=2000)
    assert found.ess == pytest.approx(4000)
    assert "upper tail of x[0]" in found.objections[0]

    def proposal(self, rng, history, *given):
        return (blind if len(history) < 2 else Importance.proposal)(self, rng, history, *given)

    blind = Fixed.proposal
    monkeypatch.setattr(Fixed, "proposal", proposal)
    history, found = refined(Formula(horn), start, 0, fixed=WithoutTheEnd())
    assert not found.objections
    first = np.concatenate([one.query.points[:, 0] for one in counted(history)])
    tail = weights.normalise(log_weights_of(counted(history))) @ (first > stats.norm.isf(0.05))
    assert tail == pytest.approx(0.05, abs=3 * reach.tail_error(2000))


def test_the_tails_count_in_the_least_effective_size():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(200_000, 1))
    x = x[(x[:, 0] < 0.95) | (rng.random(len(x)) < 0.1)]  # the tail is drawn a tenth as often
    found = weights.least_effective_size(np.log(np.where(x[:, 0] < 0.95, 1, 10)), x)
    assert found == pytest.approx(
        200_000 / (10 * 0.95 + 0.05), rel=0.2
    )  # the quantile is a rough one


def test_the_ridge_of_a_truncated_normal_has_its_tails():
    target = tail_targets.truncated(3)
    result = fit(target.model, target.data)
    assert result.trusted, result.reasons
    for name, quantiles in target.quantiles().items():
        below = [float((result.posterior[name] < one).mean()) for one in quantiles]
        assert below == pytest.approx([0.05, 0.95], abs=3.5 * reach.tail_error(2000))


def test_slices_measure_the_mass_in_a_neck():
    class Funnel(Formula):
        def evaluate(self, x, rank, gradients):
            slopes = np.column_stack([0 * x[:, 0], (x[:, :1] - x[:, 1:]) * np.exp(-2 * x[:, :1])])
            return replace(super().evaluate(x), gradients=slopes)

    def log_density(x):
        own = stats.norm.logpdf(x[:, 1:], x[:, :1], np.exp(x[:, :1]))
        return stats.norm.logpdf(x[:, 0]) + own.sum(axis=1)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 16))
    x[:, 1:] = x[:, :1] + np.exp(x[:, :1]) * x[:, 1:]
    for lost in (0, 0.02):
        seen = x[x[:, 0] > stats.norm.ppf(lost)]
        found = neck.missing_share(rng, seen, 0, -1, directly(Funnel(log_density)))
        assert found == pytest.approx(lost, abs=0.003)


def test_a_neck_that_chains_miss_is_named_and_non_centring_mends_it():
    def model(group, y):
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        effect = numpyro.sample("effect", dist.Normal(0, tau).expand([16]))
        numpyro.sample("y", dist.Normal(effect[group], 1), obs=y)

    means = stats.norm.ppf(np.arange(0.5, 16) / 16) * 0.385
    noise = np.random.default_rng(0).normal(size=(16, 16))
    y = means[:, None] + noise - noise.mean(axis=1, keepdims=True)
    data = {"group": np.arange(16).repeat(16), "y": y.ravel()}
    as_written = {"shards": 1, "effects": {"method": "global"}}
    centred = fit(model, data, refinement={"method": "hmc"}, max_rounds=1, **as_written)
    assert "of the posterior lies beyond where the draws of 'tau' end" in centred.reasons[-1]
    assert "'effect'. Write that site in the non-centred form" in centred.reasons[-1]

    mended = numpyro.handlers.reparam(model, {"effect": LocScaleReparam(0)})
    result = fit(mended, data, target_ess=500, **as_written)
    assert result.trusted, result.reasons
    tau = np.linspace(0, 2, 4000)
    heights = stats.norm.logpdf(means[:, None], 0, np.hypot(tau, 0.25)).sum(axis=0) - tau**2 / 2
    exact = weights.normalise(heights)[tau < 0.08].sum()
    found = float((result.posterior["tau"] < 0.08).mean())
    assert found == pytest.approx(exact, abs=3.5 * np.sqrt(exact / result.summary["least_ess"]))


def test_a_region_whose_tail_reaches_the_mode_is_no_lost_mode(monkeypatch):
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 3))), obs=y)

    def from_shards(*given, real=merging.from_shards, **options):
        """The first is from chains that wandered on a plateau, and climbs no further."""
        shapes = [Gaussian(np.array([at]), np.array([[sd]])) for at, sd in ((4.2, 0.8), (1, 0.3))]
        return replace(real(*given, **options), regions=[Region(one, 4, 1e9) for one in shapes])

    monkeypatch.setattr(merging, "from_shards", from_shards)
    result = fit(model, {"y": np.ones(9)}, refinement={"method": "hmc"}, target_ess=400)
    assert result.trusted, result.reasons


def test_an_angle_is_kept_to_one_period():
    @numpyro.handlers.reparam(config={"angle": CircularReparam()})
    def model(y):
        numpyro.sample("y", dist.VonMises(numpyro.sample("angle", dist.VonMises(0, 1)), 2), obs=y)

    y = np.random.default_rng(0).vonmises(3.1, 2, 12)
    result = fit(model, {"y": y})
    assert result.trusted, result.reasons
    total = 1 + 2 * np.exp(1j * y).sum()  # of the posterior, which is von Mises too
    turned = np.angle(np.exp(1j * result.posterior["angle"].values.ravel()) / total)
    assert stats.kstest(turned, stats.vonmises(abs(total)).cdf).statistic < 0.04


def test_an_improper_posterior_stops_early_and_names_its_site():
    def model(y):
        flat = dist.ImproperUniform(dist.constraints.real, (), ())
        numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("odds", flat)), obs=y)

    chains = {"method": "hmc", "local": "mala"}  # whose steps are short, however flat the density
    result = fit(model, {"y": np.ones(20, int)}, refinement=chains, shards=1)
    assert result.summary["rounds"] <= 3
    assert "'odds'" in result.reasons[1]
    assert "Give it a proper prior" in result.reasons[1]


def test_nan_beyond_where_the_density_has_fallen_to_zero_does_no_harm():
    def model(y):
        shift = numpyro.sample("shift", dist.Normal(0, 2))
        numpyro.factor("y", jnp.log(y - shift) / 2 - (y - shift))  # a gamma of shape 1.5

    y = 1 + np.random.default_rng(0).gamma(1.5, size=30)
    result = fit(model, {"y": y})
    assert result.trusted, result.reasons
    assert any("nothing is lost" in note for note in result.summary["notes"])
    shift = np.linspace(-1, y.min(), 5000, endpoint=False)
    exact = weights.normalise(stats.gamma.logpdf(y[:, None], 1.5, shift).sum(0) - shift**2 / 8)
    assert float(result.posterior["shift"].mean()) == pytest.approx(exact @ shift, abs=0.005)


def test_a_covariate_in_the_billions_needs_no_rescaling():
    def model(x, y):
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample("y", dist.Poisson(jnp.exp(slope * x)), obs=y)

    y = np.random.default_rng(0).poisson(20, 50)
    result = fit(model, {"x": np.full(50, 3e10), "y": y})
    assert result.trusted, result.reasons
    rate = np.exp(3e10 * result.posterior["slope"].values.ravel())
    assert stats.kstest(rate, stats.gamma(y.sum(), scale=1 / 50).cdf).statistic < 0.04


@pytest.mark.parametrize("size", [2, 1e9])
def test_a_peak_made_by_rounding_is_cut_off_and_named_if_the_posterior_reaches_it(size):
    def model(y):
        k = jnp.exp(numpyro.sample("log_size", dist.Normal(0, 15)))
        choices = gammaln(y + k) - gammaln(k) - gammaln(y + 1)
        numpyro.factor("y", choices + k * (jnp.log(k) - jnp.log(k + 5)) + y * jnp.log(5 / (k + 5)))

    y = stats.nbinom.ppf(np.arange(0.5, 100) / 100, size, size / (size + 5))
    result = fit(model, {"y": y})
    assert result.summary["rounds"] <= 5
    if size > 100:
        assert "Rounding error swamps the likelihood beyond log_size" in " ".join(result.reasons)
        return
    assert result.trusted, result.reasons
    k = np.exp(grid := np.linspace(-3, 5, 2000))
    heights = stats.nbinom.logpmf(y[:, None], k, k / (k + 5)).sum(axis=0) - grid**2 / 450
    exact = weights.normalise(heights) @ grid
    assert float(result.posterior["log_size"].mean()) == pytest.approx(exact, abs=0.025)


@pytest.mark.parametrize(
    "function",
    [np.exp, lambda x: 50 * np.sin(7 * x) * (x > 25), lambda x: -1e6 * np.abs(x - 30)],
    ids=["steep", "rough from some place on", "kinked"],
)
def test_real_features_are_not_taken_for_rounding(function):
    evaluate = directly(Formula(lambda x: function(x[:, 0])))
    assert not bounds.Bounds().before_rounding(evaluate, np.array([30.0]), np.zeros(1)).limits
