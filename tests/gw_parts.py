"""A population from its settings alone, and its kernel's values at any samples."""

from functools import partial

import jax
import numpy as np

from shardwise.models.gw import components, describe
from shardwise.program.chunks import in_chunks
from shardwise.program.staging.stages import Staged, narrowed


def population_of(config):
    """With draws from its prior."""
    return describe.population_of(config, components.chosen(config.gw))[:2]


def density(staged, points, samples, dtype=np.float64):
    """By (sample, point). Any numbers of those share one compilation."""
    inputs = inputs_of(staged, samples, dtype)

    def at(points):
        prepared = [narrowed(np.array(one), dtype) for one in _prepared(staged.prepare, points)]
        return in_chunks(partial(weights, staged.weigh, prepared), inputs, 2048).T

    return in_chunks(at, jax.tree.map(np.float64, points), 8).T


def inputs_of(staged, samples, dtype):
    return jax.tree.map(lambda one: narrowed(one, dtype), staged.features(samples))


@jax.jit
def _prepared(prepare, points):
    return prepare(points, np.float64)


@partial(jax.jit, static_argnums=0)
def weights(weigh, prepared, inputs):
    exponent, product, _ = weigh(prepared, inputs)
    return jax.numpy.exp(exponent.astype(float)) * product


def of_part(population, part, parameters, columns):
    """One component's staged density, which for the redshift includes the volume."""

    def log_density(point, dataset):
        point = population.prior.scalars.fixed | point
        if "mass_ratio" in dataset:
            dataset["mass_2"] = dataset["mass_1"] * dataset["mass_ratio"]
        volume = part.key == "redshift" and population.universe.log_volume(
            point, dataset["redshift"]
        )
        return part.log_rate(point, dataset) + volume

    return Staged(log_density, dict.fromkeys(parameters, ()), list(columns))
