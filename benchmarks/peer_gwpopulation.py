"""gwpopulation's likelihood for the GWTC-3 model, on JAX, as its manual sets it up."""

import h5py
import numpy as np
import pandas as pd
import xarray as xr

COLUMNS = ["mass_1", "mass_ratio", "redshift", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "prior"]


def _detected(samples):
    from astropy.cosmology import Planck15

    z = np.array(samples.pop("redshift"))
    below, distance, above = (
        Planck15.luminosity_distance(z * f).value for f in (0.9999, 1, 1.0001)
    )
    prior = samples["prior"] / (1 + z) / ((above - below) / (0.0002 * z))
    own = {"mass_1_detector": samples.pop("mass_1") * (1 + z), "luminosity_distance": distance}
    return samples | own | {"prior": prior}


def likelihood(folder, grid=(1000, 500), sirens=False):
    """A function from our parameters to gwpopulation's log-likelihood and variance.

    With `sirens` it takes `H0` and `Om0` too, through `CosmoModel`.
    """
    import gwpopulation
    import jax
    import jax.numpy as jnp

    precision = jax.config.jax_enable_x64
    gwpopulation.set_backend("jax")
    jax.config.update("jax_enable_x64", precision)  # the line above turns float64 on
    from gwpopulation.experimental.cosmo_models import CosmoModel
    from gwpopulation.hyperpe import HyperparameterLikelihood, Model
    from gwpopulation.models import mass, redshift, spin

    with xr.open_dataset(folder / "gw/gwtc3_69bbh_1000samples.nc") as catalogue:
        events = [
            pd.DataFrame({name: event.sel(param=name).values.astype(float) for name in COLUMNS})
            for event in catalogue.values()
        ]
    with h5py.File(folder / "gw/o1o2o3_found_injections.h5") as file:
        injections = {name: jnp.asarray(file[name][()]) for name in COLUMNS}
        injections |= {name: float(file[name][()]) for name in ("total_generated", "analysis_time")}
    if sirens:
        events, injections = (
            [pd.DataFrame(_detected(dict(one))) for one in events],
            _detected(injections),
        )
    cosmology = "FlatLambdaCDM" if sirens else "Planck15"

    def model():
        parts = [
            mass.SinglePeakSmoothedMassDistribution(normalization_shape=grid, cache=not sirens),
            spin.iid_spin_magnitude_beta,
            spin.iid_spin_orientation_gaussian_isotropic,
            redshift.PowerLawRedshift(z_max=2.3, cosmo_model=cosmology),
        ]
        return CosmoModel(parts, cosmology) if sirens else Model(parts, cache=False)

    peer = HyperparameterLikelihood(
        events,
        model(),
        selection_function=gwpopulation.vt.ResamplingVT(
            model(), injections, len(events), enforce_convergence=False
        ),
        conversion_function=gwpopulation.conversions.convert_to_beta_parameters,
    )

    def evaluate(point):
        return peer.ln_likelihood_and_variance(
            {"H0": 67.74, "Om0": 0.3075} | point | {"amax": 1.0, "mu_spin": 1.0}
        )

    # Its interpolation tables are built on first use, which must happen outside `jit`.
    evaluate(pd.read_csv(folder / "gw/gwpopulation_at_100_draws.csv").iloc[0, :13].to_dict())
    return evaluate
