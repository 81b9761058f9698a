"""Every config key, with its type, default and meaning. docs/config.md is generated from these."""

from shardwise.io.config.base import Section
from shardwise.io.config.gw import Column, GravitationalWaves, Prior, SamplingPrior, Simulation
from shardwise.io.config.schema import Cluster, Config, Refinement, Sampling
from shardwise.io.config.tables import Argument

__all__ = [
    "Argument",
    "Cluster",
    "Column",
    "Config",
    "GravitationalWaves",
    "Prior",
    "Refinement",
    "Sampling",
    "SamplingPrior",
    "Section",
    "Simulation",
]
