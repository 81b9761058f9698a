"""Today's catalogues: the event table, mixed analyses, several injection sets, more formats."""

import astropy.units as u
import h5py
import numpy as np
import pandas as pd
import pytest
import release_files as files
from astropy.cosmology import Planck15
from astropy.time import Time

from shardwise import InputError
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.reading.catalogue import read_catalogue
from shardwise.models.gw.reading.store import Store, load

EVENTS, FOUND, GENERATED = files.simulated(events=4, samples=200, injections=2000)
FIRST, SECOND, THIRD, FOURTH = EVENTS


def read(folder, **gw):
    if not (folder / "injections.h5").exists():
        files.write_injections(folder / "injections.h5", FOUND, GENERATED, "plain")
    content = {"output": "out", "gw": {"events": "GW*", "injections": "injections.h5"} | gw}
    settings = parse_config(content, folder, "config").gw
    return read_catalogue(settings, ["mass_1", "a_1", "cos_tilt_2"], Store([folder / "store"]))


def names_in(catalogue):
    return [event["name"] for event in catalogue.events]


@pytest.fixture
def listed(tmp_path):
    for name, event in EVENTS.items():
        event.to_csv(tmp_path / f"{name}.csv", index=False)
    return [
        (FIRST[:8], FIRST, 1, "GWTC-2", 3.0, 30.0),  # a short name, and a later version that passes
        (FIRST[:8], FIRST, 2, "GWTC-2.1-confident", 0.5, None),
        (SECOND, SECOND, 1, "GWTC-3-marginal", 1.2, 20.0),
        (SECOND, SECOND, 2, "IAS-O3b", 0.01, 20.0),
        (THIRD, THIRD, 1, "GWTC-3-confident", 1e-5, 2.6),
        (FOURTH, FOURTH, 1, "GWTC-3-confident", 0.2, 9.0),
        ("GW230601_120000", "GW230601_120000", 1, "GWTC-4.0", 1e-5, 30.0),  # of another run
    ]


@pytest.mark.parametrize("version", [1, 2])
def test_the_event_table_selects_at_the_injections_threshold(version, listed, tmp_path):
    files.write_event_table(tmp_path / "table.csv", listed, version)
    found = read(tmp_path, event_table="table.csv", min_mass=3)
    assert names_in(found) == [FIRST, FOURTH]
    assert f"false-alarm rate: {SECOND}. Left out for their mass: {THIRD}." in found.notes[0]
    found = read(tmp_path, event_table="table.csv", far_threshold=0.25, all_found=True)
    assert names_in(found) == [THIRD, FOURTH]


def test_events_that_only_the_table_or_only_the_files_have_are_named(listed, tmp_path):
    files.write_event_table(tmp_path / "table.csv", listed, 2)
    (tmp_path / f"{FOURTH}.csv").unlink()
    with pytest.raises(InputError, match=f"pass the selection and have no file: {FOURTH}"):
        read(tmp_path, event_table="table.csv")
    assert names_in(read(tmp_path, event_table="table.csv", exclude=[FOURTH, FIRST])) == [THIRD]
    files.write_event_table(tmp_path / "table.csv", listed[2:], 2)
    with pytest.raises(InputError, match=f"event {FIRST} is not in"):
        read(tmp_path, event_table="table.csv")


def test_an_event_that_the_table_leaves_out_need_not_have_the_labels(listed, tmp_path):
    files.write_event_table(tmp_path / "table.csv", listed, 2)
    (tmp_path / f"{THIRD}.csv").unlink()
    files.write_release(tmp_path / f"{THIRD}.h5", EVENTS[THIRD], {"C01:Mixed:HighSpin": None})
    given = {"event_table": "table.csv", "labels": "C01:Mixed"}
    assert names_in(read(tmp_path, min_mass=3, **given)) == [FIRST, FOURTH]
    with pytest.raises(InputError, match=r"none of `gw.labels`"):
        read(tmp_path, **given)


def test_two_analyses_are_mixed_in_equal_numbers(tmp_path):
    recorded = "bilby.gw.prior.UniformSourceFrame(minimum=1, maximum=1e5, cosmology='Planck15')"
    labels, path = ["C00:Mixed+XO4a", "C00:SEOBNRv5PHM"], tmp_path / f"{FIRST}.hdf5"
    files.write_release(path, EVENTS[FIRST], dict.fromkeys(labels, recorded))
    with h5py.File(path, "a") as file:
        del file[f"{labels[1]}/posterior_samples"]
        fewer = files.as_measured(EVENTS[FIRST][:80].assign(a_1=np.linspace(0.9991, 0.9999, 80)))
        file[f"{labels[1]}/posterior_samples"] = fewer.to_records(index=False)
    (event,) = read(tmp_path, labels=["C00:NRSur7dq4 + C00:SEOBNRv5PHM", " + ".join(labels)]).events
    samples = load(event["path"])
    assert (event["size"], np.sum(samples["a_1"] > 0.999)) == (160, 80)
    ratio = samples["prior"] / files.with_prior(pd.DataFrame(samples), "comoving").prior
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-3)


@pytest.mark.parametrize("layout", ["columns", "table", "posterior_samples"])
def test_a_file_with_a_group_for_each_event(layout, tmp_path):
    with h5py.File(tmp_path / "GW.h5", "w") as file:
        file["notes/creator"] = [b"x"]
        for name, event in EVENTS.items():
            if layout == "columns":
                file.create_group(name).update(event.items())
            else:
                place = name if layout == "table" else f"{name}/posterior_samples"
                file[place] = event.to_records(index=False)
    found = read(tmp_path)
    assert names_in(found) == list(EVENTS)
    for event in found.events:
        for column, values in load(event["path"]).items():
            np.testing.assert_array_equal(values, EVENTS[event["name"]][column])


def test_the_sensitive_volumes_of_several_injection_files_add(listed, tmp_path):
    parts = {
        "o3a": (FOUND[:500], 3e5, 0.5, "2019-06-01"),
        "o3b": (FOUND[500:], 1e5, 2.0, "2020-01-01"),
    }
    for name, (found, generated, years, day) in parts.items():
        times = Time(day).gps + 1e3 * np.arange(len(found))
        given = found.assign(gps_time=times, total_generated=generated, analysis_time=years)
        given.to_csv(tmp_path / f"{name}.csv", index=False)
    both = read(tmp_path, injections=["o3a.csv", "o3b.csv"])
    total = sum(np.sum(1 / load(piece["path"])["prior"]) for piece in both.injections)
    expected = sum(years * np.sum(1 / one.prior) / drawn for one, drawn, years, _ in parts.values())
    assert both.years * total / both.generated == pytest.approx(expected)
    assert both.years == 2.5
    (tmp_path / "again.csv").write_text((tmp_path / "o3b.csv").read_text())
    with pytest.raises(InputError, match="cover the same observing run"):
        read(tmp_path, injections=["o3b.csv", "again.csv"])


def test_the_released_files_of_gwtc1_and_of_pycbc(real_data, tmp_path):
    folder = real_data / "gw/released"
    found = read(tmp_path, events=f"{folder}/*", sampling_prior={"*GWTC-1*": "euclidean"})
    assert names_in(found) == ["GW170608", "GW170823_131358"]
    light, heavy = (pd.DataFrame(load(event["path"])) for event in found.events)
    assert light.mass_1.median() == pytest.approx(11.0, abs=0.2)  # Abbott et al. 2019, table III
    with h5py.File(next(folder.glob("H1*"))) as file:
        np.testing.assert_allclose(heavy.mass_1, file["samples/mass1"], rtol=1e-3)
        np.testing.assert_allclose(heavy.cos_tilt_2, np.cos(file["samples/spin2_polar"]))
    # Nitz et al. 2020: uniform in source-frame masses and in comoving volume.
    volume = Planck15.differential_comoving_volume(heavy.redshift.values).to_value(u.Gpc**3 / u.sr)
    ratio = heavy.prior / heavy.mass_1 / volume
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-3)


def test_a_pycbc_file_that_does_not_show_its_prior_needs_the_config(tmp_path):
    event = EVENTS[FIRST]
    measured = files.as_measured(event)
    columns = {"srcmass1": event.mass_1, "srcmass2": event.mass_1 * event.mass_ratio}
    columns |= {"q": 1 / event.mass_ratio, "distance": measured.luminosity_distance}
    for i in "12":
        columns |= {f"spin{i}_a": event[f"a_{i}"], f"spin{i}_polar": measured[f"tilt_{i}"]}
    with h5py.File(tmp_path / f"{FIRST}-PYCBC-POSTERIOR-XPHM.hdf", "w") as file:
        file.attrs["filetype"] = "posterior_file"
        file.create_group("samples").update(columns)
    with pytest.raises(InputError, match=r"records no sampling prior.*`source_frame`"):
        read(tmp_path)
    samples = load(read(tmp_path, sampling_prior="source_frame").events[0]["path"])
    for name in ("mass_1", "mass_ratio", "a_1", "cos_tilt_2"):
        np.testing.assert_allclose(samples[name], event[name], atol=1e-6, rtol=1e-4)
