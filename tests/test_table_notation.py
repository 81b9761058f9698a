"""A column has one decimal mark and one order of day and month, shown by its cells or by a key."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_reading import receive, written

from shardwise import InputError
from shardwise.io.tables import cells, convert, delimited, levels, records
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_columns, whole_pieces

DAYS = {"x": {"column": "x", "since": "2024-07-01", "unit": "days"}}


@pytest.fixture(params=["one block", "small blocks"])
def table(request, monkeypatch, tmp_path):
    if request.param == "small blocks":
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4)
        monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 0)

    def write(x, y="1 2 4", separator=";"):
        frame = pd.DataFrame({"x": x.split("|" if "|" in x else " "), "y": y.split()})
        return written(tmp_path, frame.to_csv(sep=separator, index=False))

    return write


@pytest.mark.parametrize(
    ("x", "y", "separator", "values"),
    [
        ("1.713 2.250 0.402", "0,5 1,5 2,25", ";", [1.713, 2.25, 0.402]),
        ("1,713 2,250 0,402", "0.5 1.5 2.25", ",", [1.713, 2.25, 0.402]),
        ("1,713 2,250 3,402", "0,5 1,5 2,25", ";", [1.713, 2.25, 3.402]),
        ("1.713 2.250 3.402", "1 2 4", ",", [1.713, 2.25, 3.402]),
        ("1.713 250 3.402", "0,5 1,5 2,25", ";", [1713, 250, 3402]),
        ("1,713 2,250 3,402", "0.5 1.5 2.25", ",", [1713, 2250, 3402]),
        ("1.713 0,5 3.402,5", "1 2 4", ";", [1713, 0.5, 3402.5]),
        ("1,713 2,250 3,402,000", "1 2 4", "\t", [1713, 2250, 3402000]),
    ],
)
def test_a_column_is_read_by_its_own_mark(table, x, y, separator, values):
    assert receive(table(x, y, separator)).lists["x"] == values


@pytest.mark.parametrize("separator", ",;")
def test_two_marks_in_a_column_are_refused(table, separator):
    with pytest.raises(
        InputError, match=r"line 4, .*'2.25' has another decimal mark than '0,5' on"
    ):
        receive(table("0,5 1,5 2.25", separator=separator))


@pytest.mark.parametrize(
    ("x", "y", "decimal", "values"),
    [
        ("1.713 2.250 3.402", "0,5 1,5 2,25", ".", [1.713, 2.25, 3.402]),
        ("1.713 2.250 3.402", "0,5 1,5 2,25", ",", [1713, 2250, 3402]),
        ("0,5 1,25 3.402", "1 2 4", ",", [0.5, 1.25, 3402]),
        ("1,713 250 3,402", "1 2 4", ".", [1713, 250, 3402]),
    ],
)
def test_a_mark_that_may_group_thousands_needs_the_key(table, x, y, decimal, values):
    with pytest.raises(InputError, match=r"column 'x'.*could group thousands.*`decimal: "):
        receive(table(x, y))
    found = receive(table(x, y), arguments={"x": {"column": "x", "decimal": decimal}})
    assert found.lists["x"] == values


def test_a_stated_mark_must_fit(table):
    with pytest.raises(InputError, match=r"line 3.*'0.5' is no number with the decimal mark ','"):
        receive(table("1,5 0.5 2"), arguments={"x": {"column": "x", "decimal": ","}})


def test_each_file_has_its_own_mark(tmp_path):
    written(tmp_path, "x;y\n0,5;1\n1,250;2\n", "a.csv")
    written(tmp_path, "x,y\n0.25,1\n1.750,2\n", "b.csv")
    assert receive(tmp_path / "*.csv").lists["x"] == [0.5, 1.25, 0.25, 1.75]


SPELLINGS = ["%d %b %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y"]
SPELLINGS += ["%Y%m%d", "%A, %d %B %Y", "%d%b%Y", "%m-%d-%Y %I:%M %p", "%a %b %d %H:%M:%S %Y"]


@given(st.lists(st.integers(-20_000, 20_000), max_size=4), st.sampled_from(SPELLINGS))
def test_dates_need_no_format_if_one_shows_the_order(tmp_path_factory, days, spelling):
    days = [2, *days, 21]
    dates = (pd.Timestamp("2024-07-01") + pd.to_timedelta(days, "D")).strftime(spelling)
    path = written(tmp_path_factory.mktemp("dates"), pd.DataFrame({"x": dates}).to_csv())
    assert receive(path, "x", arguments=DAYS, check_totals=False).lists["x"] == days


@pytest.mark.parametrize(
    ("x", "values"),
    [
        ("3/7/2024 4/7/2024 22/7/2024", [2, 3, 21]),
        ("3rd July 2024|Sept. 1, 2024|2024年7月22日", [2, 62, 21]),
        ("7/7/2024 8/8/2024 7/7/2024", [6, 38, 6]),
    ],
)
def test_dates_as_people_type_them(table, x, values):
    assert receive(table(x), arguments=DAYS).lists["x"] == values


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("7/7/2024 3/7/2024 4/7/2024", "line 3.*day or the month first.*`format"),
        ("22/7/2024 3/7/2024 7/23/2024", "line 4.*another order of day and month"),
        ("22/07/24 23/07/24 24/07/24", "line 2.*`format`"),
        ("22 Jul|23 Jul|24 Jul", "line 2.*`format`"),
        ("2024-07-01 today 2024/22/07", "line 3.*`format`"),
        ("2024-07-01 2024-07-02 2024/22/07", "line 4.*`format`"),
    ],
)
def test_dates_that_leave_doubt_are_refused(table, x, message):
    with pytest.raises(InputError, match=message):
        receive(table(x), arguments=DAYS)


@pytest.mark.parametrize("form", ["csv", "excel", "parquet", "feather"])
def test_the_audit_reads_without_our_parsing(form, tmp_path, monkeypatch):
    frame = pd.DataFrame({"x": ["22 Jul 2024"] * 5, "y": ["5 mg", "ND"] * 2 + ["1.5mg"]})
    getattr(frame.assign(g=list("babab")), f"to_{form}")(path := tmp_path / "t.xlsx")
    arguments = DAYS | {"y": {"column": "y", "unit": "mg", "replace": {"ND": 0}}}
    binding = receive(path, "x y g", arguments=arguments).binding
    table = Table([str(path)], ["x", "y", "g"])
    monkeypatch.setattr(records, "Records", None)
    for module in (cells, convert, levels):
        for name, one in vars(module).items():
            if getattr(one, "__module__", "") == module.__name__:
                monkeypatch.setattr(module, name, None)
    pieces = list(whole_pieces(table, binding, 2, text=True))
    assert [len(piece[0]) for piece in pieces] == [2, 2, 1]
    columns = [np.concatenate([piece[at] for piece in pieces]).tolist() for at in range(3)]
    assert columns == [[21] * 5, [5, 0, 5, 0, 1.5], list("babab")]
    assert whole_columns(table, binding)[2].tolist() == [1, 0, 1, 0, 1]


def test_the_audit_sees_a_gap_that_we_took_for_a_level(tmp_path):
    binding = receive(written(tmp_path, "g\na\nb\n"), "g").binding
    table = Table([str(written(tmp_path, "g\na\nNA\n"))], ["g"])
    with pytest.raises(InputError, match="column 'g': pandas finds a gap"):
        whole_columns(table, replace(binding, levels={"g": ["NA", "a"]}))
