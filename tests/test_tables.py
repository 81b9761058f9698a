"""Tables as people save them, and how their rows are dealt."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from shardwise import InputError
from shardwise.io.tables import deal
from shardwise.io.tables.table import Field, Table
from shardwise.numerics.balance import balance

CLEAN = "dose,body mass,town\n1.5,1234.5,Zürich\n-0.25,70,Bern\n2e-3,81.25,Zürich\n"
EXPECTED = [[1.5, 1234.5, 0], [-0.25, 70, 1], [0.002, 81.25, 0]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, names=("dose", "body_mass", "town"), **options):
    table = Table([str(path)], names, **options)
    text = table.text_columns(names)
    codes = {}
    pieces = table.pieces([Field(name, name in text) for name in names], codes)
    return np.concatenate([rows for _, rows in pieces]).tolist(), codes


VARIANTS = {
    "clean": CLEAN.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bars": CLEAN.replace(",", " | ").encode(),
    "spaces": CLEAN.replace("body mass", "body_mass").replace(",", "   ").encode(),
    "decimal commas": GERMAN.encode(),
    "grouped digits": GERMAN.replace("1234", "1.234").encode(),
    "quoted grouped digits": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "quoted decimal commas": "".join(
        '"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()
    ).encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "letter case": CLEAN.replace("dose,body mass", " DOSE ,Body-Mass").encode(),
    "empty rows": ("\n" + CLEAN.replace("\n", "\n,,\n\n")).encode(),
    "title": ("Trial of dose, by town\nExported 2024\n\n" + CLEAN).encode(),
    "separator hint": ("sep=;\n" + GERMAN).encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "commented header": ("# " + CLEAN).encode(),
    "typographic minus": CLEAN.replace("-0.25", "−0.25").encode(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_of_a_text_file_read_the_same(name, tmp_path):
    (tmp_path / "rows.csv").write_bytes(VARIANTS[name])
    assert read(tmp_path / "rows.csv") == (EXPECTED, {"town": {"Zürich": 0, "Bern": 1}})


@pytest.mark.parametrize("form", ["parquet", "NETCDF4", "NETCDF3_64BIT"])
def test_binary_formats_are_known_by_content(form, tmp_path):
    (tmp_path / "clean").write_text(CLEAN)
    frame, path = pd.read_csv(tmp_path / "clean"), tmp_path / "rows.dat"
    if form == "parquet":
        frame.to_parquet(path)
    else:
        columns = {name: ("row", np.array(frame[name].tolist())) for name in frame}
        xr.Dataset(columns).to_netcdf(path, format=form)
    assert read(path)[0] == EXPECTED
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="complete"):
        read(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("70", "NaN"), "line 3, column 'body mass': the value is NaN"),
        ("Title\n\n" + CLEAN.replace("70", ""), "line 5, column 'body mass': the value is empty"),
        (CLEAN.replace("70", "7o"), "line 3.*'7o' is not a number"),
        (CLEAN.replace("70", "inf"), "line 3.*is inf"),
        (CLEAN.replace("Bern", ""), "line 3, column 'town'"),
        (CLEAN.replace("70", "70,5"), "line 3: 4 values under a header of 3"),
        (CLEAN.replace("dose", "doze"), "no column 'dose'. Did you mean 'doze'"),
        (CLEAN.replace("town", "dose"), "2 columns are named 'dose'"),
        ("dose;body mass;town\n1,500;2;a\n", "could be decimal or could group thousands"),
        ("dose,body mass,town\n", "no rows"),
        ("", "empty"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_unclear_files_are_refused_with_the_place(text, message, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(InputError, match=f"rows.csv.*{message}"):
        read(tmp_path / "rows.csv")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_numbers_are_read_exactly(tmp_path_factory, values, commas):
    path = tmp_path_factory.mktemp("exact") / "rows.csv"
    text = "y\n0.5\n" + "".join(f"{value!r}\n" for value in values)
    path.write_text(text.replace(".", ",") if commas else text)
    assert np.ravel(read(path, ["y"], totals=False)[0]).tolist() == [0.5, *values]


@given(st.lists(st.lists(st.integers(0, 3), min_size=1), min_size=1), st.integers(1, 7))
def test_every_stratum_is_spread_evenly_however_the_table_is_cut(pieces, shards):
    dealer = deal.evenly(np.random.default_rng(0), shards, 0, 4)
    assigned = np.concatenate([dealer(np.array(piece, float)[:, None]) for piece in pieces])
    for stratum in range(4):
        counts = np.bincount(assigned[np.concatenate(pieces) == stratum], minlength=shards)
        assert np.ptp(counts) <= 1


@given(st.lists(st.integers(1, 100), min_size=5), st.integers(1, 5))
def test_balanced_shards_differ_by_at_most_one_item(costs, shards):
    loads = np.bincount(balance(np.random.default_rng(0), np.array(costs), shards), costs, shards)
    assert loads.min() > 0
    assert np.ptp(loads) <= max(costs)
