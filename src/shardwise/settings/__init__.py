"""Every config key, with its type, default and meaning. docs/config.md is generated from these."""

from shardwise.settings.base import Section
from shardwise.settings.config import Cluster, Config, Refinement, Sampling
from shardwise.settings.gw import GravitationalWaves, Prior, SamplingPrior, Simulation
from shardwise.settings.tables import Argument

__all__ = [
    "Argument",
    "Cluster",
    "Config",
    "GravitationalWaves",
    "Prior",
    "Refinement",
    "Sampling",
    "SamplingPrior",
    "Section",
    "Simulation",
]
