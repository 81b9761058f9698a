"""Find the events that hold an edge of the posterior, as the heaviest one holds `mmax` up.

Without such an event the posterior spreads to where it has no draws, and no reweighting can show
that. So the draws at each end of each axis are moved one standard deviation outward. The density
that they came from is known, so they are importance samples of what lies beyond.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwise.models.gw.facts import Facts
from shardwise.types import Arrays

BY_EVENT = "changes", "ess"
_PROBES, _MOST_AT_AN_END = 512, 8


@dataclass(frozen=True)
class Probes:
    origins: np.ndarray
    """Which draw each probe was moved from."""
    counts: np.ndarray
    """How many draws each stands for."""
    axes: np.ndarray
    points: np.ndarray
    """Those draws, and then the probes."""


def probes(draws: np.ndarray) -> Probes:
    spread = np.maximum(draws.std(axis=0), 1e-300)
    scores = (draws - draws.mean(axis=0)) / spread
    each = int(np.clip(_PROBES // (2 * len(spread)), 1, _MOST_AT_AN_END))
    origins, counts, axes, moved = [], [], [], []
    for axis, own in enumerate(scores.T):
        step = spread * (own @ scores) / len(draws)  # the other axes follow, as they correlate
        for sign in (-1, 1):
            outward = sign * own
            end = np.argsort(-outward, kind="stable")[: np.sum(outward > outward.max() - 1)]
            for alike in np.array_split(end, min(each, len(end))):
                origins.append(alike[len(alike) // 2])
                counts.append(len(alike))
                axes.append(axis)
                moved.append(draws[origins[-1]] + sign * step)
    points = np.vstack([draws[origins], moved])
    return Probes(np.array(origins), np.array(counts), np.array(axes), points)


@np.errstate(all="ignore")
def answer(log_totals: np.ndarray, ess: np.ndarray, events: int) -> Arrays:
    """A shard's, from its log Σw and effective samples by (point, set), with injections last."""
    before, after = np.split(log_totals[:, :events], 2)
    sums = np.exp(log_totals[:, -1])
    return {
        "changes": (after - before).astype(np.float32),
        "ess": ess[len(after) :, :events].astype(np.float32),
        "injection_sums": sums,
        "injection_squares": np.nan_to_num(sums**2 / ess[:, -1])[len(after) :],
    }


@np.errstate(all="ignore")
def gains(
    probed: Arrays, log_prior: np.ndarray, facts: Facts, excess: Callable[[Arrays], np.ndarray]
) -> np.ndarray:
    """(probe, event): without that event, the posterior's density there over that at the origin.

    `probed` joins the shards' answers, and `log_prior`, with any further data, is at the probes.
    """
    sizes = np.array([event["size"] for event in facts["events"]])
    others, (before, after) = len(sizes) - 1, np.split(probed["injection_sums"][:, None], 2)
    is_zero = ~np.isfinite(probed["changes"])

    def of_others(values: np.ndarray) -> np.ndarray:
        values = np.where(is_zero, 0.0, values.astype(float))
        return values.sum(axis=1, keepdims=True) - values

    shared = np.diff(np.split(log_prior[:, None], 2), axis=0)[0] - others * np.log(after / before)
    ess = np.where(is_zero, 0, probed["ess"])
    least = np.sort(np.pad(ess, ((0, 0), (0, 1)), constant_values=np.inf), axis=1)
    injection_ess = after**2 / probed["injection_squares"][:, None]
    of_selection = 1 / injection_ess - 1 / facts["generated"]
    values = {
        "variance": of_others(1 / ess - 1 / sizes) + others**2 * of_selection,
        "least_event_ess": np.where(ess == least[:, :1], least[:, 1:2], least[:, :1]),
        "injection_ess": injection_ess,
    }
    is_possible = (values["least_event_ess"] > 0) & (excess(values) <= 0) & (shared < np.inf)
    return np.where(is_possible, np.exp(np.minimum(shared + of_others(probed["changes"]), 100)), 0)
