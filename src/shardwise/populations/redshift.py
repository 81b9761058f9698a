"""How the merger rate changes with redshift: log ψ(z), up to a constant."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from shardwise.populations.shapes import Dataset


def power_law_redshift(dataset: Dataset, lamb: Any) -> Array:
    """ψ(z) = (1 + z)^λ (Fishbach, Holz & Farr 2018)."""
    return lamb * jnp.log1p(dataset["redshift"])


def madau_dickinson(dataset: Dataset, gamma: Any, kappa: Any, z_peak: Any) -> Array:
    """Shaped like the star-formation history (Madau & Dickinson 2014).

    ψ(z) = (1 + z)^γ / [1 + ((1 + z) / (1 + z_peak))^κ]
    """
    log_1pz = jnp.log1p(dataset["redshift"])
    return gamma * log_1pz - jnp.log(1 + jnp.exp(kappa * (log_1pz - jnp.log1p(z_peak))))
