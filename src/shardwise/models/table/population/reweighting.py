"""The likelihood of a population from stored draws: Σᵢ log mean_j p(θᵢⱼ | Λ) / prior(θᵢⱼ)."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from shardwise.core.density import Density, Parameters
from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.models import loading
from shardwise.models.analysis import Functions
from shardwise.models.description import Cost, Dependence, Description
from shardwise.models.table import structure
from shardwise.models.table.population.model import FOLDS
from shardwise.models.table.program import Layout, Program, site_log_prob
from shardwise.numerics import blocks
from shardwise.program.fingerprint import Fingerprint
from shardwise.program.kernels import montecarlo
from shardwise.types import Arrays, Json

_THINNED_SAMPLES = 64
_SECONDS_PER_SAMPLE = 1e-8


class PopulationDensity(Density):
    """`linked` names the sites that the population shares with the per-dataset model."""

    def __init__(self, program: Program, linked: list[str], most_datasets: int) -> None:
        self.program, self.linked, self.most_datasets = program, linked, most_datasets

    @classmethod
    def from_description(cls, function: Callable[..., Any], given: Description) -> Self:
        assert given.fits is not None
        most = -(-len(given.fits.datasets) // given.shards)
        return cls(Program(function, Layout(**given.facts["population"])), given.fits.linked, most)

    def load(self, arrays: Arrays, meta: Json) -> Any:
        fitted = arrays["fitted"]
        datasets, draws = int(fitted.sum()), arrays["log_prior"][0].size
        if datasets == 0:
            raise InputError(f"Every fit in one job failed: {meta['failures']}. Correct the data.")
        samples = {
            "values": {
                name: (values := arrays[f"draws/{name}"][fitted]).reshape(-1, *values.shape[3:])
                for name in self.linked
            },
            "log_prior": arrays["log_prior"][fitted].ravel(),
        }
        sets = max(self.most_datasets, datasets)
        folds = np.diff(np.linspace(0, draws, FOLDS + 1).astype(int)).tolist()
        index, used, owner = blocks.lay_out(folds * datasets, blocks.count_blocks(folds * sets))
        real = np.arange(sets) < datasets
        thinned = np.linspace(0, draws - 1, _THINNED_SAMPLES).astype(int)
        thinned = np.minimum(np.arange(sets), datasets - 1)[:, None] * draws + thinned
        return {
            "samples": jax.tree.map(lambda leaf: leaf[index], samples) | {"used": used},
            "owner": owner,
            "counts": np.outer(real, folds).astype(float),
            "thinned": jax.tree.map(lambda leaf: leaf[thinned], samples),
        }

    def constrain(self, x: jax.Array) -> Parameters:
        return self.program.values(x, {}, self.program.layout.free)

    def report(self, x: jax.Array) -> Parameters:
        layout = self.program.layout
        return self.program.values(x, {}, [*layout.free, *layout.derived])

    def log_prior(self, x: jax.Array) -> jax.Array:
        return self.program.log_prior(x, {})

    def statistics(self, parameters: Parameters, shard: Any) -> dict[str, jax.Array]:
        def weigh(tile: Any) -> jax.Array:
            log_weights = jax.vmap(self._log_weights, (0, None), -1)(parameters, tile)
            return jnp.where(tile["used"][..., None], jnp.exp(log_weights), 0.0)

        counts = shard["counts"]
        points = len(next(iter(parameters.values())))
        sums = montecarlo.block_sums(weigh, shard["samples"], points)
        sums = montecarlo.set_sums(sums, shard["owner"], counts.size)
        first, second = (part.reshape(*counts.shape, points) for part in sums)
        total, variance = montecarlo.log_means(first.sum(1), second.sum(1), counts.sum(1))
        folds = jax.vmap(montecarlo.log_means, 1, 1)(first, second, counts)[0]
        return {"log_likelihood": total, "variance": variance, "folds": folds}

    def smooth_log_likelihood(self, parameters: Parameters, shard: Any) -> jax.Array:
        log_sums = jax.nn.logsumexp(self._log_weights(parameters, shard["thinned"]), axis=1)
        return jnp.where(shard["counts"][:, 0] > 0, log_sums, 0.0).sum()

    def chunk(self, shard: Any) -> int:
        return 32

    def _log_weights(self, parameters: Parameters, samples: Any) -> jax.Array:
        def log_density(values: Parameters) -> jax.Array:
            model = handlers.substitute(self.program.function, data=parameters | values)
            trace = handlers.trace(model).get_trace()
            return jnp.asarray(sum(site_log_prob(trace[name]).sum() for name in self.linked))

        return jax.vmap(jax.vmap(log_density))(samples["values"]) - samples["log_prior"]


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
        whole = Program(function, found.layout)
        derived = _check_order(file, function, linked)
        fingerprint = whole.log_prior(jnp.linspace(0.1, 0.4, found.layout.dimension), {})
        program = Program(function, replace(layout, derived=derived))
        space = structure.space_of(structure.prior_draws(program, {}), layout, found.improper)

    sources = loading.source_files(config, "population")
    note = "The log-evidence is a log Bayes factor: the population against the independent fits."
    draws = (config.sampling.chains or 4) * (config.sampling.draws or 1000)
    samples = draws * len(fits.fits.datasets) / fits.shards
    code = [getattr(function, "__name__", ""), loading.source_text(function)]
    of_fits = fits.depends["fits"]
    fingerprints = fits.facts["fingerprints"] | {"population": Fingerprint([traced]).to_json()}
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
        facts=fits.facts | {"population": asdict(program.layout), "fingerprints": fingerprints},
        depends=fits.depends
        | {
            "fits": Dependence(of_fits.files, [of_fits.values, linked]),
            "samples": Dependence(sources, [code, f"{fingerprint:.7g}", traced.digests]),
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
