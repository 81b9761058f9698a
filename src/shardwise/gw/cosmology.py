"""The comoving volume under Planck15, tabulated once so that no shard job imports Astropy."""

import numpy as np


def volume_table(z_max: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid from 0 to `z_max`, and dV_c/dz / z² on it, in Gpc³ over the whole sky."""
    from astropy.cosmology import Planck15

    redshifts = np.expm1(np.linspace(0, np.log1p(z_max), 400))
    redshifts[-1] = z_max
    positive = np.maximum(redshifts, 1e-6)
    per_steradian = Planck15.differential_comoving_volume(positive).to_value("Gpc3 / sr")
    return redshifts, 4 * np.pi * per_steradian / positive**2
