"""Answers for models with one normal effect a group, by NumPy and SciPy alone."""

import numpy as np
from scipy import optimize, special, stats


def log_joint(columns, beta, tau, nodes=40):
    """By (group, node): for `group_models.binary` or `counts`, with Gauss-Hermite's weights."""
    z, weights = np.polynomial.hermite_e.hermegauss(nodes)
    y, line, found = columns["y"], beta[0] + beta[1] * columns["x"], []
    for eta in (line + tau * one for one in z):
        if "group" in columns:
            found.append(np.bincount(columns["group"], y * eta - np.logaddexp(0, eta)))
        else:
            found.append(y * eta - np.exp(eta) - special.gammaln(y + 1))
    return np.transpose(found) + np.log(weights / weights.sum()), z


def log_posterior(columns, point, nodes=40):
    """At the two coefficients and the scale."""
    *beta, tau = point
    prior = stats.norm.logpdf(beta, 0, 2.5).sum() + stats.halfnorm.logpdf(tau)
    return prior + special.logsumexp(log_joint(columns, beta, tau, nodes)[0], axis=1).sum()


def of_many_groups(columns, start):
    """Each parameter's mode and standard deviation, from a parabola through nearby values."""
    groups = len(np.unique(columns.get("group", np.arange(len(columns["y"])))))
    first, second = np.triu_indices(3)
    steps = np.vstack(
        [np.zeros(3), -np.eye(3), np.eye(3), np.eye(3)[[0, 0, 1]] + np.eye(3)[[1, 2, 2]]]
    )
    nodes, size = 24 if "group" in columns else 150, groups**-0.5
    heights = [log_posterior(columns, start + size * one, nodes) for one in steps]
    design = np.column_stack([np.ones(len(steps)), steps, steps[:, first] * steps[:, second]])
    fitted, curvature = np.linalg.solve(design, heights - heights[0]), np.zeros((3, 3))
    curvature[first, second] = fitted[4:]
    covariance = np.linalg.inv(-curvature - curvature.T)
    return zip(
        start + size * covariance @ fitted[1:4], size * np.diag(covariance) ** 0.5, strict=True
    )


def of_few_groups(columns, size=17):
    """On a grid: the log-evidence, and the mean and sd of the three parameters and each effect."""

    def loss(x):
        return -log_posterior(columns, [*x[:2], np.exp(x[2])]) - x[2]

    mode = optimize.minimize(loss, np.zeros(3))
    sd = np.diag(mode.hess_inv) ** 0.5
    axes = [mode.x[at] + 5 * sd[at] * np.linspace(-1, 1, size) for at in range(2)]
    top = np.exp(mode.x[2]) * (1 + 7 * sd[2])
    axes.append((np.arange(2 * size) + 0.5) * top / (2 * size))
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    heights, moments = [], []
    for *beta, tau in points:
        joint, z = log_joint(columns, beta, tau)
        each = special.logsumexp(joint, axis=1, keepdims=True)
        heights.append(each.sum())
        powers = np.array([1, 2])[:, None]
        effects = (tau * z) ** powers @ np.exp(joint - each).T
        moments.append(np.hstack([np.array([*beta, tau]) ** powers, effects]))
    heights += stats.norm.logpdf(points[:, :2], 0, 2.5).sum(1) + stats.halfnorm.logpdf(points[:, 2])
    mean, square = np.tensordot(special.softmax(heights), moments, 1)
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    return special.logsumexp(heights) + np.log(cell), mean, np.sqrt(square - mean**2)
