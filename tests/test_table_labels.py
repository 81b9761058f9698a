"""A missing label is no level, and two spellings of one label are not two."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pyarrow import feather
from table_reading import receive, written

from shardwise import InputError
from shardwise.api.arguments import as_files
from shardwise.io.tables.table import Field, Table

MARKERS = r"NA <NA> NaN nan NaT None N/A n/a #N/A #NV #DIV/0! #NULL! . .a .Z NULL \N (null)"


def labelled(folder, labels):
    return written(folder, "y,g\n" + "".join(f"0.5,{label}\n" for label in labels))


@pytest.mark.parametrize("marker", MARKERS.split())
def test_a_missing_label_is_refused_unless_order_lists_it(marker, tmp_path):
    path = labelled(tmp_path, ["b", "a", marker])
    with pytest.raises(InputError, match=r"line 4, column 'g'.*missing value.*order: \["):
        receive(path, "y g")
    found = receive(path, "y g", arguments={"g": {"codes": "g", "order": ["b", marker, "a"]}})
    assert found.lists["g"] == [0, 2, 1]


def test_words_that_no_program_writes_for_a_gap_are_levels(tmp_path):
    labels = ["#1", "-", "Na", "Nan", "missing", "none", "unknown"]
    assert receive(labelled(tmp_path, labels), "y g").binding.levels == {"g": labels}


@pytest.mark.parametrize("gap", ["NA", None])
@pytest.mark.parametrize("form", ["parquet", "feather", "excel", "netcdf", "python"])
def test_a_missing_label_is_refused_in_every_format_and_use(form, gap, tmp_path):
    frame, path = pd.DataFrame({"y": [0.5, 1.5, 0.1], "g": ["a", gap, "b"]}), tmp_path / "t.xlsx"
    if form == "python":
        path, _ = as_files(frame.astype({"g": "category"}), tmp_path)
    elif form == "netcdf":
        xr.Dataset.from_dataframe(frame.fillna("")).to_netcdf(path)
    else:
        getattr(frame, f"to_{form}")(path)
    for names, keys in [("y g", {}), ("y", {"group_by": "g"}), ("y", {"stratify_by": "g"})]:
        with pytest.raises(InputError, match=r"row [23], column 'g'.*remove the row"):
            receive(path, names, **keys)


def test_a_masked_entry_is_missing(tmp_path):
    path, _ = as_files({"y": np.ma.masked_less([1, -99, 3], 0)}, tmp_path)
    with pytest.raises(InputError, match="row 2, column 'y': the value is NaN"):
        receive(path, "y")


def test_a_stored_order_declares_its_levels(tmp_path):
    pain = pd.Categorical(["Mild", "None"], ["None", "Mild"], ordered=True)
    pd.DataFrame({"g": pain}).to_parquet(tmp_path / "t")
    assert receive(tmp_path / "t", "g").lists == {"g": [1, 0]}


@pytest.mark.parametrize("twin", ["New york", "New  York", "NewYork", "New York."])
def test_two_spellings_are_refused_unless_order_lists_them(twin, tmp_path):
    path = labelled(tmp_path, ["New York", "Bern", twin])
    with pytest.raises(InputError, match=r"line 4, column 'g'.*differs from 'New York'.*order"):
        receive(path, "y g")
    order = ["Bern", twin, "New York"]
    found = receive(path, "y g", arguments={"g": {"codes": "g", "order": order}})
    assert found.lists["g"] == [2, 0, 1]


def test_a_field_may_ask_for_nan_in_place_of_a_missing_label(tmp_path):
    table = Table([str(labelled(tmp_path, ["a", "", "NULL", "NA"]))], ["g"])
    codes = {"g": {"NA": 0, "a": 1}}
    ((_, rows),) = table.pieces([Field("g", True, {"missing": True})], codes)
    np.testing.assert_array_equal(rows[:, 0], [1, np.nan, np.nan, 0])
    assert codes == {"g": {"NA": 0, "a": 1}}


def test_a_short_first_batch_does_not_decide_what_a_column_holds(tmp_path):
    table = pa.table({"g": ["7", "a", "b", "a"], "y": [0.5, 1.5, 0.25, 4.0]})
    feather.write_feather(table, tmp_path / "rows.feather", chunksize=1)
    assert receive(tmp_path / "rows.feather", "g y").data["g"].tolist() == [0, 1, 2, 1]


def test_a_late_label_with_a_space_stays_whole_between_tabs(tmp_path):
    rows = pd.DataFrame({"g": ["Rome", "Oslo"] * 150 + ["New York"], "y": 0.5})
    rows.to_csv(tmp_path / "rows.tsv", sep="\t")
    assert receive(tmp_path / "rows.tsv", "g y").data["g"][-3:].tolist() == [2, 1, 0]
