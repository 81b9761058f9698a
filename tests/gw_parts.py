"""A population from its settings alone, and its kernel's values at any samples."""

import jax
import numpy as np

from shardwise.models.gw import components, describe
from shardwise.program.staging.stages import Staged, narrowed


def population_of(config):
    """With draws from its prior."""
    return describe.population_of(config, components.chosen(config.gw))[:2]


def kernel(staged, points, samples, dtype=np.float64):
    """A function from the points to the density by (sample, point)."""
    inputs = jax.tree.map(lambda one: narrowed(one, dtype), staged.features(samples))

    def density(points):
        exponent, product, _ = staged.weigh(staged.prepare(points, dtype), inputs)
        return jax.numpy.exp(exponent.astype(float)) * product

    return density


def of_part(population, part, points, samples, dtype=np.float64):
    """One component's density, which for the redshift includes the volume."""

    def log_density(point, dataset):
        point = population.prior.scalars.fixed | point
        if "mass_ratio" in dataset:
            dataset["mass_2"] = dataset["mass_1"] * dataset["mass_ratio"]
        volume = part.key == "redshift" and population.universe.log_volume(
            point, dataset["redshift"]
        )
        return part.log_rate(point, dataset) + volume

    return kernel(
        Staged(log_density, dict.fromkeys(points, ()), list(samples)), points, samples, dtype
    )
