"""Read and check a GW analysis before any job starts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from shardwise import limits
from shardwise.core.space import Space
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config import Config, GravitationalWaves
from shardwise.models import loading
from shardwise.models.description import Cost, Dependence, Description, Effort, resolve_shards
from shardwise.models.gw import components, symbols, universe
from shardwise.models.gw.cosmology import volume_table
from shardwise.models.gw.coverage import events as coverage
from shardwise.models.gw.facts import Facts
from shardwise.models.gw.likelihood import bias, trial
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.likelihood.population import Population, sites_of, traced
from shardwise.models.gw.likelihood.totals import CUT_KEYS
from shardwise.models.gw.prior import prior_choice
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.models.gw.reading.catalogue import Catalogue, read_catalogue
from shardwise.models.gw.reading.store import Store
from shardwise.models.gw.simulation import truth
from shardwise.program import compiled
from shardwise.types import Json

_MODEL_KEYS = {"mass", "spin", "redshift", "z_max", "cosmology", "spline_nodes", "precision"}
_MODEL_KEYS |= {"arguments", "mass_density", "population", "min_mass", "absolute_rate"}
_USUAL_WORK = 100  # operations for a sample at a point, under a built-in model
_UNFUSED = 30  # what one costs that is for a point alone
_EFFORT = Effort(serial_seconds=45, importance=6.5, chains=950, held_bytes=480, most_seconds=None)
_CHAINS = {"chains": 2, "warmup": 50, "draws": 40, "max_tree_depth": 4, "dense_mass": False}
_IN_STEP = {"chains": 32, "warmup": 40, "draws": 10, "max_tree_depth": 3}


def describe(config: Config, stores: Sequence[Path]) -> Description:
    settings = config.gw
    assert settings is not None
    parts = components.chosen(settings)
    own = [part for part in parts if part.source]
    with _users_code(parts):
        population, points, improper, notes = population_of(config, parts)
        simulated, true_values, of_truth = truth.choose(population, points)
    prior = population.prior

    catalogue = read_catalogue(settings, population.conversion.needs, Store(stores), simulated)
    source = ", ".join((settings.events or ["`gw.simulate`"])[:3])
    events, found = len(catalogue.events), catalogue.found
    sizes = [_size(event, settings) for event in catalogue.events]
    samples, is_corrected = sum(sizes), bias.is_corrected(settings, sizes)
    size = 8 * len(population.conversion.columns) * (samples + found)
    shards = resolve_shards(config, events, "events", source, size)
    if found < 10 * shards:
        raise InputError(
            f"{catalogue.source}: {found} found injections are too few for {shards} shards. "
            "Use at least 10 per shard."
        )
    if settings.absolute_rate and not catalogue.years:
        raise InputError(
            f"{catalogue.source}: `gw.absolute_rate` needs the years that the injections span. Set "
            "`gw.analysis_time`."
        )
    with _users_code(parts):
        uncovered = coverage.check(catalogue, population, points)
        given = prior.scalars.free if settings.prior_file else config.priors
        dtype = np.dtype(settings.precision)
        likelihood = CatalogueLikelihood(population, dtype, events, catalogue.years, is_corrected)
        findings = trial.check(likelihood, catalogue, points, source, given)
        facts, observed = (
            _facts(catalogue, findings.likelihood, uncovered),
            _observed(population, points),
        )
    reasons = catalogue.reasons + uncovered
    relative_cost = _relative_cost(findings.likelihood, samples + found)
    notes += of_truth + findings.notes + population.universe.notes + _idle_keys(population)
    notes += [note for part in parts for note in part.notes]
    if settings.population and prior.sites and prior.sites.factors:
        notes.append(
            f"The factor {', '.join(prior.sites.factors)} is part of the prior, which is "
            "normalised with it. Write a measurement as `numpyro.sample(..., obs=...)`."
        )
    if is_corrected:
        notes.append(
            "The likelihood is corrected for the bias of having few samples of each event "
            "(`gw.correct_bias`). What may be left of it is in the Monte Carlo error."
        )
    if catalogue.years is None:
        notes.append("There is no merger rate, because `gw.analysis_time` is not known.")
    notes += [f"The result will be untrusted. {reason}" for reason in reasons]

    code = [file for part in own for file in loading.files_of(part.name)]
    data = [
        storage.digest([[event["name"], event["digest"]] for event in catalogue.events]),
        storage.digest([[one["size"], one["digest"]] for one in catalogue.injections]),
        storage.digest([event["size"] for event in facts["events"]], catalogue.generated),
    ]
    model = settings.model_dump(include=_MODEL_KEYS) | prior.scalars.to_json()
    form: Json = {"correct_bias": True} if is_corrected else {}
    form |= {"absolute_rate": catalogue.years} if settings.absolute_rate else {}
    values, by_chains = (samples + found) / shards, not prior.compiled.is_normal
    identity = [prior.axes, facts["prior"]["priors"]]
    if prior.sites:  # whose map to the parameters is in the code
        identity += [[storage.file_hash(Path(file)) for file in code], settings.arguments]
    of_products = settings.model_dump(include={"reference_redshift", "mass_bins"})
    stated = settings.model_dump(include={"columns"})
    return Description(
        headline=f"{events} events with {samples:,} samples, {found:,} found injections",
        shards=shards,
        space=Space(
            prior.axes,
            points.mean(axis=0).tolist(),
            (1 / points.var(axis=0)).tolist(),
            storage.digest(*identity),
        ),
        parameters=prior.shapes,
        cost=Cost(values * relative_cost, size / shards, findings.seconds * values),
        effort=_EFFORT,
        sampler="hmc" if by_chains else "smc",
        sampling=_IN_STEP if by_chains else _CHAINS,
        files=catalogue.hashes | dict.fromkeys([*code, *filter(None, [settings.prior_file])]),
        depends={
            "shards": Dependence(values=[data, population.conversion.columns, stated]),
            "samples": Dependence(code, [model, form, population.digests() if own else None]),
            "rounds": Dependence(values=settings.model_dump(include=set(CUT_KEYS))),
            "results": Dependence(values=[catalogue.years, facts["extent"], of_products, reasons]),
        },
        facts=facts,
        derived=prior.sites.derived if prior.sites else [],
        improper=improper,
        refiner="chains" if by_chains else "either" if prior.sites else "importance",
        has_short_chains=True,
        loglike=["log_likelihood", "variance", "selection"],
        cut_advice="Loosen a cut on the likelihood, such as `gw.max_variance`.",
        groups=_groups(population),
        symbols=_symbols(population),
        notes=catalogue.notes + notes,
        warnings=findings.warnings,
        summary=prior.scalars.to_json()
        | {
            "truth": true_values,
            "data_identity": dict(zip(["events", "injections", "sample counts"], data, strict=True))
            | observed
            | form,
        },
    )


def _users_code(parts: list[components.Component]) -> AbstractContextManager[None]:
    sources = [part.source for part in parts if part.source]
    return loading.users_code(sources[0]) if sources else nullcontext()


def population_of(
    config: Config, parts: list[components.Component]
) -> tuple[Population, np.ndarray, list[str], list[str]]:
    """With draws from its prior, the sites that leave that improper, and notes."""
    settings = config.gw
    assert settings is not None
    sites = sites_of(settings, parts, [])
    scalars, notes = prior_choice.resolve(parts, config, sites.shapes if sites else {})
    if sites and sites.shapes.keys() & scalars.each.keys():
        sites = sites_of(settings, parts, scalars.each)
    prior = JointPrior(scalars, sites)
    if len(prior.axes) > limits.MAX_PARAMETERS:
        raise InputError(
            f"`gw`: the population has {len(prior.axes):,} parameters, and the limit is "
            f"{limits.MAX_PARAMETERS:,}. Use fewer bins or nodes."
        )
    population = traced(settings, parts, prior, volume_table(settings.z_max, settings.cosmology))
    prior, points, improper = prior.explored()
    return replace(population, prior=prior), points, improper, notes


def _observed(population: Population, points: np.ndarray) -> dict[str, str]:
    """Names the data of the observed sites. A value that changes with the point is none."""
    prior = population.prior
    if not (prior.sites and population.observed):
        return {}
    given = prior.sites.given

    def observed(x: jax.Array) -> list[Any]:
        trace = given(prior.from_normal(x) | prior.scalars.fixed).trace
        return [trace[name]["value"] for name in population.observed]

    at = compiled.at_each(observed, briefly=True)
    values = np.hstack([np.reshape(one, (16, -1)) for one in at(points[:16])])
    shown = [f"{one[0]:.9g}" if np.all(one == one[0]) else "" for one in values.T]
    return {"observed": storage.digest(sorted(shown))}


def _groups(population: Population) -> dict[str, list[str]]:
    """By the key of the component that they belong to."""
    groups: dict[str, list[str]] = {}
    for part in population.parts:
        groups.setdefault(part.key, []).extend(
            n for n in part.limits if n in population.prior.shapes
        )
    cosmic = [name for name in universe.LIMITS if name in population.prior.shapes]
    groups.setdefault("redshift", []).extend(cosmic * population.universe.is_fitted)
    return {title: names for title, names in groups.items() if names}


def _symbols(population: Population) -> dict[str, str]:
    is_beta = any("alpha_chi" in one for part in population.parts for one in part.constraints)
    known = symbols.PARAMETERS | (symbols.OF_BETA_MAGNITUDES if is_beta else {})
    return {name: known[name] for name in _conventional(population) if name in known}


def _conventional(population: Population) -> list[str]:
    """The names that mean what they do in papers. A user's `beta` may be anything."""
    built_in = [name for part in population.parts if not part.source for name in part.limits]
    return [*built_in, *universe.LIMITS]


def _relative_cost(likelihood: CatalogueLikelihood, samples: int) -> int:
    """How many times the cost of a built-in model. It is counted, for it must not vary by run."""
    of_pair, of_point = likelihood.population.staged.work
    slowing = 10 if likelihood.population.as_written else 1
    work = slowing * of_pair + _UNFUSED * of_point / max(samples, 10**5)
    return max(int(work / _USUAL_WORK), 1)


def _idle_keys(population: Population) -> list[str]:
    settings, notes = population.settings, []
    if settings.spline_nodes and settings.mass != "power_law_spline":
        notes.append("`gw.spline_nodes` applies to nothing: it is for `mass: power_law_spline`.")
    for key in (
        sorted(settings.model_fields_set & components.BUILT_IN.keys())
        if settings.population
        else ()
    ):
        notes.append(f"`gw.{key}` applies to nothing: `gw.population` takes its place.")
    for name, column in settings.columns.items():
        if name not in population.modelled and "included" in (
            column.sampling_prior,
            column.selection,
        ):
            raise InputError(
                f"`gw.columns.{name}` is included in a `prior`, but the population does not read "
                "it. Give it a density there."
            )
        if name not in population.modelled:
            notes.append(
                f"The population does not read `{name}`, which so follows its sampling prior."
            )
    return notes


def _size(event: Json, settings: GravitationalWaves) -> int:
    return int(min(event["size"], settings.max_samples or event["size"]))


def _facts(catalogue: Catalogue, likelihood: CatalogueLikelihood, uncovered: list[str]) -> Facts:
    ranges = [piece["extent"] for piece in catalogue.injections if piece["size"]]
    population = likelihood.population
    sites = population.prior.sites
    return {
        "prior": population.prior.scalars.to_json(),
        "log_kept_fraction": population.prior.log_kept_fraction,
        "centre": sites.centre.tolist() if sites else [],
        "spread": sites.spread.tolist() if sites else [],
        "volume": np.array(population.universe.volume).tolist(),
        "modelled": population.modelled,
        "subpopulations": population.subpopulations,
        "as_written": population.as_written,
        "precision": likelihood.dtype.name,
        "log_offset": population.log_offset,
        "is_corrected": likelihood.is_corrected,
        "has_custom": bool(population.source),
        "fingerprint": population.fingerprint().to_json() if population.source else None,
        "events": [
            {
                "name": event["name"],
                "path": event["path"],
                "file": event["file"],
                "size": _size(event, likelihood.settings),
                "analysis": event.get("analysis", ""),
            }
            for event in catalogue.events
        ],
        "injections": [piece["path"] for piece in catalogue.injections if piece["size"]],
        "injection_files": {
            file: [piece["path"] for piece in pieces]
            for file, pieces in catalogue.injection_files.items()
        },
        "reasons": catalogue.reasons,
        "uncovered": uncovered,
        "found": catalogue.found,
        "generated": catalogue.generated,
        "years": catalogue.years,
        "extent": {
            name: [min(one[name][0] for one in ranges), max(one[name][1] for one in ranges)]
            for name in ranges[0].keys() - {"prior"}
        },
    }
