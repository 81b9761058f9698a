"""The likelihood of a population from stored draws: Σᵢ log mean_j p(θᵢⱼ | Λ) / prior(θᵢⱼ)."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from shardwise.core.density import Density, Prior, Shard, Term
from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.models import loading
from shardwise.models.analysis import Functions
from shardwise.models.base import Likelihood
from shardwise.models.description import Cost, Dependence, Description
from shardwise.models.sites import site_log_prob
from shardwise.models.table import structure
from shardwise.models.table.program import Layout, Program
from shardwise.program import compiled
from shardwise.program.fingerprint import Fingerprint
from shardwise.program.kernels import montecarlo
from shardwise.types import Arrays, Json, Parameters, Values

FOLDS = 4
"""Each fit's draws are cut into this many runs, whose disagreement measures Monte Carlo error."""
_THINNED_SAMPLES, _VALUES_AT_ONCE = 64, 2**16
_SECONDS_PER_SAMPLE = 1e-8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Reweighted(Term):
    """A shard has each fit's draws by (dataset, fold, draw), and their `counts` by fold."""

    function: compiled.Function
    """From the population's parameters and one draw of a fit, to its log-density."""

    is_sum = False

    def statistics(self, prepared: Parameters, shard: Any) -> Values:
        at_points = jax.vmap(self.function.__call__, (0, None))

        def of_dataset(draws: Any) -> tuple[jax.Array, ...]:
            log_weights = jax.vmap(jax.vmap(partial(at_points, prepared)))(draws["values"])
            log_weights -= draws["log_prior"][..., None]
            top = jax.lax.stop_gradient(jnp.maximum(log_weights.max(axis=(0, 1)), -1e30))
            weights = jnp.where(draws["used"][..., None], jnp.exp(log_weights - top), 0)
            return weights.sum(axis=1), (weights * weights).sum(axis=1), top

        counts, draws = shard["counts"], shard["draws"]
        size = draws["used"][0].size * len(next(iter(prepared.values())))
        together = int(np.clip(_VALUES_AT_ONCE // size, 1, len(counts)))
        first, second, scale = jax.lax.map(of_dataset, draws, batch_size=together)
        scale = jnp.where(counts[:, :1] > 0, scale, 0).sum(axis=0)
        total, variance = montecarlo.log_means(first.sum(1), second.sum(1), counts.sum(1))
        folds = jax.vmap(montecarlo.log_means, 1, 1)(first, second, counts)[0] + scale[:, None]
        return {"log_likelihood": total + scale, "variance": variance, "folds": folds}


class PopulationLikelihood(Likelihood):
    def __init__(self, function: Callable[..., Any], given: Description) -> None:
        assert given.fits is not None
        self.program = Program(function, Layout(**given.facts["population"]))
        self._shapes = given.parameters, given.facts["linked"]
        self._most_datasets = -(-len(given.fits.datasets) // given.shards)

    @cached_property
    def density(self) -> Density:
        def log_density(parameters: Parameters, values: Parameters) -> jax.Array:
            model = handlers.substitute(self.program.function, data=parameters | values)
            trace = handlers.trace(model).get_trace()
            return jnp.asarray(sum(site_log_prob(trace[name]).sum() for name in values))

        x = np.zeros(self.program.layout.dimension)
        prior = Prior(compiled.trace(lambda x: self.program.prior(x, {}), x))
        like = [{name: np.zeros(shape) for name, shape in own.items()} for own in self._shapes]
        return Density(prior, {"fits": Reweighted(compiled.trace(log_density, *like))})

    def shard(self, arrays: Arrays, meta: Json, most_draws: int | None = None) -> Shard:
        """Spare datasets and draws give every shard one shape. They are copies of real ones."""
        fitted, total = np.flatnonzero(arrays["fitted"]), arrays["log_prior"][0].size
        if not len(fitted):
            raise InputError(f"Every fit in one job failed: {meta['failures']}. Correct the data.")
        sets = max(self._most_datasets, len(fitted))
        folds = np.array_split(np.linspace(0, total - 1, most_draws or total).astype(int), FOLDS)
        places = np.array([np.resize(one, len(folds[0])) for one in folds])
        counts = np.outer(np.arange(sets) < len(fitted), list(map(len, folds)))

        def laid_out(values: np.ndarray) -> np.ndarray:
            return values.reshape(-1, total, *values.shape[3:])[np.resize(fitted, sets)][:, places]

        draws = {
            "values": {name: laid_out(arrays[f"draws/{name}"]) for name in self._shapes[1]},
            "log_prior": laid_out(arrays["log_prior"]),
            "used": np.arange(places.shape[1]) < counts[..., None],
        }
        return {"fits": {"draws": draws, "counts": counts.astype(float)}}

    def shard_to_sample(self, arrays: Arrays, meta: Json) -> Shard:
        return self.shard(arrays, meta, _THINNED_SAMPLES)


def describe(config: Config, functions: Functions, fits: Description) -> Description:
    """Turn the description of the per-dataset fits into that of the population over them."""
    assert fits.fits is not None
    function = loading.load_function(config, "population", functions)
    file = loading.file_of(function)
    with loading.users_code(file, "A population model takes no arguments."):
        traced = structure.discover(function, lambda _: {}, {})
        found = traced.structure
        linked = [name for name in found.layout.free if name in fits.parameters]
        _check_links(file, found, linked, fits.parameters)
        free = {name: shape for name, shape in found.layout.free.items() if name not in linked}
        layout = replace(found.layout, free=free, prior=[*free, *found.observed])
        structure.check_size(file, layout)
        derived = _check_order(file, function, linked)
        program = Program(function, replace(layout, derived=derived))
        space = structure.space_of(structure.prior_draws(program, {}), layout, found.improper)

    sources = loading.source_files(config, "population")
    note = "The log-evidence is a log Bayes factor: the population against the independent fits."
    draws = (config.sampling.chains or 4) * (config.sampling.draws or 1000)
    samples = draws * len(fits.fits.datasets) / fits.shards
    code = [getattr(function, "__name__", ""), loading.source_text(function)]
    of_fits = fits.depends["fits"]
    fingerprints = fits.facts["fingerprints"] | {
        "population": Fingerprint([traced.named]).to_json()
    }
    return replace(
        fits,
        space=space,
        parameters={name: found.shapes[name] for name in free},
        derived=derived,
        improper=[*found.improper, *(name for name in fits.improper if name in linked)],
        sampling={"chains": 4, "warmup": 150, "draws": 100, "max_tree_depth": 6},
        sampler="nuts",
        has_gradients=False,
        # The fits do not exist yet, so this cost is not measured on them.
        cost=Cost(
            fits.cost.values + samples,
            fits.cost.bytes + 8 * samples * (fits.space.dimension + 1),
            fits.cost.seconds + _SECONDS_PER_SAMPLE * samples * len(linked),
        ),
        notes=[*fits.notes, note],
        files=fits.files | dict.fromkeys(sources),
        fits=replace(fits.fits, linked=linked),
        facts=fits.facts
        | {"population": asdict(program.layout), "fingerprints": fingerprints}
        | {"linked": {name: found.shapes[name] for name in linked}},
        depends=fits.depends
        | {
            "fits": Dependence(of_fits.files, [of_fits.values, linked]),
            "samples": Dependence(sources, [code, traced.digests]),
        },
    )


def _check_links(
    file: str, found: structure.Structure, linked: list[str], per_dataset: dict[str, list[int]]
) -> None:
    if not linked or found.layout.discrete:
        raise InputError(
            f"{file}: the population model must sample a parameter of the per-dataset model "
            f"({', '.join(per_dataset)}) under the same name, and have no discrete sites."
        )
    for name in linked:
        if found.shapes[name] != per_dataset[name]:
            raise InputError(
                f"{file}: site '{name}' has shape {found.shapes[name]} here, and "
                f"{per_dataset[name]} in the per-dataset model. Describe one dataset, without a "
                "plate over datasets."
            )


def _check_order(file: str, function: Callable[..., Any], linked: list[str]) -> list[str]:
    """Refuse hyperpriors that depend on linked sites. Returns the derived sites that do not."""
    names = [f"latent {name}" for name in linked]
    traced = structure.discover(function, lambda _: {}, dict.fromkeys(names, np.float64(0)))
    found, as_one_row = traced.structure, dict.fromkeys(names, np.array(1))
    reached = {name for (name, _), mark in traced.marks(as_one_row).items() if mark & 1}
    for name in [*found.layout.free, *found.observed]:
        if name in reached and name not in linked:
            raise InputError(
                f"{file}: site '{name}' depends on a per-dataset parameter. Give the per-dataset "
                "parameters their distribution with `numpyro.sample` alone, after the others."
            )
    return [name for name in found.shapes if name not in reached and name not in found.layout.free]
