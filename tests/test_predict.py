"""A prediction uses no value that the user did not give, and no draws that are out of date."""

import json

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, handlers, sample
from test_models import plan_of

import shardwise
from shardwise import cli, runtime
from shardwise.errors import ShardwiseError
from shardwise.io.tables.new_rows import NewRows
from shardwise.models.table.predictions.predictor import Predictor
from shardwise.workflow.stages import refine

RNG = np.random.default_rng(3)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(size=120).round(2),
        "age": RNG.integers(20, 80, 120),
        "arm": RNG.choice(["drug", "placebo"], 120),
        "done": RNG.random(120) < 0.8,
        "y": RNG.uniform(1, 3, 120).round(2),
    }
)
NEW = pd.DataFrame({"x": [0.5, 1.0, 2.0], "age": [30, 70, 78], "arm": ["drug", "placebo", "drug"]})
MEANS = 2 * (NEW.x + (NEW.age >= 65) + (NEW.arm == "drug"))


def observe(y, mean, counts=True):
    mean = deterministic("mean", sample("b", dist.Normal()) * mean)
    sample("y", dist.Normal(mean).mask(counts), obs=y)


def traced(x, age, arm, done, y):
    observe(y, x + (age >= 65) + (arm == "drug"), done)


def with_numpy(x, age, arm, done, y):
    mean = x + np.where(age >= 65, 1, 0) + (np.asarray(arm) == "drug")
    observe(np.log(y), mean, np.asarray(done))


def with_a_frame(df):
    observe(df.y.values, (df.x + (df.age >= 65) + (df.arm == "drug")).to_numpy(), df.done.values)


def predictor(model, tmp_path, table=ROWS):
    """With b = 2 in place of a posterior."""
    recipe = plan_of(model, tmp_path, table).description.summary["prediction"]

    def predict(rows):
        rows.to_csv(tmp_path / "new.csv", index=False)
        with runtime.double_precision():
            own = Predictor(model, recipe, {"b": np.full(2, 2.0)}, [str(tmp_path / "new.csv")], 1)
            return next(own.pieces(None))["mean"][0]

    return predict


@pytest.mark.parametrize("model", [traced, with_numpy, with_a_frame])
def test_a_gap_is_refused_where_a_site_needs_it_and_harmless_elsewhere(model, tmp_path):
    predict = predictor(model, tmp_path, ROWS.assign(unused=ROWS.x**2))
    np.testing.assert_allclose(predict(NEW), MEANS)
    np.testing.assert_allclose(predict(NEW.assign(y=[1, np.nan, 2])), MEANS)
    for rows, told in [
        (NEW.assign(age=[30, np.nan, 78]), "'age', which has a missing cell in row 2"),
        (NEW.rename(columns={"age": "years"}), "'age', which is absent"),
        (NEW.assign(arm=["drug", "drug", "NA"]), "'arm', which has a missing cell in row 3"),
    ]:
        with pytest.raises(shardwise.InputError, match=f"site '(y|mean)' depends on column {told}"):
            predict(rows)


def test_a_row_that_the_model_masks_for_its_gap_is_nan_alone(tmp_path):
    def model(x, y):
        observe(y, jnp.nan_to_num(x), ~jnp.isnan(x))

    predict = predictor(model, tmp_path, ROWS.assign(x=ROWS.x.where(ROWS.done)))
    np.testing.assert_array_equal(predict(NEW.assign(x=[1, np.nan, 2])), [2, np.nan, 4])


def test_a_conditioned_parameter_is_not_drawn_again(tmp_path):
    def model(x, y):
        observe(y, x * sample("c", dist.Normal()))

    predict = predictor(handlers.condition(model, {"c": 3.0}), tmp_path)
    np.testing.assert_allclose(predict(NEW), 6 * NEW.x)


def test_a_computed_site_that_links_rows_is_refused(tmp_path):
    def model(x, y):
        b = sample("b", dist.Normal())
        deterministic("mean", b * np.roll(x, 1))
        sample("y", dist.Normal(b * x), obs=y)

    with pytest.raises(shardwise.InputError, match="site 'mean' comes out otherwise"):
        predictor(model, tmp_path)(NEW)


def test_new_rows_that_we_misread_are_caught(tmp_path, monkeypatch):
    predict, read = predictor(traced, tmp_path), NewRows._read
    monkeypatch.setattr(NewRows, "_read", lambda own: (rows[::-1] for rows in read(own)))
    with pytest.raises(shardwise.InputError, match="comes out otherwise"):
        predict(NEW)


MODEL = """
import json, pathlib
import numpy as np
from numpyro import sample, distributions as dist

def read():
    return json.loads((pathlib.Path(__file__).parent / "side.json").read_text())

SIDE = read()

def at_import(x, age, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * x + (age > SIDE["age"])), obs=y)

def at_each_call(x, age, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * x + (age > read()["age"])), obs=y)

def looked_up(x, age, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * x + (np.abs(x) > read()["x"])), obs=y)
"""
SIDE = {"age": 65, "x": 2.0}


def analysis(folder, function):
    ROWS.assign(x=ROWS.x.mask(ROWS.index == 77, 2.05).mask(ROWS.index == 3, 9)).to_csv(
        folder / "rows.csv", index=False
    )
    NEW.to_csv(folder / "new.csv", index=False)
    (folder / "model.py").write_text(MODEL)
    (folder / "side.json").write_text(json.dumps(SIDE))
    settings = {"output": "out", "model": f"model.py:{function}", "data": "rows.csv", "shards": 2}
    (folder / "config.yaml").write_text(json.dumps(settings | {"products": False}))
    return folder / "config.yaml"


def test_status_and_predict_notice_a_changed_constant_table_or_config(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(runtime, "claim", lambda cores: None)
    config = analysis(tmp_path, "at_import")
    shardwise.run(config, progress=False)

    def said():
        words = [str(config), str(tmp_path / "new.csv"), str(tmp_path / "out.csv"), "--draws", "4"]
        cli.main(["status", str(config)])
        return cli.main(["predict", *words]), *capsys.readouterr()

    code, status, _ = said()
    assert (code, "Trusted" in status) == (0, True)
    for name, old, new, told in [
        ("side.json", "65", "66", "constant that the model reads has changed"),
        ("rows.csv", "2.05", "2.06", "rows.csv has changed"),
        ("config.yaml", "at_import", "looked_up", "`model` has changed"),
    ]:
        text = (tmp_path / name).read_text()
        (tmp_path / name).write_text(text.replace(old, new))
        code, status, error = said()
        (tmp_path / name).write_text(text)
        assert (code, told in error, "STALE" in status, "Trusted" in status) == (
            2,
            True,
            True,
            False,
        )


@pytest.mark.parametrize(
    ("function", "edit"), [("at_each_call", {"age": 30}), ("looked_up", {"x": 2.1})]
)
def test_a_side_file_edited_during_a_run_leaves_no_work_behind(
    function, edit, tmp_path, monkeypatch
):
    config, run = analysis(tmp_path, function), refine.run

    def after_an_edit(*given):
        (tmp_path / "side.json").write_text(json.dumps(SIDE | edit))
        run(*given)

    with monkeypatch.context() as patch:
        patch.setattr(refine, "run", after_an_edit)
        with pytest.raises(ShardwiseError, match="changed during the run"):
            shardwise.run(config, progress=False)
    (tmp_path / "side.json").write_text(json.dumps(SIDE))
    result, rows = shardwise.run(config, progress=False), pd.read_csv(tmp_path / "rows.csv")
    rest = rows.y - (rows.age > 65 if function == "at_each_call" else rows.x.abs() > 2)
    precision = 1 + rows.x @ rows.x
    exact = (rows.x @ rest) ** 2 / precision - rest @ rest - np.log(precision * (2 * np.pi) ** 120)
    assert result.summary["log_evidence"] == pytest.approx(exact / 2, abs=0.03)
    (tmp_path / "side.json").write_text(json.dumps(SIDE | edit))
    with pytest.raises(shardwise.InputError, match="has changed since the fit"):
        result.predict(NEW)
