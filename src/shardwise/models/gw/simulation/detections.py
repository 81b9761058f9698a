"""The detected events of any population: by the simple model, or from the user's injections."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import jax
import numpy as np
from scipy import special

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import SPINS
from shardwise.models.gw.reading import store
from shardwise.models.gw.simulation import campaign, simulate
from shardwise.models.gw.simulation.measurement import (
    LOGARITHMIC,
    Measurement,
    coordinates,
    is_loud,
)
from shardwise.models.gw.simulation.simulate import Model
from shardwise.numerics import weights
from shardwise.types import Arrays, Json

_POOL, _POOL_PER_EVENT = (50_000, 1_000_000), 100
_FEW_STEPS, _MANY_STEPS = 100, 1500


@dataclass(frozen=True)
class _Detected:
    samples: Iterator[Arrays]
    """Each event's, with `prior` as a density in all of their columns."""
    true: Arrays
    per_year: float
    """How many detections the population gives, if its rate is absolute."""


def items(
    settings: GravitationalWaves, model: Model | None, injections: list[Json], generated: float
) -> Iterator[store.Item]:
    """`injections` are the pieces of the user's, if those decide what is detected."""
    assert settings.simulate is not None
    if not model:
        yield from (store.event_item(*event) for event in simulate.events(settings))
        return
    rng = np.random.default_rng([settings.simulate.seed, 0])
    if injections:
        found = _among_injections(rng, settings, model, injections, generated)
    else:
        found = _by_loudness(rng, settings, model)
    facts = {}
    if settings.absolute_rate:  # watching until there are so many gives the same likelihood
        facts["years"] = rng.gamma(settings.simulate.events) / found.per_year
    for index, samples in enumerate(found.samples):
        yield store.event_item(f"sim{index:05d}", model.conversion.without_extra(samples), **facts)


def _log_weights(model: Model, sources: Arrays, prior: np.ndarray) -> np.ndarray:
    found = model.log_density(sources) - np.log(prior)
    if not np.isfinite(found.max()):
        raise InputError(simulate.NOTHING_DETECTED)
    return found


def _among_injections(
    rng: np.random.Generator,
    settings: GravitationalWaves,
    model: Model,
    injections: list[Json],
    generated: float,
) -> _Detected:
    """The found injections are all the sources that there are, each as common as its weight.

    Their detection did not depend on the noise that we add. The likelihood then holds only if an
    event's samples carry the chance of detection too (Essick & Fishbach 2024). So the samples are
    found injections as well, drawn by the likelihood of the measurement.
    """
    assert settings.simulate is not None
    measurement, size = Measurement.of(settings), settings.simulate.samples
    pieces = [
        model.conversion.with_extra(store.load(piece["path"]), of_injections=True)
        for piece in injections
        if piece["size"]
    ]
    found = {name: np.concatenate([one[name] for one in pieces]) for name in pieces[0]}
    sources = {name: one for name, one in found.items() if name != "prior"}
    log_weights = _log_weights(model, sources, found["prior"])
    picked = rng.choice(len(log_weights), settings.simulate.events, p=special.softmax(log_weights))
    true = {name: one[picked] for name, one in sources.items()}
    errors = np.array([measurement.errors[name] for name in sources])
    places = np.transpose(list(coordinates(sources).values())) / errors
    squares = np.vecdot(places, places) / 2

    def samples(seen: np.ndarray) -> Arrays:
        taken = rng.choice(len(places), size, p=special.softmax(places @ seen - squares))
        return {name: one[taken] for name, one in found.items()}

    per_year = float(np.exp(weights.log_sum_exp(log_weights))) / generated
    return _Detected(map(samples, rng.normal(places[picked])), true, per_year)


def _by_loudness(rng: np.random.Generator, settings: GravitationalWaves, model: Model) -> _Detected:
    """Sources are resampled from the detections of a population like the injections'.

    Metropolis steps, each with fresh noise, then part the copies and remove what is left of that.
    """
    assert settings.simulate is not None
    measurement, count = Measurement.of(settings), settings.simulate.events
    broad, size = simulate.broad(settings, model), int(np.clip(_POOL_PER_EVENT * count, *_POOL))
    ranges = {name: measurement.ranges[name] for name in (*SPINS, *model.conversion.extra)}
    if settings.simulate.injections_follow == "truth":
        near = campaign.Campaign.following(settings, model)
        each = [near.weighted(rng) for _ in range(size // campaign.DRAWN)]
        true, seen, log_weights = jax.tree.map(lambda *parts: np.concatenate(parts), *each)
        drawn = len(log_weights)
    else:
        errors = tuple(measurement.errors.items())
        true, seen, drawn = _pool(model.farthest, settings.cosmology, errors, size)
        others = {name: rng.uniform(*ends, size) for name, ends in ranges.items()}
        true, seen = true | others, seen | measurement.take(rng, others)
        volume = np.prod([high - low for low, high in ranges.values()])
        log_weights = _log_weights(model, true, broad.density(true) / volume)
    picked = rng.choice(len(log_weights), count, p=special.softmax(log_weights))
    true, seen = ({name: one[name][picked] for name in one} for one in (true, seen))
    heights = model.log_density(true)
    ranges["mass_ratio"] = measurement.ranges["mass_ratio"]
    strides = np.array([[np.ptp(ranges[n]) if n in model.conversion.extra else 1] for n in true])
    for _ in range(_FEW_STEPS if weights.effective_size(log_weights) > count else _MANY_STEPS):
        sizes = strides * 10 ** rng.uniform(-2, 0, count) * (rng.random((len(true), count)) < 0.4)
        steps = dict(zip(true, sizes * rng.standard_normal(sizes.shape), strict=True))
        moved = {
            name: one * np.exp(steps[name]) if name in LOGARITHMIC else one + steps[name]
            for name, one in true.items()
        }
        inside = broad.holds(moved)
        for name, (low, high) in ranges.items():
            inside &= (moved[name] > low) & (moved[name] < high)
        moved = {name: np.where(inside, moved[name], true[name]) for name in true}
        measured, new = measurement.take(rng, moved), model.log_density(moved)
        gain = new - heights + sum(steps[name] for name in LOGARITHMIC)
        taken = inside & is_loud(measured) & (np.log(rng.random(count)) < gain)
        true = {name: np.where(taken, moved[name], true[name]) for name in true}
        seen = {name: np.where(taken, measured[name], seen[name]) for name in true}
        heights = np.where(taken, new, heights)
    samples = (
        measurement.posterior(rng, seen, index, settings.simulate.samples) for index in range(count)
    )
    return _Detected(samples, true, float(np.exp(weights.log_sum_exp(log_weights))) / drawn)


@lru_cache(maxsize=1)
def _pool(
    farthest: float, cosmology: str, errors: tuple[tuple[str, float], ...], size: int
) -> tuple[Arrays, Arrays, int]:
    """It only starts the steps, so the many catalogues of a calibration share it."""
    sources = simulate.of_any_mass(farthest, cosmology)
    return sources.detected(np.random.default_rng(0), Measurement(dict(errors), {}), size)
