"""Read and check a GW analysis before any job starts."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from shardwise import storage
from shardwise.config import Config, GravitationalWaves
from shardwise.errors import InputError, suggest
from shardwise.gw import components, constraints, prior_choice, simulate, trial
from shardwise.gw.cosmology import volume_table
from shardwise.gw.density import GWDensity
from shardwise.gw.facts import Facts
from shardwise.gw.population import Population
from shardwise.gw.priors import Priors
from shardwise.gw.reading.catalogue import Catalogue, read_catalogue
from shardwise.gw.reading.store import Store
from shardwise.model import loading
from shardwise.model.description import Cost, Dependence, Description, Space, resolve_shards
from shardwise.numerics.lattice import even_quantiles

_MODEL_KEYS = {"mass", "spin", "redshift", "z_max", "cosmology", "spline_nodes", "precision"}
_MODEL_KEYS |= {"arguments", "mass_density"}
_CUT_KEYS = {"max_variance", "min_event_ess", "min_injection_ess"}
_CUSTOM_COST = 30  # roughly, of a user's component against ours
_CHAINS = {"chains": 2, "warmup": 50, "draws": 40, "max_tree_depth": 4, "dense_mass": False}
_SIMULATED_MODEL = [["power_law_peak"], ["default"], ["power_law"]]


def describe(config: Config, stores: Sequence[Path]) -> Description:
    settings = config.gw
    assert settings is not None
    parts = components.chosen(settings)
    prior, notes = prior_choice.resolve(parts, config)
    population = Population(parts, prior, volume_table(settings.z_max, settings.cosmology))
    kept, points = _explore_prior(prior)
    density = GWDensity(settings, population, float(np.log(kept)))
    truth = _truth(settings, prior.free)

    catalogue = read_catalogue(settings, population.needs, Store(stores))
    source = ", ".join((settings.events or ["`gw.simulate`"])[:3])
    facts = _facts(catalogue, density)
    events, found = len(catalogue.events), catalogue.found
    samples = sum(event["size"] for event in facts["events"])
    size = 8 * len(population.columns) * (samples + found)
    shards = resolve_shards(config, events, "events", source, size)
    if found < 10 * shards:
        raise InputError(
            f"{settings.injections}: {found} found injections are too few for {shards} shards. "
            "Use at least 10 per shard."
        )
    custom = [part for part in parts if isinstance(part, components.Custom)]
    with loading.users_code(custom[0].source) if custom else nullcontext():
        given = prior.free if settings.prior_file else config.priors
        findings, seconds = trial.check(density, catalogue, points, source, given)
    notes += findings
    notes += [note for part in custom for note in part.notes]
    if catalogue.years is None:
        notes.append("There is no merger rate, because `gw.analysis_time` is not known.")
    if settings.spline_nodes and settings.mass != "power_law_spline":
        notes.append("`gw.spline_nodes` applies to nothing: it is for `mass: power_law_spline`.")
    if config.start_from and not settings.simulate:
        notes.append(
            "If you have added events, the injections need replacing too: they must cover all the "
            "time that was searched, with the same threshold."
        )

    code = [file for part in custom for file in loading.files_of(part.reference)]
    data = [
        storage.digest([[event["name"], event["digest"]] for event in catalogue.events]),
        storage.digest([[one["size"], one["digest"]] for one in catalogue.injections]),
        storage.digest([event["size"] for event in facts["events"]], catalogue.generated),
    ]
    model = settings.model_dump(include=_MODEL_KEYS) | prior.to_json()
    names, values = prior.free, (samples + found) / shards
    return Description(
        headline=f"{events} events with {samples:,} samples, {found:,} found injections",
        shards=shards,
        space=Space(
            names,
            points.mean(axis=0).tolist(),
            (1 / points.var(axis=0)).tolist(),
            storage.digest(names, prior.to_json()["priors"]),
        ),
        parameters={name: [] for name in names},
        cost=Cost(values * (_CUSTOM_COST if custom else 1), size / shards, seconds * values),
        sampler="smc",
        sampling=_CHAINS,
        files=catalogue.hashes | dict.fromkeys([*code, *filter(None, [settings.prior_file])]),
        depends={
            "shards": Dependence(values=[data, population.columns]),
            "samples": Dependence(code, model),
            "rounds": Dependence(values=settings.model_dump(include=_CUT_KEYS)),
            "results": Dependence(values=[catalogue.years, facts["extent"]]),
        },
        facts=facts,
        has_rough_shards=True,
        loglike=["log_likelihood", "variance", "selection"],
        cut_advice="Loosen a cut on the likelihood, such as `gw.max_variance`.",
        notes=catalogue.notes + notes,
        summary=prior.to_json()
        | {
            "truth": truth,
            "data_identity": dict(
                zip(["events", "injections", "sample counts"], data, strict=True)
            ),
        },
    )


def _facts(catalogue: Catalogue, density: GWDensity) -> Facts:
    ranges, population = [piece["extent"] for piece in catalogue.injections], density.population
    return {
        "prior": population.priors.to_json(),
        "log_kept_fraction": density.log_kept_fraction,
        "volume": np.array(population.volume).tolist(),
        "modelled": sorted(population.modelled),
        "has_custom": population.has_custom,
        "events": [
            {
                "name": event["name"],
                "path": event["path"],
                "size": min(event["size"], density.settings.max_samples or event["size"]),
                "analysis": event.get("analysis", ""),
            }
            for event in catalogue.events
        ],
        "injections": [piece["path"] for piece in catalogue.injections if piece["size"]],
        "found": catalogue.found,
        "generated": catalogue.generated,
        "years": catalogue.years,
        "extent": {
            name: [min(one[name][0] for one in ranges), max(one[name][1] for one in ranges)]
            for name in ranges[0].keys() - {"prior"}
        },
    }


def _truth(settings: GravitationalWaves, free: list[str]) -> dict[str, float]:
    if not settings.simulate:
        return {}
    for name in settings.simulate.truth.keys() - simulate.TRUTH.keys():
        hint = suggest(name, simulate.TRUTH)
        raise InputError(f"`gw.simulate.truth`: the simulation has no parameter '{name}'. {hint}")
    truth = simulate.true_values(settings)
    shapes = constraints.beta_shapes(truth) if truth["sigma_chi"] > 0 else {"": 0}
    masses = 2 <= truth["mmin"] < truth["mmax"] <= 100 and truth["sigpp"] > 0 < truth["sigma_spin"]
    if not (masses and min(shapes.values()) > 0 and 0 <= truth["lam"] <= 1):
        raise InputError("`gw.simulate.truth`: keep the values inside the model's default priors.")
    models = [settings.models(key) for key in components.BUILT_IN]
    same = all(one in (own, ["none"]) for one, own in zip(models, _SIMULATED_MODEL, strict=True))
    return {name: truth[name] for name in free if name in truth} if same else {}


def _explore_prior(prior: Priors) -> tuple[float, np.ndarray]:
    """The fraction of the prior's box that its constraints keep, and points from that part."""
    quantiles = even_quantiles(2**17, len(prior.free))
    points = ndtri(quantiles.clip(1e-12, 1 - 1e-12))
    with np.errstate(all="ignore"):
        kept = prior.allow(prior.from_normal(points))
    if kept.sum() < 500:
        spins = (
            " (`alpha_chi` and `beta_chi` are the Beta shapes that `mu_chi` and `sigma_chi` give)"
        )
        listed = "; ".join(prior.constraints)
        raise InputError(
            f"`priors`: almost no values meet the constraints: {listed}"
            f"{spins * ('_chi' in listed)}. Change those priors."
        )
    return float(kept.mean()), points[kept]
