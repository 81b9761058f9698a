"""The tables of the cases that version 0.2.0 misread."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats
from table_reading import receive

from shardwise import InputError
from shardwise.io.config.loading import load_config
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

THREE_ROWS = {"x": [1.5, 2.5, 3.5], "y": [0.1, 0.2, 0.3]}


@pytest.fixture
def cases(real_data):
    if not (real_data.parent / "cases").is_dir():
        pytest.skip("there is no folder `cases` beside SHARDWISE_DATA")
    return real_data.parent / "cases"


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.csv.gz", THREE_ROWS),
        ("a.xlsx", THREE_ROWS),
        ("fortran.dat", {"x": [1, 2], "y": [0.25, 15]}),
        ("hashlabel.csv", {"x": [1, 2, 3, 4], "y": [1, 2, 3, 4]}),
        ("longmeta.csv", {"x": [1, 2], "y": [1.5, 2.5]}),
        ("rtable.txt", {"x": [1.5, 2.5], "y": [0.1, 0.2]}),
    ],
)
def test_files_that_are_read(name, rows, cases):
    assert receive(cases / "files" / name).lists == rows


@pytest.mark.parametrize(("name", "separator"), [("idx.dat", " "), ("GW1.csv.gz", ",")])
def test_tables_of_event_samples(name, separator, cases):
    frame = pd.read_csv(cases / "files" / name, sep=separator)[["redshift", "prior"]]
    assert receive(cases / "files" / name, "redshift prior").lists == frame.to_dict("list")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("files/commented.csv", "line 3: this starts with '#'"),
        ("files/twotables.csv", "line 7.*second table"),
        ("stray_quote/rows.csv", "line 51: a quote opens here"),
    ],
)
def test_files_that_are_refused(name, message, cases):
    with pytest.raises(InputError, match=message):
        receive(cases / name)


@pytest.mark.parametrize(
    ("name", "column", "keys", "values"),
    [
        ("nd.csv", "y", {"replace": {"ND": 0}}, [0, 0, 0, 0.52, 12.1]),
        ("t.nc", "x", {"since": "2024-01-01", "unit": "days"}, [0, 1, 365]),
        ("ts.parquet", "x", {"since": "2024-01-01", "unit": "days"}, [0, 1, 365]),
    ],
)
def test_files_that_need_a_key(name, column, keys, values, cases):
    path = cases / "files" / name
    assert next(iter(keys)) in receive(path).binding.measures[column]
    assert receive(path, arguments={column: {"column": column, **keys}}).lists[column] == values


def loglike(folder, **point):
    plan = make_plan(load_config(folder / "config.yaml"))
    points = {name: np.array([value]) for name, value in point.items()}
    return log_likelihood(plan, points)["log_likelihood"][0], plan


def test_ordered_levels_as_stored_and_by_the_key(cases, tmp_path):
    folder = shutil.copytree(cases / "ordered_levels", tmp_path / "case")
    assert loglike(folder, b=1.5)[0] == pytest.approx(-346.7336, abs=1e-4)

    pd.read_parquet(folder / "rows.parquet").to_csv(folder / "rows.csv")
    config, found = yaml.safe_load((folder / "config.yaml").read_text()), []
    for order, slope in [(["low", "medium", "high"], 1.5), (["high", "medium", "low"], -1.5)]:
        config |= {"data": "rows.csv", "arguments": {"grade": {"codes": "grade", "order": order}}}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        value, plan = loglike(folder, b=slope)
        assert value == pytest.approx(-346.7336, abs=1e-4)
        found.append(plan.folder("shards"))
    assert found[0] != found[1], "shards dealt under another order would be reused"


def test_decorated(cases, tmp_path):
    folder = shutil.copytree(cases / "decorated", tmp_path / "case")
    expected = stats.norm(5 * 0.2).logpdf(pd.read_csv(folder / "rows.csv").y).sum()
    assert loglike(folder, mu_decentered=0.2)[0] == pytest.approx(expected, abs=1e-9)
