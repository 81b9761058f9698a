"""What earlier releases promised: their results still open, and their programs still run.

`stored/0.1.0` is a short run of `write_regression`. The later folders each hold that release's
public names, and three analyses with their input and their results.
"""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shardwise
from benchmarks import harness, truths
from benchmarks.common import moment_errors
from shardwise import cli
from shardwise.io import config as sections
from shardwise.io import storage
from shardwise.models.outcome import scalar_columns

STORED = Path(__file__).parent / "stored"
RELEASES = ["0.2.0", "0.6.0"]
GROUPS = {"posterior", "sample_stats", "consensus", "weighted", "weighted_stats", "restart"}


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_stored_result_opens_whole_and_a_new_run_starts_from_it(release, tmp_path):
    folder = STORED / release
    marginals, _ = truths.conjugate_answer(**harness.regression_data())
    old = shardwise.load(folder)
    assert old.summary["versions"]["shardwise"] == release
    assert set(old.draws.children) == GROUPS

    config = harness.write_regression(tmp_path, start_from=str(folder))
    for result in (old, shardwise.run(config, progress=False)):
        assert result.trusted
        errors = moment_errors(scalar_columns(result.posterior), marginals)
        assert max(errors) < 4 / result.summary["ess"] ** 0.5


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_names_arguments_and_config_keys_remain(release):
    released = json.loads((STORED / release / "interface.json").read_text())
    assert set(released["names"]) <= set(shardwise.__all__)
    for name, old in released["functions"].items():
        parameters = inspect.signature(getattr(shardwise, name)).parameters.values()
        now = [[one.name, one.kind.name, one.default is one.empty] for one in parameters]
        assert [one for one in now if one in old] == old
        assert not any(one[2] for one in now if one not in old), "a new argument is required"
    for name, attributes in released["attributes"].items():
        kind = getattr(shardwise, name)
        assert set(attributes) <= {*dir(kind), *kind.__dataclass_fields__}
    for section, keys in released["config"].items():
        assert set(keys) <= set(getattr(sections, section).model_fields)


@pytest.mark.parametrize("kind", ["table", "each", "gw"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_released_result_opens_whole(release, kind):
    stored = STORED / release / kind / "result"
    old = shardwise.load(stored)
    with xr.open_datatree(stored / "posterior.nc") as raw:
        assert old.draws.identical(raw.load())
    assert old.summary == json.loads((stored / "summary.json").read_text())
    assert old.trusted


@pytest.mark.parametrize(
    ("release", "kind"), [("0.2.0", "table"), *(("0.6.0", one) for one in ("table", "each", "gw"))]
)
def test_a_released_analysis_runs_to_the_same_names_and_posterior(release, kind, tmp_path):
    stored = STORED / release / kind / "result"
    old = shardwise.load(stored)
    shutil.copytree(stored.parent, tmp_path / kind, ignore=shutil.ignore_patterns("result"))
    config = tmp_path / kind / "config.yaml"
    if kind != "each":  # from the stored draws, which also spares the shard sampler
        harness.edit(config, start_from=str(stored))
    if kind != "gw":  # the upgrade step for a program that uses names such as `level_dim_0`
        harness.edit(config, named_dims=False)
    new = shardwise.run(config, progress=False)
    assert new.trusted, new.reasons
    assert set(old.summary) <= set(new.summary)
    assert new.summary.get("levels") == old.summary.get("levels")
    for group, variables in old.draws.children.items():
        for name, variable in variables.items():
            own = "y" if (group, name) == ("log_likelihood", "rows") else name  # now the site's
            assert new.draws[group][own].dims == variable.dims
    for path in stored.iterdir():
        assert (new.folder / path.name).exists()
        if path.suffix == ".csv":
            assert set(pd.read_csv(path)) <= set(pd.read_csv(new.folder / path.name))

    error = np.hypot(*(result.summary["ess"] ** -0.5 for result in (old, new)))
    after = scalar_columns(new.posterior)
    for name, before in scalar_columns(old.posterior).items():
        assert abs(after[name].mean() - before.mean()) < 5 * error * before.std()


def test_status_reads_the_folder_of_an_earlier_release(tmp_path, capsys):
    folder = shutil.copytree(STORED / "0.2.0/table/result", tmp_path / "out")
    plan = {"survey": {}, "provenance": {"versions": {"shardwise": "0.2.0"}}}
    storage.write_json(folder / "work/plan.json", plan)
    assert cli.main(["status", str(folder)]) == 0
    assert "started by shardwise 0.2.0.\nTrusted: ESS" in capsys.readouterr().out
