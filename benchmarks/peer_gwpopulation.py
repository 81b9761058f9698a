"""gwpopulation's likelihood for the GWTC-3 model, on JAX, as its manual sets it up."""

import h5py
import pandas as pd
import xarray as xr

COLUMNS = ["mass_1", "mass_ratio", "redshift", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "prior"]


def likelihood(folder, grid=(1000, 500)):
    """A function from our parameters to gwpopulation's log-likelihood and variance."""
    import gwpopulation
    import jax
    import jax.numpy as jnp

    precision = jax.config.jax_enable_x64
    gwpopulation.set_backend("jax")
    jax.config.update("jax_enable_x64", precision)  # the line above turns float64 on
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

    def model():
        parts = [
            mass.SinglePeakSmoothedMassDistribution(normalization_shape=grid),
            spin.iid_spin_magnitude_beta,
            spin.iid_spin_orientation_gaussian_isotropic,
            redshift.PowerLawRedshift(z_max=2.3),
        ]
        return Model(parts, cache=False)

    peer = HyperparameterLikelihood(
        events,
        model(),
        selection_function=gwpopulation.vt.ResamplingVT(
            model(), injections, len(events), enforce_convergence=False
        ),
        conversion_function=gwpopulation.conversions.convert_to_beta_parameters,
    )

    def evaluate(point):
        return peer.ln_likelihood_and_variance(point | {"amax": 1.0, "mu_spin": 1.0})

    # Its interpolation tables are built on first use, which must happen outside `jit`.
    evaluate(pd.read_csv(folder / "gw/gwpopulation_at_100_draws.csv").iloc[0, :13].to_dict())
    return evaluate
