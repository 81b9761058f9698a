"""The manual's examples run as written and print what it shows, and its links lead somewhere."""

import re
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.axes import Axes
from matplotlib.projections import register_projection

from benchmarks import harness
from benchmarks.common import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def never_printed(page, printed):
    """The shown lines that are not in the output. Numbers may differ, and `…` is any text."""

    def words(line):
        return " ".join(re.sub(r"[-+]?\d[\d,.]*", "0", line).split())

    real = [words(line) for line in printed.splitlines()]
    return [
        line
        for line in blocks(page, "text").splitlines()
        if not any(re.fullmatch(re.escape(words(line)).replace("…", ".*"), one) for one in real)
    ]


def assert_near_least_squares(draws, design, y):
    """With wide priors, the posterior's means are those estimates."""
    best = np.linalg.lstsq(design, y)[0]
    assert np.all(np.abs(draws.mean(axis=0) - best) < 0.15 * draws.std(axis=0))


def test_the_example_in_the_readme(capsys):
    names = {}
    exec(blocks("README.md", "python"), names)
    assert names["result"].trusted
    assert never_printed("README.md", capsys.readouterr().out) == []
    x, slope = names["x"], names["result"].get_samples()["slope"]
    assert_near_least_squares(slope[:, None], x[:, None], 2 * x + 0.5 * names["error"])


def test_the_example_of_group_effects(capsys):
    names = {}
    exec(blocks("docs/groups.md", "python"), names)
    assert names["result"].trusted
    assert never_printed("docs/groups.md", capsys.readouterr().out) == []


def test_the_tutorial_for_tables(tmp_path, monkeypatch, capsys):
    page = "docs/tutorial-tables.md"
    done = subprocess.run(
        ["bash", "-ec", blocks(page, "sh")],
        cwd=tmp_path,
        env=harness.ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    register_projection(Axes)  # GWpy, which other tests import, replaces them. ArviZ then fails.
    names = {}
    exec(blocks(page, "python"), names)
    plt.close("all")
    del sys.modules["exam"]
    assert names["result"].trusted
    assert names["both"].trusted
    assert never_printed(page, done.stdout + capsys.readouterr().out) == []

    rows, draws = names["pd"].read_csv("scores.csv"), names["result"].get_samples()
    design = np.column_stack([names["pd"].get_dummies(rows["school"]), rows["hours"]])
    found = np.column_stack([draws["baseline"], draws["slope"]])
    assert_near_least_squares(found, design, rows["score"])
    [pair] = names["both"].summary["bayes_factors"]
    assert pair["analysis"] == "pooled"
    assert pair["elpd_difference"] < -3 * pair["elpd_error"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.M)
        return anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []
