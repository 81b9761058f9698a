"""The distribution of χ_eff = (a₁ cos θ₁ + q a₂ cos θ₂) / (1 + q), for a model of the components.

Quasi-random points are put in order of χ_eff, so that each block of the kernel is a narrow slice of
it. The blocks' weights are then smoothed, and drawn together so as to keep their variance.
"""

import numpy as np

from shardwise.models.gw.columns import RANGES, SPINS
from shardwise.models.gw.review.integrals import SAMPLES_AT_ONCE, Factor, Prepared
from shardwise.numerics.blocks import BLOCK
from shardwise.numerics.lattice import even_quantiles

_POINTS = 6 * SAMPLES_AT_ONCE
_SMOOTHING = 0.2  # of the standard deviation


def masses(whole: Factor, draws: Prepared, edges: np.ndarray) -> np.ndarray:
    """By (draw, cell). `whole` is the rate in all its columns. Other spins are isotropic."""
    unread = [name for name in SPINS if name not in whole.edges]
    units = even_quantiles(_POINTS, len(whole.free + unread)).T.clip(1e-9, 1 - 1e-9)
    samples = {name: np.full(_POINTS, value) for name, value in whole.held.items()}
    volume = np.ones(_POINTS)
    for name, unit in zip(whole.free + unread, units, strict=True):
        if name in unread:
            samples[name] = np.interp(unit, (0, 1), RANGES[name])
        else:
            samples[name], width = whole.placed(name, unit)
            volume *= width
    first, second = (samples[f"a_{body}"] * samples[f"cos_tilt_{body}"] for body in "12")
    values = (first + samples["mass_ratio"] * second) / (1 + samples["mass_ratio"])
    order = np.argsort(values)
    found = whole.by_block(
        draws, {n: one[order] for n, one in samples.items()}, np.log(volume[order])
    )
    found /= np.maximum(found.sum(axis=1, keepdims=True), 1e-300)
    places = np.median(values[order].reshape(-1, BLOCK), axis=1)
    means = found @ places
    mean, width = np.nanmedian(means), np.sqrt(np.nanmedian(found @ places**2 - means**2))
    places = mean + np.sqrt(1 - _SMOOTHING**2) * (places - mean)
    apart = (edges[1:] + edges[:-1]) / 2 - places[:, None]
    kernel = np.exp(-((apart / max(_SMOOTHING * width, edges[1] - edges[0])) ** 2) / 2)
    return np.asarray(found @ (kernel / kernel.sum(axis=1, keepdims=True)))
