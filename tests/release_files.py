"""Write a simulated catalogue as the collaborations release theirs, with their own writers.

Every density and Jacobian here is worked out apart from the package's, through Astropy and bilby.
"""

import logging
from functools import cache

import astropy.units as u
import bilby
import h5py
import numpy as np
import pandas as pd
import xarray as xr
from astropy.cosmology import Planck15
from astropy.time import Time

from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.simulation import simulate

YEAR = 365.25 * 86400
logging.getLogger("bilby").setLevel(logging.ERROR)


def simulated(**sizes):
    """Events as data frames by name, the found injections, and how many were drawn."""
    settings = GravitationalWaves(simulate=sizes)
    (piece,) = simulate.injections(settings)
    events = {
        f"GW2001{index + 1:02d}_120000": pd.DataFrame(samples)
        for index, (_, samples) in enumerate(simulate.events(settings))
    }
    return events, pd.DataFrame(piece.found), piece.generated


def bilby_priors(distance):
    priors = bilby.gw.prior.BBHPriorDict()
    limits = {"minimum": 1, "maximum": 1e5, "name": "luminosity_distance"}
    priors["luminosity_distance"] = {
        "euclidean": lambda: bilby.core.prior.PowerLaw(2, **limits),
        "comoving": lambda: bilby.gw.prior.UniformSourceFrame(**limits, cosmology="Planck15"),
    }[distance]()
    return priors


def with_prior(event, distance):
    """The same samples, labelled as drawn uniformly in detector-frame masses."""
    z = event.redshift.to_numpy()
    if distance == "comoving":
        in_z = (
            Planck15.differential_comoving_volume(z).to_value(u.Gpc**3 / u.sr) * 4 * np.pi / (1 + z)
        )
    else:
        below, here, above = (
            Planck15.luminosity_distance(z * f).to_value(u.Gpc) for f in (0.999, 1, 1.001)
        )
        in_z = here**2 * (above - below) / (0.002 * z)
    return event.assign(prior=event.mass_1 * (1 + z) ** 2 * in_z / 4)


def redrawn(rng, event, distance, size):
    """Samples of the same likelihood under that prior."""
    weights = with_prior(event, distance).prior / event.prior
    return event.iloc[rng.choice(len(event), size, replace=False, p=weights / weights.sum())]


def as_measured(event):
    """In bilby's columns."""
    mass_1 = event.mass_1 * (1 + event.redshift)
    return pd.DataFrame(
        {
            "mass_1": mass_1,
            "mass_2": mass_1 * event.mass_ratio,
            "luminosity_distance": Planck15.luminosity_distance(event.redshift.to_numpy()).value,
            "a_1": event.a_1,
            "a_2": event.a_2,
            "tilt_1": np.arccos(event.cos_tilt_1),
            "tilt_2": np.arccos(event.cos_tilt_2),
            "log_likelihood": 0.0,
        }
    ).reset_index(drop=True)


@cache
def _list_packages_once():
    """The writer runs `pip list` for every file, which takes seconds."""
    from pesummary.core.cli.inputs import _Input

    _Input.get_package_information = staticmethod(cache(_Input.get_package_information))


def write_pesummary(path, event, distance=None, labels=("C01:Mixed", "C01:IMRPhenomXPHM"), **facts):
    """The first label holds the event, and the others a heavier one."""
    from pesummary.io import write
    from pesummary.utils.samples_dict import MultiAnalysisSamplesDict

    _list_packages_once()
    table = as_measured(event)
    heavier = table.assign(mass_1=1.3 * table.mass_1)
    samples = {label: (heavier if at else table).to_dict("list") for at, label in enumerate(labels)}
    described = {name: str(one) for name, one in bilby_priors(distance).items()} if distance else {}
    write(
        MultiAnalysisSamplesDict(samples),
        file_format="pesummary",
        package="gw",
        outdir=str(path.parent),
        filename=path.name,
        priors={"analytic": dict.fromkeys(labels, described)} if distance else {},
        file_kwargs={label: {"sampler": {}, "meta_data": dict(facts)} for label in labels},
    )


def write_release(path, event, recorded):
    """As the catalogues have it: each label with its prior of distance, or None for no priors."""
    described = {name: repr(one) for name, one in bilby_priors("euclidean").items()}
    with h5py.File(path, "w") as file:
        file.update({"history/creator": [b"x"], "version/pesummary": [b"1"]})
        for label, distance in recorded.items():
            file[f"{label}/posterior_samples"] = as_measured(event).to_records(index=False)
            for name, text in (described | {"luminosity_distance": distance}).items():
                if distance:
                    file[f"{label}/priors/analytic/{name}"] = np.array([text.encode()])


def write_bilby(path, event, distance, extension, priors=None):
    table = as_measured(event)
    chirp_mass = bilby.gw.conversion.component_masses_to_chirp_mass(table.mass_1, table.mass_2)
    table = table.assign(chirp_mass=chirp_mass, mass_ratio=table.mass_2 / table.mass_1)
    table = table.drop(columns=["mass_1", "mass_2"])
    result = bilby.gw.result.CBCResult(
        outdir=str(path.parent),
        posterior=table,
        priors=priors or bilby_priors(distance),
        search_parameter_keys=["chirp_mass", "mass_ratio"],
        meta_data={},
    )
    result.save_to_file(f"written.{extension}", outdir=str(path.parent), extension=extension)
    (path.parent / f"written.{extension}").rename(path)


def write_gwtc1(path, event):
    table = as_measured(event).assign(
        tilt_1=event.cos_tilt_1.values, tilt_2=event.cos_tilt_2.values
    )
    names = ["m1_detector_frame_Msun", "m2_detector_frame_Msun", "luminosity_distance_Mpc"]
    names += ["spin1", "spin2", "costilt1", "costilt2", "declination"]
    rows = table.set_axis(names, axis=1).to_records(index=False)
    with h5py.File(path, "w") as file:
        file.update(Overall_posterior=rows, IMRPhenomPv2_posterior=rows[:50], prior=rows[:60])


def write_catalogue(path, events):
    arrays = {name: xr.DataArray(one.T, dims=["param", "sample"]) for name, one in events.items()}
    xr.Dataset(dict(zip(arrays, xr.align(*arrays.values(), join="outer"), strict=True))).to_netcdf(
        path
    )


def write_injections(path, found, generated, layout):
    """Each found injection is joined by a missed one, wherever the layout lists those."""
    if layout == "plain":
        with h5py.File(path, "w") as file:
            file.update(dict(found.items(), total_generated=generated, analysis_time=2.0))
        return
    if layout == "csv":
        found.assign(total_generated=generated, analysis_time=2.0).to_csv(path, index=False)
        return
    rng = np.random.default_rng(0)
    both = pd.concat([found, found.assign(mass_1=0.9 * found.mass_1)], ignore_index=True)
    size, is_found = len(both), both.index < len(found)
    simulated_run = (rng.random(size) < 0.3) & layout.endswith("mixture")
    first_search = rng.random(size) < 0.5
    fars = [
        np.where(is_found & ~simulated_run & own, 0.5, other)
        for own, other in ((first_search, 2.0), (~first_search, np.inf))
    ]
    snr = np.where(is_found == simulated_run, 11.0, 9.0)  # where a search ran, the SNR misleads
    weights = rng.uniform(0.5, 2, size) if layout.endswith("mixture") else np.ones(size)

    columns = {"mass1_source": both.mass_1, "mass2_source": both.mass_1 * both.mass_ratio}
    in_masses = both.prior * weights / both.mass_1  # of (m₁, m₂, z, a₁, a₂, cos θ₁, cos θ₂)
    in_angles, cartesian, polar = in_masses, {}, {}
    in_components = in_masses
    for i in "12":
        a, tilt, azimuth = (
            both[f"a_{i}"],
            np.arccos(both[f"cos_tilt_{i}"]),
            rng.uniform(0, 2 * np.pi, size),
        )
        across = a * np.sin(tilt)
        cartesian |= {
            f"spin{i}x": across * np.cos(azimuth),
            f"spin{i}y": across * np.sin(azimuth),
            f"spin{i}z": a * np.cos(tilt),
        }
        polar |= {
            f"spin{i}_magnitude": a,
            f"spin{i}_polar_angle": tilt,
            f"spin{i}_azimuthal_angle": azimuth,
        }
        in_angles = in_angles * np.sin(tilt) / (2 * np.pi)
        in_components = in_components / (2 * np.pi * a**2)

    with h5py.File(path, "w") as file:
        if layout.startswith("o3"):
            columns |= cartesian | {"redshift": both.redshift, "sampling_pdf": in_components}
            columns |= {"mass1": both.mass_1 * (1 + both.redshift), "optimal_snr_net": snr}
            for search, far in zip(("gstlal", "pycbc_bbh"), fars, strict=True):
                columns |= {f"far_{search}": far, f"ifar_{search}": 1 / far}
            columns["mixture_weight"] = weights
            if layout == "o3_mixture":
                columns["name"] = np.where(simulated_run, b"o2", b"o3")
            file.create_group("injections").update(columns)
            file["injections"].attrs.update(total_generated=generated, analysis_time_s=2 * YEAR)
            return
        columns |= {"gstlal_far": fars[0], "cwb-bbh_far": fars[1], "weights": weights}
        if layout == "o4":
            factors = ["mass2_source_GIVEN_mass1_source", "z", *polar]
            columns |= cartesian | polar | {"z": both.redshift, "observed_snr_net": snr}
            columns |= {
                f"lnpdraw_{name}": -np.log(2 * np.pi) if "azimuth" in name else 0.5
                for name in factors
            }
            columns["lnpdraw_mass1_source"] = np.log(in_angles * (2 * np.pi) ** 2) - 3
        else:
            spins, density = (polar, in_angles) if "polar" in layout else (cartesian, in_components)
            columns |= spins | {"redshift": both.redshift}
            columns["lnpdraw_mass1_source_mass2_source_redshift_" + "_".join(spins)] = np.log(
                density
            )
            columns["semianalytic_observed_phase_maximized_snr_net"] = snr * simulated_run
        file["events"] = pd.DataFrame(columns).to_records(index=False)
        file.attrs.update(total_generated=generated, total_analysis_time=2 * YEAR)


def write_event_table(path, rows, version):
    """As GWOSC's first or second interface gives it, from (name, long name, version, ...)."""
    table = pd.DataFrame(
        rows, columns=["name", "gps", "version", "catalog", "far", "mass_2_source"]
    )
    table["gps"] = [Time.strptime(name, "GW%y%m%d_%H%M%S").gps + 0.4 for name in table.gps]
    table.insert(1, "shortName", table.name + "-v" + table.version.astype(str))
    older = {"name": "commonName", "shortName": "id", "gps": "GPS", "catalog": "catalog.shortName"}
    table.rename(columns=older if version == 1 else {}).to_csv(path, index=False)
