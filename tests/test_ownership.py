"""Only shardwise's own files are ever moved, overwritten or deleted."""

import os
import shutil
from pathlib import Path

import pytest

from shardwise import InputError, cli
from shardwise.io import storage
from shardwise.io.config.loading import parse_config
from shardwise.workflow import folder
from shardwise.workflow.batch import Batch
from shardwise.workflow.check import make_plans
from shardwise.workflow.plan import RESULTS

STORED = Path(__file__).parent / "stored/0.2.0"
MODEL = """
import numpyro
import numpyro.distributions as dist


def model(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 5)), 1), obs=y)
"""
ROWS = "g,y\n" + "".join(f"{row % 2},{row / 7}\n" for row in range(12))


def write(place, files):
    for name, text in files.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_text(text)


def contents(place):
    return {path: path.read_bytes() for path in place.rglob("*") if path.is_file()}


def names_in(place):
    return {path.name for path in place.iterdir()}


def start(place, **settings):
    """All that a run does to the folder before its first job."""
    content = {"output": ".", "model": "model.py:model", "data": "rows.csv", "shards": 2}
    config = parse_config(content | settings, place, "config")
    batch = Batch(Path(config.output), make_plans(config, {}))
    with folder.lock(batch.output):
        batch.adopt()


@pytest.fixture
def place(tmp_path):
    write(tmp_path, {"model.py": MODEL, "rows.csv": ROWS})
    return tmp_path


def test_the_users_files_stay_and_our_litter_goes(place):
    theirs = [".thesis.partial", ".thesis.0123abcd.partial", ".cache.partial/a", "events.csv"]
    theirs += ["work/.notes.partial", "work/mine/.a.0123abcd.partial", "work/input/.a.partial"]
    theirs += ["logs/download.progress", "logs/fit-notes.log", "logs/results-2024.log"]
    theirs += ["comparison.csv", "previous/1/summary.json"]
    write(place, dict.fromkeys(theirs, "[1]") | {"diagnostics.csv": ROWS})
    before = contents(place)
    start(place, data="diagnostics.csv")
    ours = [".posterior.nc.0123abcd.partial", "work/shards-0123456789ab/.x1_y.partial/0"]
    write(place, dict.fromkeys(ours, "") | {"logs/sample-0.log": "process 7 on a, 1 core(s)\n"})
    storage.write_json(place / "logs/sample-0.progress", {"total": 1})
    for seed in (1, 2):
        start(place, data="diagnostics.csv", seed=seed)
    after = contents(place)
    assert before.items() <= after.items()
    added = {str(path.relative_to(place)) for path in after.keys() - before.keys()}
    assert added - {"work/lock"} == {"work/plan.json", "logs/sample-0.earlier"}


@pytest.mark.parametrize(
    "name",
    [
        *("summary.json", "report.html", "posterior.nc", "posterior.nc/a", "work", "logs"),
        *("previous", "work/plan.json", "work/manifest.json", "work/batch.json", "work/lock"),
        *("logs/results.log", "logs/sample-0.earlier", "logs/sample-0.progress"),
    ],
)
def test_a_users_file_under_one_of_our_names_stops_the_run(name, place):
    write(place, {name: '{"mine": 1}'})
    before = contents(place)
    with pytest.raises(InputError, match=f"needs the name .*{name.removesuffix('/a')},"):
        start(place)
    assert contents(place) == before


def test_the_log_of_a_job_that_never_started_does_not_stop_the_next_run(place):
    start(place)
    write(place, {"logs/shard.log": "bash: /opt/env/bin/python: No such file or directory"})
    start(place)
    assert names_in(place / "logs") == {"shard.earlier"}


def test_a_name_that_the_earlier_run_did_not_use_is_still_the_users(place):
    start(place, products=False)
    write(place, {"diagnostics.csv": "mine"})
    with pytest.raises(InputError, match=r"needs the name .*diagnostics\.csv"):
        start(place, mode="each", group_by="g")
    start(place, seed=2)
    assert (place / "diagnostics.csv").read_text() == "mine"


def test_an_input_is_not_written_over_even_if_it_is_an_old_result(place):
    shutil.copy(STORED / "each/result/diagnostics.csv", place)
    (place / "link.csv").symlink_to("diagnostics.csv")
    settings = {"data": "link.csv", "arguments": {"y": "r_hat"}}
    with pytest.raises(InputError, match=r"diagnostics\.csv, which is its input"):
        start(place, mode="each", group_by="dataset", **settings)
    start(place, **settings)
    assert (place / "link.csv").exists()


@pytest.mark.parametrize("kind", ["table", "each", "gw"])
def test_released_results_are_known_without_their_work_folder(kind, place):
    shutil.copytree(STORED / kind / "result", place, dirs_exist_ok=True)
    start(place)
    assert names_in(place / "previous/1") == names_in(STORED / kind / "result")


def test_results_that_were_cut_short_or_edited_are_kept_in_previous(place):
    start(place)
    shutil.copytree(STORED / "table/result", place, dirs_exist_ok=True)
    os.truncate(place / "posterior.nc", 5000)
    write(place, {"summary.json": "{}", "report.html": "with my remarks"})
    before = {name: (place / name).read_bytes() for name in (*RESULTS, "report.html")}
    start(place)
    assert {path.name: kept for path, kept in contents(place / "previous").items()} == before


def test_loglike_replaces_only_its_own_output(place, monkeypatch, capsys):
    config = "output: out\nmodel: model.py:model\ndata: rows.csv\nshards: 1\n"
    write(
        place, {"c.yaml": config, "points.csv": "mu\n0\n", "mine.csv": "mu,log_likelihood\n0,1\n"}
    )
    (place / "link.csv").symlink_to("rows.csv")
    monkeypatch.chdir(place)
    monkeypatch.setattr("shardwise.runtime.claim", lambda cores: None)
    before = contents(place)
    for name in ("rows.csv", "link.csv", "model.py", "c.yaml", "points.csv", "mine.csv"):
        assert cli.main(["loglike", "c.yaml", "points.csv", name]) == 2
        assert capsys.readouterr().err.startswith(f"error: {name} ")
    assert contents(place) == before
    for _ in range(2):
        assert cli.main(["loglike", "c.yaml", "points.csv", "new.csv"]) == 0
    assert cli.main(["loglike", "c.yaml", "new.csv", "new.csv"]) == 2
