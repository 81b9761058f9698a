"""Which population `gw.simulate` draws from, and its true values."""

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.io import storage
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw import components
from shardwise.models.gw.cosmology import todays
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.prior import constraints
from shardwise.models.gw.simulation import simulate
from shardwise.models.outcome import element_names, listing
from shardwise.program import compiled
from shardwise.types import Arrays

_DEFAULT_MODEL = ["power_law_peak", "default", "power_law"]
_NOT_OF_DEFAULT = "injections", "min_mass", "columns", "absolute_rate"
_KEY = "`gw.simulate.truth`"
_FARTHEST = 3  # times `z_max`: the stored redshift of a source there, if H0 is a third of ours

type Choice = tuple[simulate.Model | None, dict[str, float], list[str]]
"""The model, unless it is the default one; the true value of each column of the draws; notes."""


def choose(population: Population, points: np.ndarray) -> Choice:
    """`points` are draws from the prior."""
    settings = population.settings
    if not settings.simulate:
        return None, {}, []
    for name in settings.simulate.observed.keys() - set(population.observed):
        raise InputError(f"`gw.simulate.observed`: the population observes no site '{name}'.")
    is_own = settings.simulate.draw_from == "analysis"
    given = [key for key in _NOT_OF_DEFAULT if getattr(settings, key)]
    if settings.simulate.injections_follow == "truth":
        given.append("simulate.injections_follow")
    if given and settings.simulate.draw_from == "default":
        raise InputError(
            f"`gw.{given[0]}`: the default model is simulated without this. Set "
            "`gw.simulate.draw_from: analysis`."
        )
    if settings.simulate.draw_from == "auto":
        has_others = bool(settings.simulate.truth.keys() - simulate.TRUTH.keys())
        is_own = has_others or bool(given) or settings.population not in (None, "gwtc3")
    return _of_analysis(population, points) if is_own else _of_default(population)


def _of_default(population: Population) -> Choice:
    settings, scalars = population.settings, population.prior.scalars
    truth = _default_values(settings)
    named = [name for _, name in components.named(settings)]
    hubble, matter = todays(settings.cosmology)
    implied = truth | {"mu_spin": 1, "H0": hubble, "Om0": matter, "w0": -1, "Xi0": 1}
    differences = [f"has {name}" for name in named if name not in _DEFAULT_MODEL]
    differences = ["has no spins" if one == "has none" else one for one in differences]
    is_marked = set(named) <= {*_DEFAULT_MODEL, "none"}
    differences += [
        f"excludes {name} = {implied[name]:g}"
        for name, (low, high) in scalars.bounds.items()
        if is_marked and name in implied and not low <= implied[name] <= high
    ]
    notes = []
    if differences:
        notes.append(
            "`gw.simulate` draws from another model than this analysis fits: from Power Law + Peak "
            f"with the default spins, where the analysis {listing(differences)}. To draw from its "
            "own, set `gw.simulate.draw_from: analysis`."
        )
    return None, {n: truth[n] for n in scalars.free if n in truth and is_marked}, notes


def _default_values(settings: GravitationalWaves) -> dict[str, float]:
    assert settings.simulate is not None
    for name, value in settings.simulate.truth.items():
        if name not in simulate.TRUTH or not isinstance(value, float):
            hint = suggest(name, simulate.TRUTH)
            raise InputError(f"{_KEY}: the default model has no number '{name}'. {hint}")
    truth = simulate.true_values(settings)
    shapes = constraints.beta_shapes(truth) if truth["sigma_chi"] > 0 else {"": 0}
    masses = 2 <= truth["mmin"] < truth["mmax"] <= 100 and truth["sigpp"] > 0 < truth["sigma_spin"]
    if not (masses and min(shapes.values()) > 0 and 0 <= truth["lam"] <= 1):
        raise InputError(f"{_KEY}: keep the values inside the model's default priors.")
    return truth


def _of_analysis(population: Population, points: np.ndarray) -> Choice:
    settings = population.settings
    assert settings.simulate is not None
    point = _true_point(population, points)
    log_weight, conversion = compiled.jit(population.log_weight), population.conversion

    @np.errstate(all="ignore")
    def log_density(sources: Arrays) -> np.ndarray:
        flat = conversion.without_extra(sources | {"prior": np.ones(len(sources["mass_1"]))})
        samples, rest = population.stored(conversion.convert(flat))
        return np.nan_to_num(
            np.array(log_weight(point, samples)) + rest, nan=-np.inf, neginf=-np.inf
        )

    truth = {
        column: float(one)
        for name, values in point.items()
        for column, one in zip(element_names(name, values.shape, 0), values.ravel(), strict=True)
    }
    model = simulate.Model(
        log_density,
        settings.z_max * (_FARTHEST if population.universe.is_fitted else 1),
        conversion,
        storage.digest(population.digests(), truth, population.prior.scalars.fixed),
    )
    note = "`gw.simulate` draws from this analysis's own model."
    given = settings.simulate.truth
    if chosen := [f"{n} = {v:.4g}" for n, v in truth.items() if n.split("[")[0] not in given]:
        note += f" {_KEY} lacks some values, so it takes {listing(chosen, 30)}."
    return model, truth, [note]


def _true_point(population: Population, points: np.ndarray) -> Arrays:
    """Each value is the config's, or else the built-in one, or else the middle of its prior."""
    prior, scalars = population.prior, population.prior.scalars
    assert population.settings.simulate is not None
    # The first of these that the constraints allow.
    median = np.median(points, axis=0)
    nearest = points[np.argmin(np.sum((points - median) ** 2, axis=1))]
    tried = np.array([np.zeros_like(median), median, nearest])
    middle = tried[np.argmax(np.isfinite(prior.compiled.log_densities(tried)))]
    point = {name: np.array(one, float) for name, one in prior.from_normal(middle).items()}
    for name in (n for part in population.parts if not part.source for n in part.limits):
        low, high = scalars.bounds.get(name, (0, 0))
        if name in point and low < simulate.TRUTH.get(name, low) < high:
            point[name] = np.array(simulate.TRUTH[name])
    for name, value in population.settings.simulate.truth.items():
        if name not in point and name not in scalars.fixed:
            raise InputError(
                f"{_KEY}: the model has no parameter '{name}'. {suggest(name, point)} To draw "
                "from Power Law + Peak, set `gw.simulate.draw_from: default`."
            )
        shape = tuple(prior.shapes.get(name, ()))
        try:
            values = np.broadcast_to(np.array(value, float), shape)
        except (TypeError, ValueError):
            raise InputError(f"{_KEY}: give '{name}' numbers in the shape {shape}.") from None
        low, high = scalars.bounds.get(name, (-np.inf, np.inf))
        if not np.all((values >= low) & (values <= high)):
            raise InputError(f"{_KEY}: keep '{name}' inside its prior, from {low:g} to {high:g}.")
        if name in point:
            point[name] = values
    if not scalars.allow(point):
        raise InputError(
            f"{_KEY}: the values must meet the constraints: {'; '.join(scalars.constraints)}. "
            "Give each of those parameters one."
        )
    return point
