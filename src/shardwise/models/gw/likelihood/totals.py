"""The likelihood from statistics that have been merged over shards."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from shardwise.io.config import GravitationalWaves

CUT_KEYS = "max_variance", "min_event_ess", "min_injection_ess"
_FEWEST = 1e-100  # effective samples


def totals(summed: dict[str, Any]) -> dict[str, Any]:
    """log L = Σ log L̂ᵢ − N log ξ̂, its variance (Talbot & Golomb 2023), ξ̂, and sample sizes."""
    xp = summed["events"].__array_namespace__()  # NumPy, or `jax.numpy` inside a sampler
    found = summed["injection_sum"] > 0
    total = xp.where(found, summed["injection_sum"], 1.0)
    events, generated = summed["events"], summed["generated"]
    log_likelihood = summed["log_events"] - events * xp.log(total / generated)
    inverse_size = xp.where(found, summed["injection_squares"] / total**2, 1.0)
    variance = summed["event_variance"] + events**2 * (inverse_size - 1 / generated)
    return {
        "log_likelihood": xp.where(summed["injection_sum"] == 0, -xp.inf, log_likelihood),
        "variance": xp.where(found, variance, xp.inf),
        "selection": summed["injection_sum"] / generated,
        "least_event_ess": summed["least_event_ess"],
        "injection_ess": xp.where(found, 1 / inverse_size, 0.0),
    }


@dataclass(frozen=True)
class Count:
    """The number of detections is Poisson, about the years times ξ̂ of an absolute rate."""

    years_each: float
    """For each event, so that a shard's own sampler has its share of the time."""
    log_factorial: float

    @classmethod
    def of(cls, events: int, years: float) -> Self:
        return cls(years / events, math.lgamma(events + 1))

    def log_chance(self, events: Any, selection: Any) -> Any:
        xp = selection.__array_namespace__()
        expected = events * self.years_each * xp.where(selection > 0, selection, 1.0)
        return events * xp.log(expected) - expected - self.log_factorial


@dataclass(frozen=True)
class Cuts:
    """Where the likelihood is zero. A least sample size of 0 is no cut."""

    max_variance: float
    min_event_ess: float
    min_injection_ess: float
    is_stated: bool = False
    """Whether `max_variance` is the user's."""

    @classmethod
    def of(cls, settings: GravitationalWaves, events: int) -> Self:
        """Our own cut is where the injections have four effective samples an event (Farr 2019).

        A mean's Monte Carlo error is about half a standard deviation there, past the verdict's
        limit, so a higher cut would let in false peaks and little that could be trusted. A small
        catalogue gets more room for its wider tails.
        """
        stated, event, injection = (
            settings.max_variance,
            settings.min_event_ess,
            settings.min_injection_ess,
        )
        limit = float(stated or max(events / 4, 10))
        return cls(limit, float(event), float(injection), stated is not None)

    def ratios(self, values: dict[str, Any]) -> dict[str, Any]:
        """By the config key of each cut in force: a point fails it where this is above 1."""
        found = {"max_variance": values["variance"] / self.max_variance}
        for key, name in (
            ("min_event_ess", "least_event_ess"),
            ("min_injection_ess", "injection_ess"),
        ):
            if least := getattr(self, key):
                found[key] = least / values[name].clip(min=_FEWEST)
        return found

    def excess(self, values: dict[str, Any]) -> Any:
        """The log of the factor by which each point fails the worst of the cuts."""
        xp = values["variance"].__array_namespace__()
        ratios = (
            values["variance"] / self.max_variance,
            self.min_event_ess / values["least_event_ess"].clip(min=_FEWEST),
            self.min_injection_ess / values["injection_ess"].clip(min=_FEWEST),
        )
        return xp.log(reduce(xp.maximum, ratios, 1e-3))
