"""A bright siren: an event whose host galaxy has a measured redshift."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from shardwise.populations.expansion import Expansion
from shardwise.populations.integration import Columns, LogRate, counted

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

_FEWEST_SAMPLES = 100


def host_redshift(
    log_rate: LogRate,
    samples: Any,
    error: Any,
    *,
    H0: Any,
    **cosmology: Any,
) -> "Distribution":
    """The distribution of the host's measured redshift, given the event's signal.

    p(ẑ | signal) = Σ w N(ẑ; z(d), error) / Σ w,   with w = population / prior for each sample

    As it is conditional on the signal, detection by that signal cancels. `samples` are columns by
    name: `luminosity_distance` in Mpc; `mass_1_detector` and any others that `log_rate` reads; and
    `prior`, their sampling density in those. `cosmology` may give `Om0`, `w0`, `Xi0` and `n`.
    """
    import numpyro.distributions as dist  # slow to import

    given = {name: np.asarray(samples[name]) for name in samples}
    for name in ("luminosity_distance", "prior"):
        values = given.get(name, np.zeros(0))
        if np.size(values) < _FEWEST_SAMPLES or not np.all((values > 0) & (values < np.inf)):
            raise ValueError(
                f"a siren needs at least {_FEWEST_SAMPLES} positive samples of `{name}`"
            )
    # A plain mass or redshift would be that of the file's own cosmology.
    own = {name: one for name, one in given.items() if name not in ("mass_1", "mass_2")}
    own |= {"mass_1": given.get("mass_1_detector", np.ones(()))}
    sources, log_measure = Expansion(H0, **cosmology).sources(
        own | {"redshift": given["luminosity_distance"] / 1000}
    )
    if "mass_1_detector" not in given:
        del sources["mass_1"]
        log_measure += jnp.log1p(sources["redshift"])
    dataset = Columns(sources, "which the siren's samples lack. For a mass, add `mass_1_detector`")
    log_weights = dataset.log_rate(log_rate) + log_measure - np.log(given["prior"])
    log_weights += jnp.log(counted(len(given["prior"])))
    # Where the population has none of them, the redshift is as unlikely as can be.
    places = jnp.where(log_weights > -jnp.inf, sources["redshift"], 1e6)
    choice = dist.Categorical(logits=jnp.maximum(log_weights, -1e5))
    return dist.MixtureSameFamily(choice, dist.Normal(places, error))
