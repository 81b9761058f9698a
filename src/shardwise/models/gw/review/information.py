"""The information that the likelihood's Monte Carlo error costs (Heinzel & Vitale 2025).

With C(Λ, Λ′) the covariance of the errors of log L̂ at two of the posterior's draws, c(Λ) its mean
over Λ′, and v(Λ) the relative variance of the detected fraction, in bits:

    precision = [mean C(Λ, Λ) − mean c] / 2 ln 2
    accuracy  = var[N (N + 1) v / 2 − c] / 2 ln 2

The error of the log-evidence is √(mean c).
"""

import numpy as np

from shardwise.types import Json


def lost(
    variance: np.ndarray,
    of_selection: np.ndarray,
    shared: np.ndarray,
    events: int,
    corrected: np.ndarray | float = 0.0,
) -> Json:
    """At some draws: C(Λ, Λ), v, the mean of C(Λ, Λ′) over those draws, and any correction."""
    count = len(variance)
    others = (count * shared - variance) / max(count - 1, 1)
    precision = (variance.mean() - others.mean()) / (2 * np.log(2))
    tilt = events * (events + 1) * of_selection / 2 - others + corrected
    accuracy = np.var(tilt) / (2 * np.log(2))
    return {
        "bits": precision + accuracy,
        "precision": precision,
        "accuracy": accuracy,
        "log_evidence_error": np.sqrt(max(others.mean(), 0)),
    }
