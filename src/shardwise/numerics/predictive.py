"""Compare observed values with those that a fitted model predicts. A catalogue is one set."""

import numpy as np

POOR_FIT = 0.01
"""The p-value below which a predictive check warns."""


def cumulative(catalogues: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """(catalogue, grid): the share of each catalogue's events below each value."""
    ordered = np.sort(catalogues, axis=1)
    return (
        np.array([np.searchsorted(row, grid, side="right") for row in ordered]) / ordered.shape[1]
    )


def common_grid(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.quantile(np.append(observed, predicted), np.linspace(0.001, 0.999, 200))


def p_value(observed: np.ndarray, predicted: np.ndarray) -> float:
    """How often a predicted catalogue is as far from the mean prediction as the observed one.

    The distance is Kolmogorov and Smirnov's. As the data are used twice, the value errs toward 1/2.
    """
    grid = common_grid(observed, predicted)
    seen, expected = cumulative(observed, grid), cumulative(predicted, grid)
    apart = [np.abs(curves - expected.mean(axis=0)).max(axis=1) for curves in (seen, expected)]
    return float(np.mean(apart[1] >= apart[0]))
