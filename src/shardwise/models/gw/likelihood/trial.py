"""Try the likelihood at points from the prior, to learn of a faulty model before it runs."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw.likelihood import agreement, dependence, layout
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.likelihood.sharding import load_event
from shardwise.models.gw.reading import store
from shardwise.models.gw.reading.catalogue import Catalogue
from shardwise.program.chunks import in_chunks
from shardwise.types import Arrays, Json

_MOST_EVENTS = 100
_MOST_INJECTIONS = 100_000
_MOST_POINTS = 1024
_AGREEMENT = 2e-3  # in the logarithm of a sum of weights
_UNUSUAL_SCALE = 50.0
_ABSOLUTE = "If `gw.population` gives the rate per Gpc³ and year, set `gw.absolute_rate: true`."


@dataclass
class Findings:
    likelihood: CatalogueLikelihood
    """The fastest form that gives the function's own values."""
    seconds: float = 0.0
    """For one sample at one point."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Trial:
    """A part of the catalogue, which includes its most extreme events."""

    def __init__(
        self, likelihood: CatalogueLikelihood, catalogue: Catalogue, arrays: Arrays
    ) -> None:
        self.likelihood, self.arrays, self.seconds = likelihood, arrays, list[float]()
        self._event_scale = len(catalogue.events) / (len(arrays["sizes"]) - 1)
        self._share = arrays["sizes"][-1] / catalogue.found
        self._generated = catalogue.generated
        generated = {"generated": catalogue.generated * self._share}
        self._shard = jax.device_put(
            likelihood.load(arrays, layout.common_shape([arrays["sizes"]]) | generated)
        )

    def _timed(self, x: np.ndarray) -> Any:
        began = time.perf_counter()
        found = jax.block_until_ready(self.likelihood.sums(self.likelihood.prepare(x), self._shard))
        self.seconds.append((time.perf_counter() - began) / len(x) / self.arrays["sizes"].sum())
        return [np.transpose(one) for one in found]

    @np.errstate(all="ignore")
    def at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log Σw and log Σw² by (point, set), and the whole catalogue's variance."""
        chunk = self.likelihood.detections.points_at_once(self._shard)
        first, second, scale = in_chunks(self._timed, x, chunk)
        # The whole catalogue has so many more events, and injections, than this part.
        inverse = np.where(first > 0, second / first**2, np.inf)
        of_events = (inverse[:, :-1] - 1 / self.arrays["sizes"][:-1]).sum(axis=1)
        of_selection = inverse[:, -1] * self._share - 1 / self._generated
        variance = self._event_scale * of_events + self.likelihood.events**2 * of_selection
        sums = np.log([first, second]) + np.array([scale, 2 * scale])
        return sums, variance


def check(
    likelihood: CatalogueLikelihood,
    catalogue: Catalogue,
    points: np.ndarray,
    source: str,
    given: Collection[str],
) -> Findings:
    """`given` are the parameters whose prior the user chose in the config."""
    population, events = likelihood.population, _some_events(catalogue.events)
    sets = [
        load_event(one, population.conversion, likelihood.settings.max_samples) for one in events
    ]
    injections = population.conversion.convert(_some_injections(catalogue), of_injections=True)
    arrays, prior = layout.join([*sets, injections]), population.prior
    if population.source:
        trial, notes = _agreeing(likelihood, catalogue, arrays, points)
    else:
        trial, notes = _Trial(likelihood, catalogue, arrays), []

    # A formula most often fails at an end of a range, so those come first.
    ends = np.unique([points.argmin(axis=0)[:64], points.argmax(axis=0)[:64]])
    points = np.concatenate([points[ends], points[:_MOST_POINTS]])
    for size in (len(ends) + 64, len(points)):  # a few points nearly always settle it
        (sums, _), variance = trial.at(points[:size])
        if np.isfinite(sums).all(axis=1).any():
            # Its search suits few parameters, and a user's density may cost a thousand of ours.
            if not (population.source or prior.sites):
                _check_cut(trial, points[:size], variance, source)
            tried = (lambda x: trial.at(x)[0][0]), points[:size], sums, prior
            found = Findings(trial.likelihood, min(trial.seconds), notes)
            for name, scales in dependence.inert(*tried, trial.likelihood.dtype.name).items():
                if scales and likelihood.settings.absolute_rate:
                    continue
                if dependence.is_observed(name, points, population):
                    _require_no_rate(population.source, name, scales)
                    continue
                is_site = name not in prior.scalars.free
                (found.warnings if is_site else found.notes).append(
                    _inert_note(name, given, scales)
                )
            found.notes += dependence.undefined(*tried)
            return found
    labels = [*(f"event {event['name']}" for event in events), "the injection set"]
    worst = int(np.isfinite(sums).sum(axis=0).argmin())
    if not (sums[:, worst] < np.inf).all():
        raise InputError(
            f"{source}: the population's density is NaN or negative at samples of {labels[worst]}. "
            "Make yours zero outside its support."
        )
    raise InputError(
        f"{source}: the likelihood is zero at all {len(sums)} points tried from the prior, most "
        f"often because no sample of {labels[worst]} lies inside the population. Widen the priors "
        "of `mmin` and `mmax` or `gw.z_max`, or list the event in `gw.exclude`."
    )


def _agreeing(
    likelihood: CatalogueLikelihood, catalogue: Catalogue, arrays: Arrays, points: np.ndarray
) -> tuple[_Trial, list[str]]:
    """The fastest form of a user's code that gives what it does in float64, and a note on why."""
    population, some = likelihood.population, points[: agreement.POINTS]
    plain = agreement.plain_sums(population)(some, arrays)
    usual = np.median(np.append(plain[0, :, -1][np.isfinite(plain[0, :, -1])], 0))
    if abs(usual) > _UNUSUAL_SCALE:
        population = replace(population, log_offset=float(round(usual)))
        plain = plain - np.reshape([1, 2], (2, 1, 1)) * population.log_offset
    double, problem = np.dtype("float64"), ""
    forms = {
        "": replace(likelihood, population=population),
        "in float64, which is slower": replace(likelihood, population=population, dtype=double),
        "as it is written, which is many times slower": replace(
            likelihood, population=replace(population, as_written=True), dtype=double
        ),
    }
    for how, form in forms.items():
        try:
            trial = _Trial(form, catalogue, arrays)
            apart = agreement.largest_difference(plain, trial.at(some)[0])
        except Exception as error:  # any operation of JAX may be in it
            if form.population.as_written:
                raise
            problem = f"its faster form failed with {type(error).__name__}"
            continue
        if apart <= _AGREEMENT:
            return trial, [f"The population runs {how}, because {problem}."] if how else []
        problem = f"its faster form changed the logarithm of a sum of weights by {apart:.2g}"
    raise InputError(
        f"{population.source}: a sample's value changes with the other samples that the function "
        "is given, as it does under a sum or maximum over the dataset. Make it depend on that "
        "sample alone, and normalise on a grid of your own if at all."
    )


def _require_no_rate(source: str, name: str, scales: bool) -> None:
    if scales:
        raise InputError(
            f"{source}: `{name}` scales all samples alike, as a rate does, and an observed site "
            f"depends on it, but the number of events would not count. {_ABSOLUTE} Otherwise leave "
            "it out of the value that the function returns."
        )


def _inert_note(name: str, given: Collection[str], scales: bool) -> str:
    problem = f"The likelihood does not depend on `{name}`, so its posterior would be its prior."
    if name in given:
        raise InputError(
            f"{problem} The model may not use it, it may act only where no sample lies, or it may "
            f"scale all samples alike, as a rate does. Fix `{name}` at a number, or change the "
            "model or its prior."
        )
    return f"{problem} Fix it under `priors`." + (f" {_ABSOLUTE}" if scales else "")


def _some_events(events: list[Json]) -> list[Json]:
    spaced = np.linspace(0, len(events) - 1, min(len(events), _MOST_EVENTS)).round().astype(int)
    extreme = np.argmax([event["reach"] for event in events], axis=0)
    return [events[index] for index in np.union1d(spaced, extreme)]


def _some_injections(catalogue: Catalogue) -> Arrays:
    step = -(-catalogue.found // _MOST_INJECTIONS)
    pieces = [
        {name: values[::step].copy() for name, values in store.load(piece["path"]).items()}
        for piece in catalogue.injections
    ]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _check_cut(trial: _Trial, points: np.ndarray, variance: np.ndarray, source: str) -> None:
    """Search downhill for a small variance. The search is crude, so only a wide miss is refused."""
    rng, cut = np.random.default_rng(0), trial.likelihood.detections.cuts.max_variance
    log_prior = trial.likelihood.density.prior.log_densities
    for _ in range(12):
        best = np.argsort(variance)[:16]
        if variance[best[0]] <= 5 * cut:
            return
        moved = points[rng.choice(best, 256)] + 0.3 * rng.standard_normal((256, points.shape[1]))
        points = np.concatenate([points[best], moved])
        variance = np.concatenate(
            [variance[best], np.where(log_prior(moved) > -np.inf, trial.at(moved)[1], np.inf)]
        )
    raise InputError(
        f"{source}: the likelihood is zero everywhere, because its Monte Carlo variance is about "
        f"{np.nanmin(variance):.2g} at the least, and `gw.max_variance` is {cut:g}. Use more "
        "injections and event samples, or raise the cut."
    )
