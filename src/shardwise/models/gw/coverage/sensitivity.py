"""The chance of detection as a smooth function, which reaches past the injections.

It rises with one index of loudness, linear in the logarithms of the chirp mass, the symmetric mass
ratio, z and 1 + z. A logistic curve in that index is fitted to the found injections as a Poisson
process, and then rescaled in bins of the index to match them.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from shardwise.types import Arrays

_BINS = [0, 0.002, 0.01, 0.05, 0.2, 0.5]  # their lower ends, as shares of the detections
_RIDGE = 1e-6


def chances(
    found: Arrays, weights: np.ndarray, points: Arrays, masses: np.ndarray, covered: np.ndarray
) -> np.ndarray:
    """At `points`, each of which stands for its `masses` of the population, detected or not.

    The `covered` ones, times their chances, add up to the `weights` of the `found` injections.
    """
    ours, theirs, shares = _terms(found), _terms(points), weights / weights.sum()
    centre = shares @ ours
    spread = np.sqrt(shares @ (ours - centre) ** 2) + 1e-6
    ours, theirs = (np.insert((one - centre) / spread, 0, 1, axis=1) for one in (ours, theirs))
    known, mass = theirs[covered], masses[covered]

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        index, curve = ours @ slopes, expit(known @ slopes)
        total = mass @ curve + 1e-300
        value = np.log(total) - shares @ log_expit(index) + _RIDGE * slopes @ slopes
        gradient = (mass * curve * (1 - curve)) @ known / total - (shares * expit(-index)) @ ours
        return value, gradient + 2 * _RIDGE * slopes

    slopes = minimize(loss, [0, 1, 0, -1, 0], jac=True, method="L-BFGS-B").x
    own, index = ours @ slopes, theirs @ slopes
    edges = np.unique(np.quantile(own, _BINS, weights=shares, method="inverted_cdf"))
    curve, bins = expit(index), np.searchsorted(edges, index, side="right")
    seen = np.bincount(np.searchsorted(edges, own, side="right"), weights, len(edges) + 1)
    expected = np.bincount(bins[covered], (masses * curve)[covered], len(seen))
    return curve * np.divide(seen, expected, np.zeros(len(seen)), where=expected > 0)[bins]


def _terms(samples: Arrays) -> np.ndarray:
    ratio, redshift = samples["mass_ratio"], samples["redshift"]
    symmetric = ratio / (1 + ratio) ** 2
    chirp_mass = samples["mass_1"] * (1 + ratio) * symmetric**0.6
    return np.log([chirp_mass, symmetric, redshift, 1 + redshift]).T
