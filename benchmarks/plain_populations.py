"""Populations as a user would write them, with no help from this package."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def uniform(name, low, high):
    return numpyro.sample(name, dist.Uniform(low, high))


def masses(dataset):
    alpha, beta, lam = uniform("alpha", 1.1, 12), uniform("beta", -2, 7), uniform("lam", 0, 1)
    mmin, mmax, delta = uniform("mmin", 2, 10), uniform("mmax", 30, 100), uniform("delta_m", 0, 10)
    peak = dist.Normal(uniform("mpp", 20, 50), uniform("sigpp", 1, 10))
    m, q = dataset["mass_1"], dataset["mass_ratio"]

    def taper(mass):
        x = jnp.clip((mass - mmin) / delta, 1e-3, 1 - 1e-3)
        return jnp.where(mass > mmin, jax.nn.sigmoid(1 / (1 - x) - 1 / x), 0)

    norm = (alpha - 1) / (mmin ** (1 - alpha) - mmax ** (1 - alpha))
    primary = (1 - lam) * jnp.where(m < mmax, norm * m**-alpha, 0) + lam * jnp.exp(peak.log_prob(m))
    return jnp.log(primary * taper(m) * taper(m * q) * q**beta)


def evolution(dataset):
    return uniform("lamb", -10, 10) * jnp.log1p(dataset["redshift"])


def power_law_peak(dataset):
    """The 13 parameters of GWTC-3's default, without its normalisation of the mass ratio."""
    size = dist.Beta(uniform("alpha_chi", 1, 10), uniform("beta_chi", 1, 10))
    aligned, share = (
        dist.TruncatedNormal(1, uniform("sigma_spin", 0.1, 4), low=-1, high=1),
        uniform("xi_spin", 0, 1),
    )
    tilts = jnp.exp(
        aligned.log_prob(dataset["cos_tilt_1"]) + aligned.log_prob(dataset["cos_tilt_2"])
    )
    spins = size.log_prob(dataset["a_1"]) + size.log_prob(dataset["a_2"])
    return masses(dataset) + spins + jnp.log((1 - share) / 4 + share * tilts) + evolution(dataset)


def two_spins(dataset):
    """Above some mass, χ_eff is as wide as that of second-generation mergers."""
    narrow = dist.Normal(
        uniform("mu", -0.3, 0.3), numpyro.sample("sigma", dist.LogUniform(0.03, 1))
    )
    wide = dist.Normal(0, numpyro.sample("wide", dist.Gamma(4, 12)))
    is_light = dataset["mass_1"] < uniform("transition", 20, 80)
    spins = jnp.where(is_light, *(one.log_prob(dataset["chi_eff"]) for one in (narrow, wide)))
    return masses(dataset) + spins + evolution(dataset)


def gaussian_process(dataset):
    """In the heavier mass, with a learned length, and with hard edges that move."""
    nodes = jnp.linspace(jnp.log(3), jnp.log(110), 40)
    height = numpyro.sample("height", dist.HalfNormal(1.5))
    length = numpyro.sample("length", dist.LogNormal(-1.2, 0.4))
    covariance = height**2 * (
        jnp.exp(-((nodes[:, None] - nodes) ** 2) / length**2 / 2) + 1e-4 * jnp.eye(40)
    )
    curve = numpyro.sample("curve", dist.MultivariateNormal(0, covariance))
    m, q = dataset["mass_1"], dataset["mass_ratio"]
    found = jnp.interp(jnp.log(m), nodes, curve) - uniform("alpha", 0, 6) * jnp.log(m)
    found += uniform("beta", -2, 7) * jnp.log(q) + evolution(dataset)
    found += dist.Normal(uniform("mu", -0.3, 0.3), uniform("sigma", 0.03, 0.5)).log_prob(
        dataset["chi_eff"]
    )
    return jnp.where(
        (m * q > uniform("mmin", 3, 7)) & (m < uniform("mmax", 60, 110)), found, -jnp.inf
    )
