"""The NumPyro models of the accuracy study, written as their users would write them."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints


def four_modes(y, centre=0.0):
    theta = numpyro.sample("theta", dist.Normal(jnp.zeros(2) + centre, 0.25))
    parts = dist.Normal(theta**2 - 0.36, 0.25)
    numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(jnp.full(2, 0.5)), parts), obs=y)


def warped(y):
    theta = numpyro.sample("theta", dist.Normal(jnp.zeros(2), 1))
    numpyro.sample("y", dist.StudentT(5, theta[0] + theta[1] ** 2, 2**0.5), obs=y)


def rare_bernoulli(y):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))), obs=y)


def rare_categorical(y):
    numpyro.sample("y", dist.Categorical(numpyro.sample("p", dist.Dirichlet(jnp.ones(3)))), obs=y)


def logistic(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([X.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def hierarchical(group, x, y, groups=50):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfNormal(2))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    with numpyro.plate("groups", groups):
        effect = numpyro.sample("effect", dist.Normal(mu, tau))
    numpyro.sample("y", dist.Normal(effect[group] + slope * x, sigma), obs=y)


def hierarchical_non_centred(group, x, y, groups=50):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfNormal(2))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([groups]))
    effect = numpyro.deterministic("effect", mu + tau * z)
    numpyro.sample("y", dist.Normal(effect[group] + slope * x, sigma), obs=y)


def one_group(y):
    numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("a", dist.Normal(0, 2))), obs=y)


def population():
    mu = numpyro.sample("mu", dist.Normal(0, 2))
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    numpyro.sample("a", dist.Normal(mu, tau))


def all_groups(group, y):
    mu = numpyro.sample("mu", dist.Normal(0, 2))
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([200]))
    numpyro.sample("y", dist.Bernoulli(logits=(mu + tau * z)[group]), obs=y)


def conjugate(X, y):
    variance = numpyro.sample("variance", dist.InverseGamma(3, 2))
    beta = numpyro.sample("beta", dist.Normal(0, 2 * jnp.sqrt(variance)).expand([X.shape[1]]))
    numpyro.sample("y", dist.Normal(X @ beta, jnp.sqrt(variance)), obs=y)


def diamonds(X, Y, means):
    b = numpyro.sample("b", dist.Normal(0, 1).expand([X.shape[1]]))
    intercept = numpyro.sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = numpyro.sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    numpyro.sample("Y", dist.Normal(intercept + (X - means) @ b, sigma), obs=Y)


def earnings(earn, height, male):
    beta = numpyro.sample("beta", dist.ImproperUniform(constraints.real, (), (4,)))
    sigma = numpyro.sample("sigma", dist.ImproperUniform(constraints.positive, (), ()))
    mean = beta[0] + beta[1] * height + beta[2] * male + beta[3] * height * male
    numpyro.sample("log_earn", dist.Normal(mean, sigma), obs=jnp.log(earn))


def gauss_mix(y):
    mu = numpyro.sample("mu", dist.ImproperUniform(constraints.ordered_vector, (), (2,)))
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2).expand([2]).to_event(1))
    theta = numpyro.sample("theta", dist.Beta(5, 5))
    with numpyro.plate("rows", len(y)):
        which = numpyro.sample("which", dist.Bernoulli(1 - theta), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(mu[which], sigma[which]), obs=y)


def correlated_regression(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10))
    numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)
