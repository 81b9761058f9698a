"""Columns reach a model with their own type, order and meaning."""

import functools
import inspect
import json
from dataclasses import replace

import numpyro
import pandas as pd
import pytest
import xarray as xr
import yaml
from table_reading import receive, written

from shardwise import InputError
from shardwise.api.arguments import as_files
from shardwise.io.tables.binding import Binding, unwrapped
from shardwise.io.tables.describe import describe

GRADES = ["low", "medium", "high"]


def column(folder, cells):
    return written(folder, "x;y\n" + "".join(f"{cell};0.5\n" for cell in cells))


def test_text_has_the_types_that_pandas_gives_it(tmp_path):
    path = written(tmp_path, "b,r,i,w,e,f\nTrue,TRUE,1,2.0,1e3,0.5\nFalse,FALSE,-3,3.0,2e3,1\n")
    found, frame = receive(path, "b r i w e f"), pd.read_csv(path)
    assert found.lists == frame.to_dict("list")
    assert found.kinds == "".join(dtype.kind for dtype in frame.dtypes) == "bbifff"
    assert found.scan.integral == [3, 4]

    as_index = replace(found.binding, integers=[0, 2, 3])
    stored = Binding(**json.loads(json.dumps(as_index.to_json())))
    assert "".join(one.dtype.kind for one in stored.data(found.scan.sample).values()) == "ibiiff"


def test_a_type_is_that_of_the_whole_column(tmp_path):
    path = written(tmp_path, "x,y\n" + "1,yes\n" * 300_000 + "2.0,2\n")
    assert receive(path).kinds == "fi"


def test_a_matrix_has_the_type_that_holds_all_its_columns(tmp_path):
    path = written(tmp_path, "a,b,i,f\nTrue,False,2,0.5\n")
    arguments = {name: {"columns": list(name)} for name in ("ab", "ai", "fi")}
    assert receive(path, "ab ai fi", arguments=arguments).kinds == "bif"


@pytest.mark.parametrize("form", ["parquet", "feather", "python"])
@pytest.mark.parametrize("grades", [["high", "low", "medium"], ["high", "low", "high"]])
def test_a_stored_order_is_kept_with_its_unused_levels(form, grades, tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical(grades, GRADES, ordered=True), "y": 0.5})
    if form == "python":
        path, _ = as_files(frame, tmp_path)
        reversed_ = frame.assign(x=frame.x.cat.reorder_categories(GRADES[::-1]))
        assert as_files(reversed_, tmp_path)[0] != path
    else:
        getattr(frame, f"to_{form}")(path := tmp_path / "rows")
    found = receive(path)
    assert found.lists["x"] == frame.x.cat.codes.tolist()
    assert found.binding.levels == {"x": GRADES}
    assert receive(path, "y", group_by="x").scan.group_rows.min() > 0


def test_parts_that_store_different_orders_need_the_key(tmp_path):
    for name, order in [("a", GRADES), ("b", GRADES[::-1])]:
        grades = pd.Categorical(["low"], order, ordered=True)
        pd.DataFrame({"x": grades, "y": 1}).to_parquet(tmp_path / name)
    with pytest.raises(InputError, match=r"column 'x'.*different orders.*order: "):
        receive(tmp_path)
    assert receive(tmp_path, arguments={"x": {"codes": "x", "order": GRADES}}).lists["x"] == [0, 0]


@pytest.mark.parametrize(
    ("cells", "keys", "values"),
    [
        (["high", "low"], "order: [low, medium, high]", [2, 0]),
        (["10", "2.0"], "order: [10, 2]", [0, 1]),
        (["5 mg", "0.25mg", "10"], "unit: mg", [5, 0.25, 10]),
        (["$1,200.50", "-$3"], "unit: $", [1200.5, -3]),
        (["ND", "<0.1", "2.5"], "replace: {ND: 0, <0.1: 0.05}", [0, 0.05, 2.5]),
        (["ND", "5 %"], "replace: {ND: 0}, unit: '%'", [0, 5]),
        (["2024-03-01", "2023-12-31 12:00"], "since: 2024-01-01, unit: days", [60, -0.5]),
        (["2024-01-01T03:00+02:00"], "since: 2024-01-01, unit: hours", [1]),
        (["1/2/2024"], "since: 2024-01-01, unit: days, format: '%d/%m/%Y'", [31]),
        (["1/2/2024"], "since: 2024-01-01, unit: days, format: '%m/%d/%Y'", [1]),
        (["1:30:00", "26:00:00", "1 days 02:00:00"], "unit: hours", [1.5, 26, 26]),
        (["1:30"], "unit: seconds, format: '%M:%S'", [90]),
        (["3 days", "1 day", "2"], "unit: days", [3, 1, 2]),
        (["1.5 days", "3 days"], "unit: days", [1.5, 3]),
    ],
)
def test_keys_convert_cells(cells, keys, values, tmp_path):
    arguments = yaml.safe_load(f"x: {{column: x, {keys}}}")
    found = receive(column(tmp_path, cells), arguments=arguments)
    assert found.lists["x"] == values
    assert not found.binding.measures


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["low", "lwo"], "order: [low, high]", "line 3.*'lwo' is not in its `order`"),
        (["low"], "order: [low, low]", "repeats a label"),
        (["5 mg", "2 g"], "unit: mg", "line 3.*'2 g' is not a number"),
        (["5 mg"], "unit: g", "line 2.*is not a number"),
        (["5", "6"], "unit: mg", "`unit: mg` under `arguments.x` applies to no cell"),
        (["5", "ND"], "replace: {ND: 0, nd: 0}", "`replace: nd` .* applies to no cell"),
        (
            ["1/2/2024"],
            "since: 2024-01-01, unit: days",
            "line 2.*day or the month first.*`format: ",
        ),
        (["2024-02-30"], "since: 2024-01-01, unit: days", "line 2.*is not a time"),
        (["45321"], "since: 2024-01-01, unit: days", "line 2.*is not a time"),
        (["1:30"], "unit: hours", "line 2.*`format`"),
        (["1"], "since: 2024-01-01", "need a `unit`"),
        (["1"], "since: March, unit: days", "write `since` as"),
        (["1"], "unit: days, format: '%d/%m'", "Add `since`"),
        (["1"], "unit: days, format: '%Q'", "`format` is not valid"),
        (["1"], "unit: mg, order: [a]", "Remove one"),
        (["1"], "codes: x", "give exactly one of"),
    ],
)
def test_keys_that_do_not_fit_are_refused(cells, keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        receive(column(tmp_path, cells), arguments=yaml.safe_load(f"x: {{column: x, {keys}}}"))


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        (["5 mg", "10 mg"], 'unit: "mg"'),
        (["5%", "10%"], 'unit: "%"'),
        (["$5", "$10"], 'unit: "$"'),
        (["week 2", "week 10"], 'unit: "week"'),
        (["n.d.", "n.d.", "0.5"], 'replace: {"n.d.": NUMBER}'),
        (["<0.1", ">5"], 'replace: {"<0.1": NUMBER}'),
        (["2024-01-05", "2024-02-01T10:00Z"], "since: 2024-01-01, unit: days}"),
        (["10/1/2023", "1.2.2024"], "unit: days}"),
        (["5 Jan 2024", "March 3, 2024"], "unit: days}"),
        (["Feb-24"], "format:"),
        (["9:30", "10:15"], 'format: "%H:%M"'),
        (["site1", "site2", "site10"], None),
        (["Group 1", "Group 2"], None),
        (["low", "high"], None),
    ],
)
def test_codes_of_measurements_come_with_the_key_that_converts_them(cells, advice, tmp_path):
    binding = receive(column(tmp_path, cells)).binding
    assert binding.levels == {"x": sorted(set(cells))}
    if advice is None:
        assert not binding.measures
    else:
        assert all(part in binding.measures["x"] for part in ("column 'x'", cells[0], advice))


@pytest.mark.parametrize("form", ["parquet", "feather", "netcdf", "xlsx", "python"])
def test_stored_times_are_labels_until_a_key_converts_them(form, tmp_path):
    days = pd.to_timedelta([0, 1.5, 365], unit="D")
    frame, path = pd.DataFrame({"x": pd.Timestamp("2024-01-01") + days, "y": days}), tmp_path / "t"
    if form == "netcdf":
        xr.Dataset.from_dataframe(frame).to_netcdf(path)
    elif form == "xlsx":
        frame.assign(y=frame.y.astype(str)).to_excel(path := tmp_path / "t.xlsx")
    elif form == "python":
        zoned = frame.x.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        path, _ = as_files(frame.assign(x=zoned), tmp_path)
    else:
        getattr(frame, f"to_{form}")(path)
    assert set(receive(path).binding.measures) == {"x", "y"}
    since = {"column": "x", "since": "2024-01-01", "unit": "days"}
    found = receive(path, arguments={"x": since, "y": {"column": "y", "unit": "hours"}})
    assert found.lists == {"x": [0, 1.5, 365], "y": [0, 36, 8760]}


def test_each_argument_is_described(tmp_path):
    path = written(tmp_path, "dose,b,g,X1,X2\n5 mg,True,b,1,4\n0.5 mg,False,a,2,3\n")
    arguments = {
        "x": {"column": "dose", "unit": "mg"},
        "X": {"columns": "X*"},
        "k": {"levels": "g"},
        "c": {"value": 2},
    }
    found = receive(path, "x b g X k c", arguments=arguments)
    assert describe(found.binding, found.scan) == {
        "x": "float, 0.5 to 5 mg (column 'dose')",
        "b": "boolean, False to True",
        "g": "codes of 2 levels, 0 = a, 1 = b",
        "X": "integer, 1 to 4, in 2 columns from 'X1' to 'X2'",
        "k": "integer, 2, the levels of 'g'",
        "c": "constant, 2",
    }


def test_argument_names_are_seen_through_handlers_and_decorators():
    def model(scale, x, y=None): ...

    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    handled = numpyro.handlers.scale(scale=2.0)(numpyro.handlers.reparam(config={})(model))
    for function, names in [
        (handled, ["scale", "x", "y"]),
        (logged(numpyro.handlers.mask(handled, True)), ["scale", "x", "y"]),
        (numpyro.handlers.block()(functools.partial(logged(handled), 1.0)), ["x", "y"]),
    ]:
        assert list(inspect.signature(unwrapped(function)).parameters) == names
