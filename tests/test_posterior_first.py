"""Products follow the posterior. They can be skipped, fail, and be made again alone."""

import shutil
from pathlib import Path

import pytest

import shardwise
from benchmarks import harness
from shardwise import cli
from shardwise.products import report


@pytest.fixture(autouse=True)
def threads_as_they_are(monkeypatch):
    monkeypatch.setattr("shardwise.runtime.claim", lambda cores: None)


def fitted_at(folder):
    files = [folder / "out/posterior.nc", *folder.glob("out/work/**/*.npz")]
    return {path: path.stat().st_mtime_ns for path in files}


def test_products_can_be_skipped_and_added_without_a_new_fit(finished):
    before, config, page = (
        fitted_at(finished),
        finished / "config.yaml",
        finished / "out/report.html",
    )
    written = page.read_bytes()
    page.unlink()
    harness.edit(config, products=False)
    shardwise.run(config, progress=False)
    assert not page.exists()
    harness.edit(config, products=True)
    shardwise.run(config, progress=False)
    assert (page.read_bytes(), fitted_at(finished)) == (written, before)
    assert not (finished / "out/previous").exists()


def test_snakemake_makes_the_products_alone(finished):
    before = fitted_at(finished)
    (finished / "out/report.html").unlink()
    shutil.rmtree(finished / "out/logs")
    status, output = harness.command("run", "config.yaml", "products", cwd=finished)
    assert status == 0, output
    assert "report.html" in output
    assert [path.name for path in finished.glob("out/logs/*")] == ["products.log"]
    assert fitted_at(finished) == before


@pytest.mark.parametrize("flags", [[], ["--cores", 1, "--retries", 0]], ids=["alone", "snakemake"])
def test_a_figure_that_fails_leaves_the_posterior_and_its_verdict(flags, finished, capsys):
    before = fitted_at(finished)
    (finished / "out/report.html").unlink()
    status, output = harness.command("run", "config.yaml", *flags, cwd=finished, MPLBACKEND="none")
    assert status == 1, output
    assert "Trusted: ESS" in output
    assert "products failed: ValueError" in output
    assert fitted_at(finished) == before
    assert cli.main(["status", str(finished / "out")]) == 0
    shown = capsys.readouterr().out
    assert "Trusted: ESS" in shown
    assert "products failed" in shown


def test_python_gets_its_result_though_the_report_fails(finished, monkeypatch):
    (finished / "out/report.html").unlink()
    monkeypatch.setattr(report, "render", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError.*shardwise report"):
        assert shardwise.run(finished / "config.yaml", progress=False).trusted


def test_a_report_needs_only_the_posterior_and_an_edited_one_is_kept(reference, tmp_path):
    shutil.copy(reference / "out/posterior.nc", tmp_path)
    (tmp_path / "report.html").write_text("with my remarks")
    for _ in range(2):
        assert cli.main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "report.html").read_bytes() == (reference / "out/report.html").read_bytes()
    assert (tmp_path / "previous/1/report.html").read_text() == "with my remarks"
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert left == {
        "posterior.nc",
        "report.html",
        "previous",
        "previous/1",
        "previous/1/report.html",
    }


def test_a_folder_that_cannot_give_a_report_gets_one_message(tmp_path, capsys):
    assert cli.main(["report", str(tmp_path)]) == 2
    assert "holds no finished run" in capsys.readouterr().err
    old = shutil.copytree(Path(__file__).parent / "stored/0.6.0/gw/result", tmp_path / "old")
    before = sorted(old.iterdir())
    assert cli.main(["report", str(old)]) == 2
    assert "0.6 or earlier" in capsys.readouterr().err
    assert sorted(old.iterdir()) == before
