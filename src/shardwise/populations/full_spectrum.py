"""One mass distribution for neutron stars and black holes."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from shardwise.populations.shapes import Dataset, power_law, truncated_normal

LIGHTEST, HEAVIEST = 0.5, 350.0


def fullpop(
    dataset: Dataset,
    *,
    alpha_1: Any,
    alpha_dip: Any,
    alpha_2: Any,
    NSmin: Any,
    NSmax: Any,
    BHmin: Any,
    UPPERmin: Any,
    UPPERmax: Any,
    BHmax: Any,
    A: Any,
    A2: Any,
    n0: Any,
    n1: Any,
    n2: Any,
    n3: Any,
    n4: Any,
    n5: Any,
    mu1: Any,
    sig1: Any,
    mix1: Any,
    mu2: Any,
    sig2: Any,
    mix2: Any,
    beta_pair_1: Any,
    beta_pair_2: Any,
    mbreak: Any,
) -> Array:
    """FullPop (Farah et al. 2022; Mali & Essick 2025; Abac et al. 2025). It is not normalised.

    p(m₁, m₂) ∝ f(m₁) f(m₂) PL(q; β),   with β₁ where m₂ < m_break and β₂ elsewhere
    f(m) = [1 + c₁ N(m; μ₁, σ₁) + c₂ N(m; μ₂, σ₂)] P(m) D(m) D₂(m) / E(m)
    E(m) = h(NSmin / m, n₀) h(m / BHmax, n₅)
    D(m) = 1 − A / h(NSmax / m, n₁) h(m / BHmin, n₂),   where h(x, n) = 1 + xⁿ

    P is a power law that breaks at NSmax and BHmin, and D₂ is a dip from UPPERmin to UPPERmax. As
    in gwpopulation-fullpop, masses lie between 0.5 and 350, and none of 60 or more pairs with one
    of 2 or less.
    """

    def one(mass: Any) -> Array:
        def above(edge: Any, steepness: Any) -> Array:
            return 1 / (1 + jnp.exp(jnp.minimum(steepness * (jnp.log(edge) - jnp.log(mass)), 60)))

        def past(edge: Any) -> Array:
            return jnp.maximum(jnp.log(mass) - jnp.log(edge), 0)

        slopes = alpha_1 * jnp.log(mass) + (alpha_dip - alpha_1) * past(NSmax)
        slopes += (alpha_2 - alpha_dip) * past(BHmin)
        peaks = 1 + mix1 * jnp.exp(truncated_normal(mass, mu1, sig1, LIGHTEST, HEAVIEST))
        peaks += mix2 * jnp.exp(truncated_normal(mass, mu2, sig2, LIGHTEST, HEAVIEST))
        dips = 1 - A * above(NSmax, n1) * above(BHmin, -n2)
        dips *= 1 - A2 * above(UPPERmin, n3) * above(UPPERmax, -n4)
        return slopes + jnp.log(peaks * dips * above(NSmin, n0) * above(BHmax, -n5))

    first, ratio = dataset["mass_1"], dataset["mass_ratio"]
    second = first * ratio
    light = power_law(ratio, beta_pair_1, LIGHTEST / HEAVIEST, 1)
    pairing = jnp.where(second < mbreak, light, power_law(ratio, beta_pair_2, mbreak / HEAVIEST, 1))
    inside = (second >= LIGHTEST) & (first <= HEAVIEST) & ((second > 2) | (first < 60))
    return jnp.where(inside, one(first) + one(second) + pairing + jnp.log(2 * first), -jnp.inf)
