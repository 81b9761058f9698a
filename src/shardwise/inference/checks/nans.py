"""Decide whether the places where the likelihood is not a number could hold posterior mass.

Such points get no weight. That is right where the density is negligible, as at an overflow far out,
and where it has already fallen to zero, as when a shift passes the smallest observation.
"""

import numpy as np

from shardwise.core.draws import Draws
from shardwise.inference.bounds import Evaluate
from shardwise.inference.state import History, counted
from shardwise.numerics import weights
from shardwise.numerics.mixture import mixture_of

NEGLIGIBLE = 0.001
"""The share of a smooth fit to the draws that may lie where the likelihood is NaN."""
_LINES, _PLACES, _ZOOMS = 16, 16, 6
_FALL = 0.5
"""In nats, over the last thousandfold approach to the border. A continuous density does not."""


def could_matter(
    rng: np.random.Generator, history: History, draws: Draws, evaluate: Evaluate, *, is_large: bool
) -> bool:
    rounds = [one for one in counted(history) if one.size]
    points = np.concatenate([one.query.points[: one.size] for one in rounds])
    broken = np.concatenate([one.found.broken[: one.size] for one in rounds])
    if not broken.any():
        return False
    log_shares = np.zeros(len(points))
    if not is_large:  # for then the points were drawn from such a fit
        fit = mixture_of(rng, draws.points, draws.weights, 4000, 8)
        log_proposal = np.concatenate([one.query.log_proposal[: one.size] for one in rounds])
        log_shares = fit.log_density(points) - log_proposal
    shares = weights.normalise(log_shares) * broken
    if shares.sum() < NEGLIGIBLE:
        return False
    outside = points[weights.resample(rng, shares, _LINES)]
    inside = draws.points[rng.choice(draws.chosen, _LINES)]
    at_border = _heights_at_border(inside, outside, evaluate)
    is_cut_off = at_border > draws.log_target[draws.chosen].min()
    return bool(shares.sum() * is_cut_off.mean() >= NEGLIGIBLE)


def _heights_at_border(inside: np.ndarray, outside: np.ndarray, evaluate: Evaluate) -> np.ndarray:
    """The log-density where NaN begins, on each line. −inf if it falls there without end."""
    lines, steps, heights = np.arange(_LINES), np.linspace(0, 1, _PLACES)[:, None], []
    for zoom in range(_ZOOMS):
        points = inside[:, None] + steps * (outside - inside)[:, None]
        found = evaluate(f"nan-{zoom}", np.concatenate(points))
        broken = found.broken.reshape(_LINES, -1).copy()
        broken[:, 0], broken[:, -1] = False, True
        first = broken.argmax(axis=1)
        inside, outside = points[lines, first - 1], points[lines, first]
        along = found.log_target.reshape(_LINES, -1)
        # The far end of a stretch may lie next to the border by chance, so take the highest.
        heights.append(np.where(np.arange(_PLACES) < first[:, None], along, -np.inf).max(axis=1))
    last = along[lines, first - 1]
    return np.where(last > heights[-3] - _FALL, last, -np.inf)
