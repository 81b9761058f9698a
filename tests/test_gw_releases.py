"""What release files say of their priors, times and thresholds, and configs that differ."""

import gzip
import os
import shutil
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest
import release_files as files

from shardwise import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.io.config.loading import load_config
from shardwise.models.gw.reading import event_formats, runs, store
from shardwise.models.gw.reading.catalogue import read_catalogue

EVENTS, FOUND, GENERATED = files.simulated(events=3, samples=200, injections=2000)
NAME, EVENT = next(iter(EVENTS.items()))
SQUARED = "PowerLaw(alpha=2, minimum=100, maximum=10000, name='luminosity_distance')"
COMOVING = "bilby.gw.prior.UniformSourceFrame(minimum=10.0, maximum=4e4, cosmology={})"
LAL = COMOVING.format("'Planck15_LAL'")
SPELLED = COMOVING.format("LambdaCDM(H0=67.9 km / (Mpc s), Om0=0.3065, Ode0=0.6935, Tcmb0=0 K)")
COSMO, NOCOSMO = (f"_PEDataRelease_mixed_{kind}.h5" for kind in ("cosmo", "nocosmo"))
O4 = "-combined_PEDataRelease.hdf5"
O3_LABELS = {"C01:Mixed": None, "C01:IMRPhenomXPHM": SQUARED, "C01:SEOBNRv4PHM": None}
O4_LABELS = {"C00:Mixed": None, "C00:NRSur7dq4": LAL, "C00:SEOBNRv5PHM": SPELLED}
OLD_EXAMPLE = {"*_cosmo.h5": "comoving", "default": "euclidean"}


@pytest.fixture
def read(tmp_path):
    files.write_injections(tmp_path / "injections", FOUND, GENERATED, "plain")

    def read(**gw):
        events = [str(path) for path in sorted(tmp_path.glob("[GS]*"))]
        settings = GravitationalWaves(events=events, injections=str(tmp_path / "injections"), **gw)
        return read_catalogue(settings, ["mass_1"], store.Store([tmp_path / "converted"]))

    return read


@pytest.mark.parametrize(
    ("ending", "recorded", "gw", "right"),
    [
        (O4, O4_LABELS, {}, "comoving"),
        (O4, O4_LABELS, {"sampling_prior": OLD_EXAMPLE}, "comoving"),
        (O4, O4_LABELS, {"sampling_prior": {"GW*": "comoving"}}, "comoving"),
        (O4, O4_LABELS, {"sampling_prior": "euclidean", "override_prior": NAME}, "euclidean"),
        (COSMO, O3_LABELS, {}, "comoving"),
        (COSMO, O3_LABELS, {"labels": "C01:IMRPhenomXPHM"}, "comoving"),
        (COSMO, O3_LABELS, {"labels": "C01:SEOBNRv4PHM"}, "comoving"),
        (COSMO, {"C01:Mixed": None}, {}, "comoving"),
        (COSMO, O3_LABELS, {"sampling_prior": OLD_EXAMPLE}, "comoving"),
        (NOCOSMO, O3_LABELS, {}, "euclidean"),
        (NOCOSMO, {"C01:Mixed": None}, {"sampling_prior": {"default": "comoving"}}, "euclidean"),
        ("_cosmology.h5", O3_LABELS, {}, "euclidean"),
    ],
)
def test_the_prior_is_that_of_the_release(ending, recorded, gw, right, read, tmp_path):
    files.write_release(tmp_path / f"{NAME}{ending}", EVENT, recorded)
    (event,) = read(**{"labels": ["C00:Mixed", "C01:Mixed"]} | gw).events
    ratio = store.load(event["path"])["prior"] / files.with_prior(EVENT, right).prior
    assert np.ptp(np.log(ratio)) < 0.002  # LAL's cosmology is not quite Astropy's


@pytest.mark.parametrize(
    ("ending", "recorded", "given", "message"),
    [
        (O4, O4_LABELS, "euclidean", "says euclidean.*comoving prior from the file's other"),
        (O4, O4_LABELS, {"GW*": "euclidean"}, "says euclidean, which contradicts"),
        (O4, {"A": LAL}, {"GW*": "comoving_volume"}, "contradicts a comoving prior from the file"),
        (COSMO, O3_LABELS, "euclidean", "comoving prior from the file's name"),
        (COSMO, O3_LABELS, {"*.h5": "euclidean"}, "comoving prior from the file's name"),
        (NOCOSMO, O3_LABELS, {"*cosmo.h5": "comoving"}, "says comoving.*a euclidean prior"),
        (NOCOSMO, {"A": None}, "comoving", "euclidean prior from the file's name"),
        (NOCOSMO, O4_LABELS, None, "name says that it was not reweighted"),
        (O4, O4_LABELS | {"Z": SQUARED}, "comoving", "C00:NRSur7dq4 and Z differ"),
        (O4, {"A": None, "B": LAL}, "euclidean", "other analyses have a comoving one"),
        (O4, {"C00:Mixed": None}, None, "records no sampling prior"),
    ],
)
def test_a_contradiction_is_refused(ending, recorded, given, message, read, tmp_path):
    files.write_release(tmp_path / f"{NAME}{ending}", EVENT, recorded)
    with pytest.raises(InputError, match=message):
        read(labels=list(recorded), sampling_prior=given)


def test_one_name_serves_the_files_that_do_not_say(read, tmp_path):
    first, second, _ = EVENTS.values()
    files.write_gwtc1(tmp_path / "GW170104_GWTC-1.hdf5", first)
    files.write_release(tmp_path / f"GW230601_120000{O4}", second, O4_LABELS)
    found = read(labels=["C00:Mixed", "Overall_posterior"], sampling_prior="euclidean")
    assert [event["kind"] for event in found.events] == ["euclidean", "comoving"]


def gps(*spans):
    seconds = (np.array(spans, "datetime64[s]") - np.datetime64("1980-01-06")).astype(float)
    return np.concatenate([np.linspace(*span, 50) for span in seconds])


O3 = gps(["2019-04-02", "2019-09-30"], ["2019-11-02", "2020-03-27"])
O4A = gps(["2023-05-25", "2024-01-16"])


def write_times(folder, layout, times):
    files.write_injections(folder / "injections", FOUND, GENERATED, layout)
    with h5py.File(folder / "injections", "r+") as file:
        if layout.startswith("o3"):
            file["injections/gps_time"] = np.resize(times, 2 * len(FOUND))
            return
        table = pd.DataFrame(file.pop("events")[()])
        real = table.get("semianalytic_observed_phase_maximized_snr_net", 0) == 0
        table["time_geocenter"] = np.resize(times, len(table)) * real
        file["events"] = table.to_records(index=False)


@pytest.mark.parametrize(
    ("layout", "times", "inside", "outside", "run"),
    [
        ("o3", O3, "GW190412", "GW230601_224134", "O4a"),
        ("o3", O3, "S200316bj", "GW170104", "O2"),
        ("o3_mixture", O3, "GW170104", "GW150914_095045", "O1"),
        ("o4", O4A, "GW230529_181500", "GW230518_125908", "in no known run"),
        ("o4_mixture", np.append(O3, O4A), "GW150914", "GW240615_113620", "O4b"),
        ("o4", gps(["2024-04-11", "2025-01-28T20:00"]), "GW250114", "GW250301", "O4c"),
        ("o4", gps(["2029-01-01", "2029-12-01"]), "GW290601", "GW300101", "in no known run"),
    ],
)
def test_events_must_be_of_the_injections_runs(layout, times, inside, outside, run, read, tmp_path):
    write_times(tmp_path, layout, times)
    for name, event in zip([inside, outside], EVENTS.values(), strict=False):
        event.to_csv(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match=rf"1 event.*: {outside} \({run}\).*new injections too"):
        read()
    assert len(read(exclude=outside).events) == 1
    assert "selection is biased" in read(accept_other_runs=True).reasons[0]


def test_an_event_is_dated_by_its_name_or_its_samples(read, tmp_path):
    assert runs.event_time("GW190521_030229", {})[0] == pytest.approx(1242442967, abs=1)
    EVENT.assign(geocent_time=O4A[3]).to_csv(tmp_path / "Some.csv")
    assert "record no times. See that they cover the events' runs, O4a" in read().notes[-1]
    write_times(tmp_path, "o3", O3)
    with pytest.raises(InputError, match=r"cover O3a, O3b, but .* Some \(O4a\)"):
        read()
    EVENT.assign(geocent_time=O3[3]).to_csv(tmp_path / "Some.csv")
    assert "also cover O3b, from which there is no event" in read().notes[-1]
    EVENT.to_csv(tmp_path / "Some.csv")
    assert "1 event(s) have no date" in read().notes[-1]


@pytest.mark.parametrize("column", ["optimal_snr_net", "SNR", "network snr", "snr_H1"])
def test_a_threshold_that_is_set_cuts_a_plain_table(column, read, tmp_path):
    EVENT.to_csv(tmp_path / f"{NAME}.csv")
    table = FOUND.assign(**{column: np.resize([8, 11, 13, 9], len(FOUND))})
    files.write_injections(tmp_path / "injections", table, GENERATED, "csv")
    assert read(all_found=True).found == 2000
    if column == "snr_H1":
        with pytest.raises(InputError, match="unclear whether to cut on snr_H1"):
            read(snr_threshold=10)
    else:
        assert [read(snr_threshold=limit).found for limit in (10, 12)] == [1000, 500]


@pytest.mark.parametrize(
    ("gw", "note"),
    [
        ({"far_threshold": 1}, "`gw.far_threshold` applies to nothing"),
        ({"snr_threshold": 10}, "All 2,000 count as found"),
        ({"labels": "C01:Mixed"}, "no event was read from C01:Mixed"),
        ({"sampling_prior": "comoving"}, "`comoving` applies to no event"),
        ({"sampling_prior": {"GW19*": "comoving"}}, "`GW19*: comoving` applies to no event"),
        ({"override_prior": NAME}, "`gw.override_prior`"),
        ({"max_samples": 500}, "`gw.max_samples` applies to no event"),
        ({"accept_other_runs": True}, "`gw.accept_other_runs` applies to no event"),
        ({"analysis_time": 3}, "replaces the injections' own 2"),
    ],
)
def test_a_key_that_applies_to_nothing_gets_a_note(gw, note, read, tmp_path):
    EVENT.to_csv(tmp_path / "Some.csv")
    assert read().notes == []
    (found,) = read(**gw).notes
    assert note in found


def test_names_and_labels_stay_as_typed(read, tmp_path):
    for name, event in zip(["007", "7", "1.10"], EVENTS.values(), strict=True):
        files.write_release(tmp_path / f"{name}.h5", event, {"010": None, "8": SQUARED})
    (tmp_path / "config.yaml").write_text(
        "output: out\ngw: {events: '*.h5', injections: injections, labels: [010], exclude: 007,\n"
        "  sampling_prior: {1.10: comoving, 7: euclidean}}"
    )
    settings = load_config(tmp_path / "config.yaml").gw
    found = read_catalogue(settings, [], store.Store([tmp_path / "converted"])).events
    assert [(event["name"], event["analysis"], event["kind"]) for event in found] == [
        ("1.10", "010", "comoving"),
        ("7", "010", "euclidean"),
    ]


def test_a_cell_that_is_no_number_gets_advice_that_applies(read, tmp_path):
    EVENT.assign(redshift="0.1 or so").to_csv(tmp_path / "Some.csv")
    with pytest.raises(InputError, match=r"line 2, column 'redshift'.*Correct it\.$"):
        read()


def packed(write):
    def pack(path, event):
        write(path, event)
        path.write_bytes(gzip.compress(path.read_bytes()))

    return pack


WRITERS = {
    "json.gz": packed(lambda path, event: files.write_bilby(path, event, "euclidean", "json")),
    "csv.gz": lambda path, event: event.to_csv(path),
    "h5": lambda path, event: files.write_release(path, event, {"A": SQUARED}),
    "nc": lambda p, event: files.write_catalogue(p, {"A": files.with_prior(event, "euclidean")}),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_is_read_whole_or_refused_wherever_it_was_cut(kind, read, tmp_path):
    WRITERS[kind](path := tmp_path / f"{NAME}.{kind}", EVENT)
    (event,) = read().events
    np.testing.assert_allclose(store.load(event["path"])["mass_1"], EVENT.mass_1, rtol=1e-5)
    size = path.stat().st_size
    for length in (size - 3, size // 2, 200, 12, 3, 0):
        os.truncate(path, length)
        with pytest.raises(InputError, match=path.name):
            read()


def test_archives_and_oversized_json_are_refused(read, tmp_path, monkeypatch):
    path = tmp_path / "GW.gz"
    WRITERS["h5"](tmp_path / "inner.h5", EVENT)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(tmp_path / "inner.h5")
    with pytest.raises(InputError, match=r"an archive\. Unpack it"):
        read()
    shutil.copy(tmp_path / "inner.h5", path)
    os.truncate(tmp_path / "injections", 5000)
    with pytest.raises(InputError, match=r"injections: cannot be read.*complete"):
        read()
    path.write_text('{"a":' + "[" * 200_000)
    with pytest.raises(InputError, match=r"GW\.gz: cannot be read"):
        read()
    monkeypatch.setattr(event_formats, "MAX_JSON_BYTES", 2**20)
    path.write_bytes(gzip.compress(b"{" + b" " * 2**21))
    with pytest.raises(InputError, match="GiB of JSON, which is the limit"):
        read()
