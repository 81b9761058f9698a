"""The information that the likelihood's Monte Carlo error costs (Heinzel & Vitale 2025).

With C(Λ, Λ′) the covariance of the errors of log L̂ at two of the posterior's draws, c(Λ) its mean
over Λ′, and v(Λ) the relative variance of the detected fraction, in bits:

    precision = [mean C(Λ, Λ) − mean c] / 2 ln 2
    accuracy  = var[N (N + 1) v / 2 − c] / 2 ln 2

The error of the log-evidence is √(mean c).
"""

import numpy as np

from shardwise.types import Json


def lost(variance: np.ndarray, of_selection: np.ndarray, shared: np.ndarray, events: int) -> Json:
    """At some draws: C(Λ, Λ), v, and the mean of C(Λ, Λ′) over all of those draws."""
    count = len(variance)
    others = (count * shared - variance) / max(count - 1, 1)
    precision = (variance.mean() - others.mean()) / (2 * np.log(2))
    accuracy = np.var(events * (events + 1) * of_selection / 2 - others) / (2 * np.log(2))
    return {
        "bits": precision + accuracy,
        "precision": precision,
        "accuracy": accuracy,
        "log_evidence_error": np.sqrt(max(others.mean(), 0)),
    }
