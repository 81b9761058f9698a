"""How far the likelihood's Monte Carlo error moves a posterior mean, by each sample's influence.

Let ŵ(Λ) be a sample's share of its event's sum, and w̄ its posterior mean. Without that sample the
posterior is multiplied by 1 − ŵ, so the mean of f moves by −cov(f, ŵ) / (1 − w̄). For an injection,
with N events, it moves by about N cov(f, ŵ). The squares of these influences add up to the variance
of the mean: this is the jackknife. Shards return the sums of their products, for a basis of the f.

The logarithms of noisy sums are biased too. With v the relative variance of the detected fraction,
and c(Λ) the covariance of the log-likelihood's error at Λ with its posterior mean, the mean of f is
off by cov(f, N (N + 1) v / 2 − c) (Heinzel & Vitale 2025).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwise.models.gw.facts import Facts
from shardwise.types import Arrays

SOURCES = "events", "injections"
BY_EVENT = "unsteadiness", "lone"
_WHOLE = 0.99
"""From this mean share on, a sample stands for its event alone, and cannot show its own error."""
_BUCKET_BITS = 7


def labels(samples: Arrays) -> np.ndarray:
    """A hash of each sample, which is the same in every analysis, however they are sharded."""
    hashed = np.zeros(len(samples["mass_1"]), np.uint64)
    for name in ("mass_1", "mass_ratio", "redshift"):
        hashed ^= samples[name].astype(np.float32).view(np.uint32)
        for _ in range(2):
            hashed *= np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
            hashed ^= hashed >> np.uint64(32)
    return (hashed >> np.uint64(63 - _BUCKET_BITS)).astype(np.int16)


def scores(parameters: Arrays) -> np.ndarray:
    """(draw, parameter): the distance from the mean, in standard deviations. 0 for a constant."""
    draws = np.hstack([one.reshape(len(one), -1) for one in parameters.values()]).astype(float)
    draws -= draws[0]
    return (draws - draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-300)


def basis(parameters: Arrays) -> np.ndarray:
    """Orthonormal columns that span the `scores`. They are never more than the draws."""
    return np.linalg.qr(np.nan_to_num(scores(parameters)))[0].astype(np.float32)


def sums(
    shares: np.ndarray, owner: np.ndarray, hashed: np.ndarray, sets: int, basis: np.ndarray
) -> Arrays:
    """What adds over samples, from their `shares` by (block, place, draw), which are overwritten.

    `owner` is each block's set, and the last set is the injections.
    """
    rows, owner = shares.reshape(-1, shares.shape[2]), np.repeat(owner, shares.shape[1])
    events, mean = int(np.sum(owner < sets - 1)), rows.mean(axis=1)
    parts = dict(zip(SOURCES, (slice(events), slice(events, None)), strict=True))
    found = {f"overlap_{name}": mean[part] @ rows[part] for name, part in parts.items()}
    rows -= mean[:, None]
    rows[:events] /= 1 - np.minimum(mean[:events, None], _WHOLE)
    bucket, sign = np.divmod(hashed.ravel(), 2)
    for name, part in parts.items():
        influences = rows[part] @ basis
        found[f"products_{name}"] = influences.T @ influences
        found[f"squares_{name}"] = np.einsum("sd,sd->d", rows[part], rows[part])
        signed = (2 * sign[part] - 1) * mean[part]
        found[f"sketch_{name}"] = np.bincount(bucket[part], signed, 2**_BUCKET_BITS)
    return found | {
        "unsteadiness": np.bincount(owner, np.vecdot(rows, rows) / rows.shape[1], sets),
        "lone": np.bincount(owner, mean > _WHOLE, sets),
    }


@dataclass(frozen=True)
class Errors:
    """Of the log-likelihood, at some of the posterior's draws. Keys are the `SOURCES`."""

    basis: np.ndarray
    products: Arrays
    """In that basis, the covariance of the error's departures from its posterior mean."""
    squares: Arrays
    """(draw): the variance of that departure."""
    shared: Arrays
    """(draw): c, the covariance of the error with that mean."""
    unsteadiness: np.ndarray
    """(event): the mean over the draws of its part of that variance."""
    is_lone: np.ndarray
    """(event): whether one of several samples has all its weight."""
    sketch: np.ndarray
    """The samples' influences on the log-evidence, summed in buckets with random signs.

    The distance between two analyses' sketches is the error of their log Bayes factor (Charikar,
    Chen & Farach-Colton 2002).
    """

    @classmethod
    def of(cls, total: Arrays, basis: np.ndarray, facts: Facts) -> Self:
        """From the `sums` of all shards."""
        sizes = np.array([event["size"] for event in facts["events"]])
        count = len(sizes)
        scales = {"events": 1, "injections": count**2}
        return cls(
            basis,
            {name: scale * total[f"products_{name}"] for name, scale in scales.items()},
            {name: scale * total[f"squares_{name}"] for name, scale in scales.items()},
            {
                "events": total["overlap_events"] - np.sum(1 / sizes),
                "injections": count**2 * (total["overlap_injections"] - 1 / facts["generated"]),
            },
            total["unsteadiness"][0],
            (total["lone"][0] > 0) & (sizes > 1),
            total["sketch_events"] - count * total["sketch_injections"],
        )

    def of_means(
        self, scores: np.ndarray, of_selection: np.ndarray, copies: np.ndarray
    ) -> tuple[Arrays, Arrays]:
        """The scatter and the bias of the means of `scores`, by source. `of_selection` is v.

        `scores` are by (draw, quantity), with means of zero. `copies` says of each draw how often
        it is among them, as resampling repeats a heavy one.
        """
        draws, events = len(scores), len(self.is_lone)
        tilts = {name: -one for name, one in self.shared.items()}
        tilts["injections"] += events * (events + 1) * of_selection / 2
        scatter, own = {}, self.basis.T @ scores
        for name, products in self.products.items():
            # A draw's products with its copies would add the noise of having only these draws.
            alike = (copies * self.squares[name]) @ scores**2
            pairs = np.sum(own * (products @ own), axis=0) - alike
            scatter[name] = np.sqrt(np.maximum(pairs, 0) / max(draws**2 - copies.sum(), 1))
        return scatter, {name: one @ scores / draws for name, one in tilts.items()}
