"""Nothing is accepted and then ignored, and what cannot run gets one message."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT
from shardwise import InputError
from shardwise.errors import exit_refused
from shardwise.io.config import Config, unused
from shardwise.io.config.loading import load_config
from shardwise.models import storable
from shardwise.models.outcome import dataset
from shardwise.workflow.check import make_plans
from shardwise.workflow.plan import Plan
from shardwise.workflow.status import stages_so_far

TABLE = {"output": "out", "model": "model.py:model", "data": "rows.csv"}
EACH = {"mode": "each", "group_by": "g"}
MEAN = 'mu = numpyro.sample("mu", dist.Normal(0, 5))'
OBSERVE = 'numpyro.sample("y", dist.Normal(mu, 1), obs=y)'
# Root may write anywhere, unless it gives that up.
AS_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def write_analysis(folder, *lines, top="", settings=""):
    body = "".join(f"    {line}\n" for line in lines or (MEAN, OBSERVE))
    imports = "import os, sys, numpyro, jax.numpy as jnp, numpyro.distributions as dist"
    (folder / "model.py").write_text(f"{imports}\n{top}\ndef model(y):\n{body}")
    (folder / "rows.csv").write_text("g,y\n" + "".join(f"{n % 2},{n / 20}\n" for n in range(20)))
    text = "".join(f"{key}: {value}\n" for key, value in TABLE.items())
    (folder / "config.yaml").write_text(f"{text}shards: 2\n{settings}")
    return folder / "config.yaml"


def keys_in(notes):
    return {key for note in notes for key in re.findall("`(.*?)`", note.partition(" no effect")[0])}


@pytest.mark.parametrize(
    ("applies", "idle"),
    [
        ({"target_ess": 500, "combiner": "gaussian", "sampling": {"chains": 2}}, {}),
        ({"sampler": "flow", "sampling": {"local": "hmc", "max_tree_depth": 3}}, {}),
        ({"refinement": {"method": "flow", "chains": 8}, "draws_per_round": 900}, {}),
        (EACH | {"population": "p.py:p", "start_from": "a", "sampling": {"draws": 99}}, {}),
        (EACH, {"target_ess": 2000, "max_rounds": 3, "draws_per_round": 900}),
        (EACH, {"combiner": "gaussian", "shard_prior": "full", "refinement.chains": 8}),
        ({"start_from": "a"}, {"sampler": "flow", "sampling.draws": 99, "combiner": "diagonal"}),
        ({}, {"sampling.local": "mala", "refinement.warmup": 200, "refinement.local": "mala"}),
        ({"sampler": "flow", "sampling": {"local": "mala"}}, {"sampling.max_tree_depth": 3}),
        ({"shards": 1}, {"stratify_by": "g", "shard_prior": "fractionated"}),
    ],
)
def test_exactly_the_settings_without_effect_are_named(applies, idle):
    content = TABLE | applies
    for key, value in idle.items():
        section, _, inner = key.partition(".")
        content[section] = content.get(section, {}) | {inner: value} if inner else value
    assert keys_in(unused.by_analysis(Config.model_validate(content))) == set(idle)


def test_keys_of_chains_do_not_choose_the_sampler_of_a_gw_model(tmp_path):
    gw = {"simulate": {"events": 4, "samples": 200, "injections": 2000}}
    content = {"output": str(tmp_path), "gw": gw, "sampling": {"chains": 3}}
    [plan] = make_plans(Config.model_validate(content), {}, keep=False)
    assert "sampling.chains" in keys_in(plan.description.notes)
    assert plan.sampler == "smc"
    assert not unused.by_analysis(
        Config.model_validate(content | {"sampler": "nuts"}), sampler="smc"
    )


@pytest.mark.parametrize(
    ("driver", "idle"),
    [
        ("slurm", "dask_scheduler"),
        ("htcondor", "dask_scheduler partition"),
        ("local", "dask_scheduler partition account"),
        ("dask", "partition account gpus"),
        ("python", "partition account gpus"),
    ],
)
def test_cluster_settings_are_named_where_nothing_reads_them(driver, idle):
    cluster = {"account": "a", "partition": "p", "gpus": 1, "memory_mb": 900, "dask_scheduler": "s"}
    notes = unused.by_driver(Config.model_validate(TABLE | {"cluster": cluster}), driver)
    assert keys_in(notes) == {f"cluster.{key}" for key in idle.split()}


def test_a_dry_run_keeps_the_account_and_names_an_idle_setting(tmp_path):
    config = write_analysis(
        tmp_path, settings="cluster: {account: 012345}\nrefinement: {chains: 32}"
    )
    words = ["snakemake", "--profile", "slurm", "-n", "--configfile", config]
    result = subprocess.run(
        [*words, "--config", "output=007"], cwd=ROOT, env=harness.ENVIRONMENT, capture_output=True
    )
    assert b"slurm_account=012345," in result.stdout
    assert f"{tmp_path}/007/logs".encode() in result.stdout
    assert b"Note: `refinement.chains` has no effect" in result.stderr


@pytest.mark.parametrize(
    ("site", "line", "settings"),
    [
        ("sample", 'numpyro.sample("sample", dist.Normal().expand([3]))', ""),
        ("draw", 'numpyro.deterministic("draw", 2 * mu)', ""),
        ("dataset", 'numpyro.sample("dataset", dist.Normal())', "mode: each\ngroup_by: g"),
        ("a.b", '[numpyro.sample(n, dist.Normal()) for n in ("a/b", "a.b")]', ""),
        ("$m$", 'numpyro.sample("$m$", dist.Normal())', ""),
    ],
)
def test_a_site_name_that_would_be_lost_is_refused(site, line, settings, tmp_path):
    config = load_config(write_analysis(tmp_path, MEAN, line, OBSERVE, settings=settings))
    with pytest.raises(InputError, match=rf"model\.py.*'{re.escape(site)}'.*Rename"):
        make_plans(config, {})


AWKWARD = ["chain", "draw", "sample", "dataset", "weight", "a", "a_dim_0", "a_dim_1", "a/b", "a.b"]
NAMES = st.sampled_from(AWKWARD) | st.text("a1_ /.-$\né\u0301σ", max_size=3)


@given(st.dictionaries(NAMES, st.sampled_from([[], [2], [2, 3]]), min_size=1, max_size=3))
def test_site_names_are_refused_if_and_only_if_netcdf_loses_them(tmp_path_factory, shapes):
    path, rng = tmp_path_factory.mktemp("names") / "a.nc", np.random.default_rng(0)

    def survives(leading):
        values = {n: rng.random([4] * len(leading) + shape) for n, shape in shapes.items()}
        try:
            dataset(values, leading).to_netcdf(path, engine="netcdf4")
            stored = xr.load_dataset(path).data_vars
            return all(np.array_equal(stored[n.replace("/", ".")], v) for n, v in values.items())
        except (ValueError, KeyError, RuntimeError):
            return False

    try:
        storable.require_storable(Config.model_validate(TABLE), described(shapes))
    except InputError:
        assert not (survives(("chain", "draw")) and survives(("sample",)))
    else:
        assert survives(("chain", "draw")) and survives(("sample",))


def described(parameters):
    return SimpleNamespace(parameters=parameters, derived=[], fits=None, loglike=["log_likelihood"])


def test_names_that_clash_only_in_a_table_are_refused():
    with pytest.raises(InputError, match="an element of 'b'"):
        storable.require_storable(Config.model_validate(TABLE), described({"b": [2], "b[0]": []}))
    with pytest.raises(InputError, match="a column that `loglike` adds"):
        storable.require_distinct_columns(described({"Log_Likelihood": []}))


def test_nan_is_reported_for_the_first_round_that_meets_it(tmp_path):
    observe = 'numpyro.sample("y", dist.Normal(jnp.sqrt(mu), 1, validate_args=False), obs=y)'
    settings = (
        "target_ess: 200\nmax_rounds: 2\ndraws_per_round: 1000\nsampling: {chains: 2}\nproducts: no"
    )
    result = shardwise.run(write_analysis(tmp_path, MEAN, observe, settings=settings))
    lines = stages_so_far(Plan.load(result.folder))[0]
    [warning] = [line for line in lines if line.startswith("Warning")]
    assert re.match(r"Warning: In round 1 .*'y' is NaN at mu = -", warning)
    assert lines[lines.index(warning) + 1].startswith("round 2")


@pytest.mark.parametrize(
    ("top", "line", "message"),
    [
        ("sys.exit()", "pass", "model.py, line 2: the code exits, with None"),
        ("", "sys.exit('no licence')", "model.py, line 4: the code exits, with 'no licence'"),
    ],
)
def test_a_model_that_exits_is_bad_input(top, line, message, tmp_path):
    with pytest.raises(InputError, match=message):
        shardwise.run(write_analysis(tmp_path, line, top=top))


def test_an_exit_in_a_job_or_past_every_handler_is_bad_input_too(tmp_path):
    with pytest.raises(InputError, match=r"test_messages\.py, line \d+: .* exits"), exit_refused():
        sys.exit(0)
    config = write_analysis(tmp_path, top="os._exit(0)")
    for command in ("check", "run"):
        status, output = harness.command(command, config, cwd=tmp_path)
        assert status == 2
        assert re.fullmatch(r"error: .*exited early, with status 0.*model\.py.*\n", output)


def test_a_read_only_folder_gets_one_message_or_does_not_matter(tmp_path):
    shut = tmp_path / "shut"
    shut.mkdir()
    config = write_analysis(shut, settings="cluster: {account: a}")
    shut.chmod(0o555)
    options = {"cwd": shut, "prefix": AS_USER, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for words, changes in [
        (["run", config], {}),
        (["run", config, "--cores", 1], {"XDG_CACHE_HOME": str(shut)}),
        (["init", "new"], {}),
    ]:
        status, output = harness.command(*words, **options | changes)
        assert (status, output.count("error: ")) == (2, 1), output
        assert re.match(f"error: .*{shut}.* is read-only", output.splitlines()[-1])

    flags = ["--until", "shard", "--config", f"output={tmp_path / 'out'}"]
    status, output = harness.command("run", config, *flags, **options)
    assert status == 0, output
    assert "`cluster.account` has no effect here" in output
    assert len(list(Path(tmp_path).glob("out/work/shards-*/*.npz"))) == 2
