"""Answers that owe nothing to shardwise: closed forms, quadrature and NumPyro's own NUTS."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats


def conjugate_data(rng, rows=300, width=2):
    """A dataset and its parameters, drawn from `models.conjugate`."""
    variance = stats.invgamma(3, scale=2).rvs(random_state=rng)
    beta = rng.normal(0, 2 * np.sqrt(variance), width)
    X = rng.normal(size=(rows, width)) + 0.5
    return {"X": X, "y": rng.normal(X @ beta, np.sqrt(variance))}, beta, variance


def conjugate_answer(X, y):
    """Each marginal posterior, and the log-evidence, of the normal–inverse-gamma regression."""
    rows, width = X.shape
    precision = X.T @ X + np.eye(width) / 4
    mean = np.linalg.solve(precision, X.T @ y)
    shape, scale = 3 + rows / 2, 2 + (y @ y - mean @ precision @ mean) / 2
    spread = np.sqrt(scale / shape * np.diag(np.linalg.inv(precision)))
    marginals = {f"beta[{j}]": stats.t(2 * shape, mean[j], spread[j]) for j in range(width)}
    log_evidence = (
        special.gammaln(shape) - special.gammaln(3) + np.log(2**3) - shape * np.log(scale)
    )
    log_evidence -= (np.linalg.slogdet(4 * precision)[1] + rows * np.log(2 * np.pi)) / 2
    return marginals | {"variance": stats.invgamma(shape, scale=scale)}, log_evidence


def dirichlet_answer(counts):
    """Marginals and log-evidence of categorical counts under a flat prior."""
    alpha = 1 + np.asarray(counts)
    log_evidence = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    marginals = [stats.beta(one, alpha.sum() - one) for one in alpha]
    return marginals, log_evidence + special.gammaln(len(alpha))


class Grid:
    """A two-dimensional posterior on a grid."""

    def __init__(self, axes, log_density):
        self.axes, self.mass = axes, special.softmax(log_density)

    def draws(self, rng, size):
        cells = np.unravel_index(
            rng.choice(self.mass.size, size, p=self.mass.ravel()), self.mass.shape
        )
        jitter = rng.uniform(-0.5, 0.5, (2, size))
        return np.transpose(
            [
                axis[cell] + (axis[1] - axis[0]) * u
                for axis, cell, u in zip(self.axes, cells, jitter, strict=True)
            ]
        )

    def mmtv(self, draws):
        """Mean marginal total variation between the truth and a kernel estimate.

        The estimate is ArviZ's, with the bandwidth of Botev et al. 2010, which suits sharp peaks.
        """
        distances = []
        for index, axis in enumerate(self.axes):
            grid, density, _ = array_stats.kde(draws[:, index], bw="isj", grid_len=4096)
            estimate = np.interp(axis, grid, density, left=0, right=0) * (axis[1] - axis[0])
            outside = max(1 - estimate.sum(), 0)
            distances.append((np.abs(estimate - self.mass.sum(axis=1 - index)).sum() + outside) / 2)
        return float(np.mean(distances))

    def quadrant_masses(self):
        x, y = (axis > 0 for axis in self.axes)
        return np.array([self.mass[np.ix_(x == a, y == b)].sum() for a in (0, 1) for b in (0, 1)])


def quadrant_fractions(draws):
    return np.bincount(2 * (draws[:, 0] > 0) + (draws[:, 1] > 0), minlength=4) / len(draws)


def four_modes_grid(y, centre):
    half = np.arange(0.0005, 0.85, 0.001)
    near = half > 0.35  # nearer zero the density is below e⁻¹⁰⁰ of its peak
    each = stats.norm.pdf(y, (half[near] ** 2 - 0.36)[:, None], 0.25)
    quadrant = np.full((len(half), len(half)), -np.inf)
    quadrant[np.ix_(near, near)] = [np.log(row + each).sum(axis=1) for row in each]
    axis = np.concatenate([-half[::-1], half])
    mirror = np.concatenate([np.arange(len(half))[::-1], np.arange(len(half))])
    prior = stats.norm.logpdf(axis, centre, 0.25)
    return Grid([axis, axis], quadrant[np.ix_(mirror, mirror)] + prior[:, None] + prior)


def warped_grid(y):
    first, second = np.arange(-6, 1.5, 0.004), np.arange(-2.698, 2.7, 0.004)
    means = np.linspace(-0.5, 1.5, 2001)
    by_mean = stats.t.logpdf(y, 5, means[:, None], 2**0.5).sum(axis=1)
    likelihood = np.interp(first[:, None] + second**2, means, by_mean, left=-np.inf, right=-np.inf)
    return Grid([first, second], likelihood - (first[:, None] ** 2 + second**2) / 2)


def full_data_nuts(model, data, draws=20_000, sites=None):
    """Columns of draws from one long NumPyro run on all the data."""
    import jax
    from numpyro.infer import MCMC, NUTS

    from shardwise.models.outcome import as_chains, scalar_columns

    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=draws, progress_bar=False)
        mcmc.run(jax.random.key(0), **data)
        samples = {n: np.array(v) for n, v in mcmc.get_samples().items() if n in (sites or [n])}
    return scalar_columns(as_chains(samples))
