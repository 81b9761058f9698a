"""The description of a table's model, once it has been checked by rows or on the whole table."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from shardwise.core.space import Space
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.tables import deal
from shardwise.io.tables.binding import expected_names
from shardwise.io.tables.describe import describe as describe_arguments
from shardwise.io.tables.new_rows import typical
from shardwise.models import loading
from shardwise.models.description import Cost, Dependence, Description
from shardwise.models.dimensions import Dimensions
from shardwise.models.table import centring
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.initial import starts
from shardwise.models.table.predictions import fitted
from shardwise.models.table.program import Layout, Program
from shardwise.models.table.structure import Structure
from shardwise.models.table.survey import Survey
from shardwise.models.table.whole.search import Search
from shardwise.models.table.whole.traced import Whole
from shardwise.program import compiled
from shardwise.types import Json

_ROWS_NAMED, _MOST_CLIMBED = 200, 60
_SOLVER_STEPS, _SOLVER_CHAINS = 1000, 16
FEW_PARAMETERS = 30
"""Up to so many, the shards of a costly model climb to their modes."""
CLIMBS = {"chains": 8, "draws": 200}
SHORT_CHAINS = {"warmup": 50, "draws": 10, "max_tree_depth": 3}


@dataclass(frozen=True)
class Checked:
    model: BoundModel
    layout: Layout
    structure: Structure
    space: Space
    key: str
    """Changes if anything that the model reads does."""
    fingerprints: Json
    dimensions: Dimensions
    notes: list[str]
    warnings: list[str]
    shards: int
    cost: Cost
    style: str
    template: np.ndarray | None = None
    """Rows that the model runs on, unless it needs them all."""


def centring_of(survey: Survey, whole: Whole, layout: Layout, rows: np.ndarray) -> Json:
    """`rows` are a sample of the table."""
    if survey.earlier is not None:
        given = survey.earlier.get("centring") or {}
        return {n: one for n, one in given.items() if [*np.shape(one[0])] == layout.free.get(n)}
    sites = centring.hierarchical(whole, layout)
    if not sites or survey.config.effects.method == "global":
        return {}
    return centring.measured(survey.model, layout, sites, rows, survey.count / len(rows))


def description(survey: Survey, checked: Checked, search: Search | None) -> Description:
    config, model, layout = survey.config, checked.model, checked.layout
    binding, function, shapes = model.binding, model.function, checked.structure.shapes
    files, sources = list(map(str, survey.table.files)), loading.source_files(config, "model")
    program, code = Program(function, layout), loading.source_text(function)
    rows = survey.rows if checked.template is None else checked.template
    facts: Json = {
        "binding": binding.to_json(),
        "expected": expected_names(function, config),
        "rows": survey.count,
        "layout": asdict(layout),
        "style": checked.style,
        "has_solver": survey.has_solver,
        "fingerprints": checked.fingerprints,
    }
    arguments = describe_arguments(binding, survey.scan, is_concrete=model.concrete)
    levels = {n: binding.levels[binding.fields[binding.single[n]][0]] for n in binding.coded}
    summary: Json = {"levels": levels, "arguments": arguments}
    latent = [name for name in shapes if name in layout.free | layout.local]
    if config.mode != "each":
        observed = _observed(survey, program, checked)
        summary["data_identity"] = {"rows": survey.count, "observed": observed}
        some = survey.scan.anchors if checked.template is None else checked.template
        middling = typical(some, every_level=checked.style == "anchored")
        summary["prediction"] = {
            **{key: facts[key] for key in ("binding", "expected", "style")},
            "parameters": latent,
            "typical": middling,
            "code": sources,
            "source": storage.digest(code),
            "fingerprint": fitted.fingerprint(model, middling),
            "centring": layout.centring,
            "effects": _effects(survey, search, shapes) if search else {},
        }
    identity = [
        getattr(function, "__name__", ""),
        code,
        checked.key,
        storage.digest(facts["binding"]),
    ]
    dealing = [config.mode, config.group_by, config.stratify_by]
    found = Description(
        headline=f"{survey.count:,} rows",
        shards=checked.shards,
        space=checked.space,
        parameters={name: shapes[name] for name in latent},
        cost=checked.cost,
        sampler="laplace" if _climbs(config, checked) else "hmc",
        sampling=_sampling(config, checked.shards),
        files=dict.fromkeys([*files, *sources]),
        depends={
            "shards": Dependence(files, [binding.fields, dealing]),
            "samples": Dependence(sources, [identity, layout.centring]),
            "rounds": Dependence(values=config.effects.max_values if layout.local else None),
            "results": Dependence(values=[config.loo, storage.digest(vars(checked.dimensions))]),
        },
        facts=facts,
        derived=[*layout.derived, *layout.derived_local],
        improper=checked.structure.improper,
        has_gradients=True,
        starts=starts(config, program, model.arguments(rows)),
        arguments=arguments,
        notes=checked.notes,
        warnings=checked.warnings,
        summary=summary,
        dimensions=checked.dimensions,
    )
    return _with_solver(found, config) if survey.has_solver else found


def _with_solver(found: Description, config: Config) -> Description:
    """It is slowest far from the posterior, and gains nothing from many points at once."""
    note = (
        "The model has a loop of unknown length, such as an ODE solver, which each shard may have "
        "to repeat. So `shards: auto` takes as few as fit in memory."
    )
    cost = replace(found.cost, values=_SOLVER_STEPS * found.cost.values, points=_SOLVER_CHAINS)
    found = replace(found, cost=cost, notes=found.notes + ([] if config.shards else [note]))
    if config.sampler != "auto" or _asks_for_chains(config):
        return found
    if found.space.dimension <= FEW_PARAMETERS:
        return replace(found, sampler="laplace", sampling=found.sampling | CLIMBS)
    sampling = found.sampling | SHORT_CHAINS
    return replace(found, sampling=sampling, has_short_chains=True, refiner="chains")


def _effects(survey: Survey, search: Search, shapes: dict[str, list[int]]) -> Json:
    """The sites that have an element for each group or row, so that a new one can be drawn."""
    found, binding = {}, survey.model.binding
    for axes in search.candidates:
        name, axis = next(iter(axes.items()))
        own = {"axis": axis, "size": shapes[name][axis], "is_pooled": search.is_pooled(axes)}
        if name in search.indexed:
            at = binding.single[search.indexed[name][1]]
            found[name] = own | {"field": at, "last": survey.scan.sample[:, at].max()}
        elif shapes[name][axis] == survey.count == search.whole.rows:
            found[name] = own | {"field": None}
    return found


def _observed(survey: Survey, program: Program, checked: Checked) -> str | None:
    """Names what the model observes in the first rows. Evidence of y is not that of log y."""
    binding, first = checked.model.binding, min(_ROWS_NAMED, survey.count)
    if checked.template is None:
        every = survey.rows
    else:
        every = next(deal.pieces(survey.table, binding))[1][:_ROWS_NAMED]
        first = len(every)
        every = np.concatenate([every, checked.template]) if checked.style == "anchored" else every

    def values(x: Any) -> list[Any]:
        sites = program.trace(x, checked.model.arguments(every)).items()
        found = [
            site["value"]
            for name, site in sites
            if site.get("is_observed") and name not in program.layout.prior
        ]
        return [one[:first] if np.shape(one)[:1] == (len(every),) else one for one in found]

    with suppress(Exception):  # rows that are linked may not run apart from the others
        found = compiled.jit(values, briefly=True)(np.zeros(program.layout.dimension))
        flat = np.sort(np.concatenate([np.ravel(one) for one in found]).astype(float))
        return storage.digest([f"{one:.9g}" for one in flat]) if len(flat) else None
    return None


def _climbs(config: Config, checked: Checked) -> bool:
    """Whether a large shard is likely to be nearly normal, and no setting asks for chains."""
    is_large = config.subsample and checked.cost.is_subsampled
    return is_large and checked.layout.dimension <= _MOST_CLIMBED and not _asks_for_chains(config)


def _asks_for_chains(config: Config) -> bool:
    return bool(config.sampling.model_fields_set - {"initial_values", "chains"})


def _sampling(config: Config, shards: int) -> Json:
    """Enough chains in all to find a handful of modes, each of them more than once."""
    if config.sampler == "nuts":
        chains = int(np.clip(-(-32 // shards), 4, 8))
        return {"chains": chains, "warmup": 300, "draws": 200, "max_tree_depth": 7}
    return {"chains": 16, "warmup": 150, "draws": 100, "max_tree_depth": 5}
