"""Try the likelihood at points from the prior, to learn of a faulty model before it runs."""

import time
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from shardwise.errors import InputError
from shardwise.gw import dependence, layout
from shardwise.gw.density import GWDensity
from shardwise.gw.reading import store
from shardwise.gw.reading.catalogue import Catalogue
from shardwise.gw.sharding import load_event
from shardwise.gw.totals import totals
from shardwise.model.evaluation import Evaluation
from shardwise.numerics.chunks import in_chunks
from shardwise.storage import Arrays, Json

_MOST_EVENTS = 100
_MOST_INJECTIONS = 100_000
_MOST_POINTS = 1024


def check(
    density: GWDensity,
    catalogue: Catalogue,
    points: np.ndarray,
    source: str,
    given: Collection[str],
) -> tuple[list[str], float]:
    """Returns notes, and the seconds that one sample takes at one point.

    `given` are the parameters whose prior the user chose. A large catalogue is judged by a part,
    which includes its most extreme events.
    """
    events = _some_events(catalogue.events)
    sets = [load_event(e, density.population, density.settings.max_samples) for e in events]
    arrays = layout.join([*sets, density.population.convert(_some_injections(catalogue))])
    event_scale, share = len(catalogue.events) / len(events), arrays["sizes"][-1] / catalogue.found
    meta = layout.common_shape([arrays["sizes"]]) | {"generated": catalogue.generated * share}

    shard, evaluation = jax.device_put(density.load(arrays, meta)), Evaluation(density)
    seconds = []

    @jax.jit
    def trial(prepared: Any, shard: Any) -> Any:
        sums = density.half_sums(density.block_sums(prepared, shard), shard)
        return sums[0].sum(axis=1).T, density.from_sums(sums, shard)

    def timed(x: np.ndarray) -> Any:
        began = time.perf_counter()
        found = jax.block_until_ready(trial(evaluation.prepare(x), shard))
        seconds.append((time.perf_counter() - began) / len(x) / arrays["sizes"].sum())
        return found

    def evaluate(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, part = in_chunks(timed, x, density.chunk(shard))
        whole = {name: part[name] * event_scale for name in ("events", "event_variance")}
        whole |= {
            name: part[name] / share for name in ("injection_sum", "injection_squares", "generated")
        }
        with np.errstate(all="ignore"):
            variance = totals(part | whole)["variance"]
        return sums, np.where(density.normal_prior()(x) > -np.inf, variance, np.inf)

    # A formula most often fails at an end of a range, so those come first.
    ends = np.unique([points.argmin(axis=0), points.argmax(axis=0)])
    points = np.concatenate([points[ends], points[:_MOST_POINTS]])
    for size in (len(ends) + 64, len(points)):  # a few points nearly always settle it
        sums, variance = evaluate(points[:size])
        if (sums > 0).all(axis=1).any():
            # Each of a user's densities may cost as much as a thousand of ours.
            if not density.population.has_custom:
                _check_cut(lambda x: evaluate(x)[1], points[:size], variance, source, density)
            tried = (lambda x: evaluate(x)[0]), points[:size], sums
            prior = density.population.priors
            inert = dependence.inert(*tried, density.dtype.name)
            notes = [_inert_note(prior.free[axis], given) for axis in inert]
            return notes + dependence.undefined(*tried, prior), min(seconds)
    labels = [*(f"event {event['name']}" for event in events), "the injection set"]
    worst = int((sums > 0).sum(axis=0).argmin())
    if not (sums[:, worst] >= 0).all():
        raise InputError(
            f"{source}: the population's density is NaN or negative at samples of {labels[worst]}. "
            "Make your component zero outside its support."
        )
    raise InputError(
        f"{source}: the likelihood is zero at all {len(sums)} points tried from the prior, most "
        f"often because no sample of {labels[worst]} lies inside the population. Widen the priors "
        "of `mmin` and `mmax` or `gw.z_max`, or list the event in `gw.exclude`."
    )


def _inert_note(name: str, given: Collection[str]) -> str:
    problem = f"The likelihood does not depend on `{name}`, so its posterior would be its prior."
    if name in given:
        raise InputError(
            f"{problem} The model may not use it, it may act only where no sample lies, or it may "
            f"scale all samples alike, as a rate does. Fix `{name}` at a number, or change the "
            "model or its prior."
        )
    return f"{problem} Fix it under `priors`."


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


def _check_cut(
    variance_at: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    variance: np.ndarray,
    source: str,
    density: GWDensity,
) -> None:
    """Search downhill for a small variance. The search is crude, so only a wide miss is refused."""
    rng, cut = np.random.default_rng(0), density.settings.max_variance
    for _ in range(12):
        best = np.argsort(variance)[:16]
        if variance[best[0]] <= 5 * cut:
            return
        moved = points[rng.choice(best, 256)] + 0.3 * rng.standard_normal((256, points.shape[1]))
        points = np.concatenate([points[best], moved])
        variance = np.concatenate([variance[best], variance_at(moved)])
    raise InputError(
        f"{source}: the likelihood is zero everywhere, because its Monte Carlo variance is about "
        f"{np.nanmin(variance):.2g} at the least, and `gw.max_variance` is {cut:g}. Use more "
        "injections and event samples, or raise the cut."
    )
