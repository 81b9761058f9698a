"""A row of totals is refused wherever it stands, and rows that only resemble one are read."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from table_reading import receive, written

from benchmarks import totals as study
from shardwise import InputError
from shardwise.api.arguments import as_files
from shardwise.io.tables import source
from shardwise.io.tables.table import Field, Table

GOOD = "id,x,y,note\na,1.5,1,ok\nb,2.5,2,ok\nc,7,4,ok\n"


def shops(count=40):
    rng = np.random.default_rng(0)
    x = rng.gamma(5, 2, count).round(2)
    names = [f"shop {row}" for row in range(count)]
    return pd.DataFrame({"shop": names, "x": x, "y": rng.normal(20 + x).round(2)})


def total(rows, label, digits=2):
    return pd.DataFrame([rows[["x", "y"]].sum().round(digits)]).assign(shop=label)[list(rows)]


def saved(frame, folder, form="csv"):
    path, frame = folder / f"rows.{form}", frame.reset_index(drop=True)
    if form == "python":
        return as_files(frame, folder)[0]
    if form == "nc":
        xr.Dataset.from_dataframe(frame).to_netcdf(path)
    elif form == "feather":
        frame.to_feather(path)
    else:
        getattr(frame, "to_excel" if form == "xlsx" else f"to_{form}")(path, index=False)
    return path


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "feather", "nc", "python"])
@pytest.mark.parametrize(("at", "label"), [(0, "Total"), (17, "Kent"), (40, "")])
def test_a_total_is_refused_in_every_format_unless_the_key_admits_it(form, at, label, tmp_path):
    rows = shops()
    path = saved(pd.concat([rows[:at], total(rows, label), rows[at:]]), tmp_path, form)
    number = at + 1 + (form in ("csv", "xlsx"))
    with pytest.raises(InputError, match=f"(line|row) {number}: .*totals.*`check_totals: false`"):
        receive(path)
    assert receive(path, check_totals=False).lists["x"][at] == rows.x.sum().round(2)


@pytest.mark.parametrize("digits", [0, -1])
@pytest.mark.parametrize("at", [0, 17, 40])
def test_a_rounded_total_needs_no_label(at, digits, tmp_path):
    rows = shops()
    frame = pd.concat([rows[:at], total(rows, "", digits), rows[at:]]).drop(columns="shop")
    with pytest.raises(InputError, match=f"line {at + 2}: .*totals"):
        receive(saved(frame, tmp_path))


@pytest.mark.parametrize("label", ["Subtotal", "Total", "{} total", "{}", ""])
@pytest.mark.parametrize("layout", ["below", "above", "and a grand total"])
def test_subtotals_are_refused(layout, label, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_CELLS_PER_PIECE", 1)  # in pieces of 100 rows
    rows, parts = shops(400), []
    for start, end in pairwise([0, 7, 130, *range(160, 401, 3)]):
        group = [rows[start:end], total(rows[start:end], label.format(f"area {start}"))]
        parts += group[::-1] if layout == "above" else group
    if layout == "and a grand total":
        parts.insert(0, total(rows, label.format("country")))
    with pytest.raises(InputError, match="totals"):
        receive(saved(pd.concat(parts), tmp_path, "parquet"))


def test_subtotals_with_no_name_may_stand_apart_from_their_rows(tmp_path):
    rows = shops()
    frame = pd.concat([rows, *(total(rows[at::4], f"area {at}") for at in range(4))])
    for order in (frame, frame.sort_values("y")):
        with pytest.raises(InputError, match=r"line 4\d: .*totals"):
            receive(saved(order, tmp_path))


def test_named_subtotals_are_refused_in_any_order_and_as_rates(tmp_path):
    rows = shops(120)
    pairs = [rows[at : at + 2] for at in range(0, 120, 2)]
    apart = pd.concat([rows, *(total(one, "Total") for one in pairs)])
    rates = [one[["x", "y"]].mul([0.3, 0.7], axis=0).assign(shop="") for one in pairs]
    between = [[one, total(rate, "Total")] for one, rate in zip(pairs, rates, strict=True)]
    for frame in (
        apart,
        apart.sample(frac=1, random_state=0),
        pd.concat([one for part in between for one in part]),
    ):
        with pytest.raises(InputError, match="'Total' seems to mark"):
            receive(saved(frame, tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "\nMean:,3.7,2.3,\nSD,2.9,1.5,\n", "line 6: 'Mean:' seems to mark"),
        (GOOD + ",11,7,\n", "line 5.*totals"),
        (GOOD + ",3.667,2.333,\n", "line 5.*averages"),
        ("x,y\n1,5\n2,1\n3,2\n4,4\n10,12\n", "line 6.*totals"),
        ("x,y\n2021,5\n2022,1\n2023,2\nTotal,8\n", "line 5: 'Total' seems to mark"),
        ("g,x,y\na,1,1\na,2,1\nTotal,3,2\nb,4,2\nb,5,7\nTotal,9,9\n", "line [47].*totals"),
    ],
)
def test_totals_under_a_few_rows(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        receive(written(tmp_path, text))


def test_a_frame_may_name_its_total_in_the_index(tmp_path):
    frame = shops().set_index("shop")
    assert len(receive(as_files(frame, tmp_path)[0]).data["x"]) == 40
    frame.loc["All"] = frame.median()
    with pytest.raises(InputError, match="row 41: 'All' seems to mark"):
        receive(as_files(frame, tmp_path)[0])


def test_a_total_of_several_files_is_refused(tmp_path):
    rows = shops()
    rows[:25].to_parquet(tmp_path / "a")
    pd.concat([rows[25:], total(rows, "Kent")]).to_parquet(tmp_path / "b")
    with pytest.raises(InputError, match=r"b, row 16: .*totals"):
        receive(tmp_path)


def test_rows_that_are_not_fitted_may_hold_totals(tmp_path):
    table = Table([str(written(tmp_path, GOOD + "Total,11,7,\n"))], ["x"], totals=False)
    ((_, rows),) = table.pieces([Field("x", False)], {})
    assert rows[:, 0].tolist() == [1.5, 2.5, 7, 11]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,0\n2,1\n3,0\n6,1\n",
        "x,y\n" + "".join(f"{2**k},{3 * 2**k}\n" for k in range(12)),
        "x,y\n" + "1,10\n2,20\n3,30\n" * 20,
        "x,y\n0.5,0.1\n0.25,0.3\n0.125,0.4\n0.125,0.2\n",
        ",x,y\n" + "".join(f",{k % 7},{k % 5}.5\n" for k in range(40)),
    ],
    ids=["small counts", "doubling", "a design", "shares", "an empty column"],
)
def test_coincidences_are_rows(text, tmp_path):
    assert len(receive(written(tmp_path, text)).data["x"]) == text.count("\n") - 1


def test_ordinary_tables_are_seldom_refused(tmp_path):
    rng = np.random.default_rng(0)
    frames = [study.ordinary(rng, kind, (4, 300)) for kind in study.NUMBERS for _ in range(10)]
    frames += [study.with_levels(rng, (10, 300)) for _ in range(20)]
    assert sum(bool(study.refusal(one, list(one)[:-1], tmp_path / "t")) for one in frames) <= 1


@pytest.mark.parametrize("count", [12, 30, 1000])
def test_sums_within_an_even_or_symmetric_grid_are_no_totals(count, tmp_path):
    x, y = np.linspace(0, 1, count), np.random.default_rng(0).normal(size=count)
    for grid in (x, x[::-1], x**2, np.arange(1, count + 1) / 3, np.sinh(8 * x - 4)):
        assert not study.refusal(pd.DataFrame({"x": grid, "y": y}), ["x", "y"], tmp_path / "rows")
